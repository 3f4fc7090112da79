"""One compiled training step of a phase, over all devices."""

from typing import Any

from ..cascade.layers import Tensor
from ..core.backend import keras, tf
from ..models.recipe import Recipe
from .losses import batch_loss
from .muon import Muon
from .patches import Batch
from .phase import Phase


def compile_step(
    stages: list[keras.Model], phase: Phase, recipe: Recipe, strategy: Any
) -> tuple[Any, keras.optimizers.Optimizer]:
    """`step(batches, learning_rate)`, which returns the loss, and the optimizer that it moves."""
    variables = [v for k in phase.stages for v in stages[k - 1].trainable_variables]
    kernels = [variable for variable in variables if variable.name == "kernel"]
    with strategy.scope():
        kind = Muon if recipe.optimizer == "muon" else keras.optimizers.Adam
        optimizer = kind(
            recipe.learning_rate, beta_2=recipe.adam_beta2, weight_decay=recipe.weight_decay or None
        )
        optimizer.build(variables)

    def on_device(batch: Batch) -> Tensor:
        with tf.GradientTape() as tape:
            loss = batch_loss(stages, phase, recipe, batch) / phase.batch_size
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
