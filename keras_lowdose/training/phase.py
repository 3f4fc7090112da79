"""One phase of training, for a single stage or for all jointly: its loss and its compiled step."""

import math
from dataclasses import dataclass
from typing import Any

from ..cascade.layers import Tensor
from ..cascade.stages import patch_residue
from ..core.backend import keras, tf
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from .muon import Muon
from .store import TARGET

_WARM_UP = 0.02
_RMS_FLOOR = 2 / HU_PER_UNIT
_EARLIER_STAGE_WEIGHT = 0.15
"""In joint tuning, which keeps the output of each stage a usable image."""


@dataclass(frozen=True)
class Phase:
    """Trains `stages`, numbered from 1. `images` are the store's that its patches hold."""

    name: str
    stages: range
    steps: int
    images: list[int]


def phases_of(recipe: Recipe, fine_tuning: bool) -> list[Phase]:
    every = range(1, recipe.stages + 1)
    single = [
        Phase(f"stage {k}", range(k, k + 1), recipe.steps, [*recipe.stack_of(k), TARGET])
        for k in every
    ]
    if not recipe.joint_steps:
        return single
    # Retraining an early stage alone would undo what joint tuning gave the later ones.
    return [
        *([] if fine_tuning else single),
        Phase("joint", every, recipe.joint_steps, [0, TARGET]),
    ]


def rate_factor(recipe: Recipe, done: float) -> float:
    """The learning rate's share of its peak when `done` of a phase is behind it."""
    if recipe.schedule == "constant":
        return 1.0
    return min(0.01 + done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


def patch_losses(
    stages: list[keras.Model], phase: Phase, recipe: Recipe, patches: Tensor
) -> Tensor:
    """The loss of each patch in a batch [patch, row, column, image]."""
    images = dict(zip(phase.images, tf.split(patches, len(phase.images), axis=-1), strict=True))
    total = 0.0
    for k in phase.stages:
        stack = tf.concat([images[earlier] for earlier in recipe.stack_of(k)], axis=-1)
        images[k] = images[k - 1] - patch_residue(stages[k - 1], recipe, stack)
        squares = tf.square(images[k] - images[TARGET])
        if recipe.loss == "l2":
            loss = tf.reduce_sum(squares, [1, 2, 3]) / 2
        else:
            loss = HU_PER_UNIT * tf.sqrt(tf.reduce_mean(squares, [1, 2, 3]) + _RMS_FLOOR**2)
        total += loss * (1 if k == phase.stages[-1] else _EARLIER_STAGE_WEIGHT)
    return total


def compile_step(
    stages: list[keras.Model], phase: Phase, recipe: Recipe, strategy: Any
) -> tuple[Any, keras.optimizers.Optimizer]:
    """`step(batches, learning_rate)`, which returns the loss, and the optimizer that it moves."""
    variables = [v for k in phase.stages for v in stages[k - 1].trainable_variables]
    kernels = [variable for variable in variables if variable.name == "kernel"]
    with strategy.scope():
        kind = Muon if recipe.optimizer == "muon" else keras.optimizers.Adam
        optimizer = kind(recipe.learning_rate, beta_2=recipe.adam_beta2)
        optimizer.build(variables)

    def on_device(patches: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(patch_losses(stages, phase, recipe, patches)) / recipe.batch_size
            if recipe.weight_penalty:
                penalty = tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
                loss += recipe.weight_penalty * penalty / strategy.num_replicas_in_sync
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    @tf.function(autograph=False)
    def step(batches: Any, learning_rate: Tensor) -> Tensor:
        optimizer.learning_rate = learning_rate
        return strategy.reduce("SUM", strategy.run(on_device, (next(batches),)), axis=None)

    return step, optimizer
