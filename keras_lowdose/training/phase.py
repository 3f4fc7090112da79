"""The phases of a run: each stage alone, then all jointly."""

import math
from dataclasses import dataclass

from ..models.recipe import Recipe
from .store import TARGET

_WARM_UP = 0.02


@dataclass(frozen=True)
class Phase:
    """Trains `stages`, numbered from 1. Its patches hold the store's `images`, and pass `run`."""

    name: str
    stages: range
    steps: int
    images: list[int]
    run: range


def phases_of(recipe: Recipe, fine_tuning: bool) -> list[Phase]:
    every = range(1, recipe.stages + 1)
    single = [_single(recipe, k) for k in every]
    if not recipe.joint_steps:
        return single
    joint = Phase("joint", every, recipe.joint_steps, [0, TARGET], every)
    # Retraining an early stage alone would undo what joint tuning gave the later ones.
    return [joint] if fine_tuning else [*single, joint]


def _single(recipe: Recipe, k: int) -> Phase:
    alone = range(k, k + 1)
    if recipe.contrast_weight:  # a probe must pass the earlier stages too
        return Phase(f"stage {k}", alone, recipe.steps, [0, TARGET], range(1, k + 1))
    return Phase(f"stage {k}", alone, recipe.steps, [*recipe.stack_of(k), TARGET], alone)


def rate_factor(recipe: Recipe, done: float) -> float:
    """The learning rate's share of its peak when `done` of a phase is behind it."""
    if recipe.schedule == "constant":
        return 1.0
    return min(0.01 + done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
