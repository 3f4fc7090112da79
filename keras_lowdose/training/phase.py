"""The phases of a run: each stage alone, then all jointly."""

import math
from dataclasses import dataclass

from ..models.recipe import CELL_PX, Recipe
from .store import TARGET

_WARM_UP = 0.02
_FEWEST_PATCHES = 8
"""One for each GPU of a large machine."""


@dataclass(frozen=True)
class Phase:
    """Trains `stages`, numbered from 1. Its patches hold the store's `images`, and pass `run`."""

    name: str
    stages: range
    steps: int
    images: list[int]
    run: range
    patch_size: int
    batch_size: int


def phases_of(recipe: Recipe, fine_tuning: bool, smallest_px: int) -> list[Phase]:
    """`smallest_px` is the shortest side of any training slice."""
    every = range(1, recipe.stages + 1)
    single = [_single(recipe, k) for k in every]
    if not recipe.joint_steps:
        return single
    joint = Phase(
        "joint", every, recipe.joint_steps, [0, TARGET], every, *_joint_batch(recipe, smallest_px)
    )
    # Retraining an early stage alone would undo what joint tuning gave the later ones.
    return [joint] if fine_tuning else [*single, joint]


def _single(recipe: Recipe, k: int) -> Phase:
    alone, batch = range(k, k + 1), (recipe.patch_size, recipe.batch_size)
    if recipe.contrast_weight:  # a probe must pass the earlier stages too
        return Phase(f"stage {k}", alone, recipe.steps, [0, TARGET], range(1, k + 1), *batch)
    return Phase(f"stage {k}", alone, recipe.steps, [*recipe.stack_of(k), TARGET], alone, *batch)


def _joint_batch(recipe: Recipe, smallest_px: int) -> tuple[int, int]:
    """The side of its patches, as far as the slices allow, and how many hold a batch's pixels."""
    side = max(min(recipe.joint_patch_size, smallest_px // CELL_PX * CELL_PX), recipe.patch_size)
    if recipe.network == "mlp":  # its patch is part of its architecture
        side = recipe.patch_size
    count = math.ceil(recipe.batch_size * recipe.patch_size**2 / side**2)
    return side, max(count, min(recipe.batch_size, _FEWEST_PATCHES))


def rate_factor(recipe: Recipe, done: float) -> float:
    """The learning rate's share of its peak when `done` of a phase is behind it."""
    if recipe.schedule == "constant":
        return 1.0
    return min(0.01 + done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
