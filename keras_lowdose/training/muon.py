"""Muon (Jordan et al. 2024) for convolutions: momentum with its singular values made equal."""

import math
from typing import Any

from ..cascade.layers import Tensor
from ..core.backend import keras, tf

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2
"""The typical size of Adam's update (Liu et al. 2025), so that one learning rate serves both."""
_FEWEST_CHANNELS = 8


class Muon(keras.optimizers.Adam):
    """Muon for kernels between hidden layers and Adam for the rest. Keras's skips convolutions."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < _FEWEST_CHANNELS:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        moved = _MOMENTUM * momentum + gradient
        self.assign(momentum, moved)
        matrix = tf.reshape(gradient + _MOMENTUM * moved, (-1, variable.shape[-1]))
        size = learning_rate * _ADAM_RMS * math.sqrt(max(matrix.shape))
        self.assign_sub(variable, size * tf.reshape(orthogonalise(matrix), variable.shape))


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors with values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalise(tf.transpose(matrix)))
    a, b, c = _QUINTIC
    matrix /= tf.norm(matrix) + 1e-12
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
