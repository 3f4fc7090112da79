"""What training minimises, for a batch of patches."""

from functools import partial

from ..cascade.layers import Tensor
from ..cascade.model import run_stages
from ..cascade.stages import patch_residue
from ..core.backend import keras, tf
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from .phase import Phase
from .probes import PROBED_SHARE
from .store import TARGET

_PIXELS = [1, 2, 3]
_RMS_FLOOR = 2 / HU_PER_UNIT
_NOISE_FLOOR_PER_CONTRAST = 0.02
"""Without it, a few noise-free patches with hard edges would outweigh all the others."""
_EARLIER_STAGE_WEIGHT = 0.15
"""In joint tuning, which keeps the output of each stage a usable image."""


def batch_loss(stages: list[keras.Model], phase: Phase, recipe: Recipe, patches: Tensor) -> Tensor:
    """The sum over `patches` [patch, row, column, image].

    Their images are `phase.images` and then, if the recipe has a contrast loss, a probe.
    """
    channels = tf.split(patches, patches.shape[-1], axis=-1)
    given = dict(zip(phase.images, channels, strict=False))
    target = given.pop(TARGET)
    count = tf.shape(patches)[0]
    if recipe.contrast_weight:
        probed = tf.where(tf.reduce_any(channels[-1] != 0, _PIXELS))[:, 0]
        probes = tf.gather(channels[-1], probed)
        given[0] = tf.concat([given[0], tf.gather(given[0], probed) + probes], axis=0)
    residues = {k: partial(patch_residue, stages[k - 1], recipe) for k in phase.run}
    images = run_stages(residues, given, recipe)

    total = 0.0
    for k in phase.stages:
        loss = tf.reduce_sum(_errors(images[k][:count], target, channels[0], recipe))
        if recipe.contrast_weight:
            response = images[k][count:] - tf.gather(images[k], probed)
            lost = lost_share(response, probes)
            loss += recipe.contrast_weight / PROBED_SHARE * tf.reduce_sum(tf.abs(lost))
        total += loss * (1 if k == phase.stages[-1] else _EARLIER_STAGE_WEIGHT)
    return total


def lost_share(response: Tensor, probes: Tensor) -> Tensor:
    """How much of each probe is missing from the change that it made, judged most at its peak."""
    weights = probes * tf.abs(probes) / tf.reduce_max(tf.abs(probes), _PIXELS, keepdims=True) ** 3
    return 1 - tf.reduce_sum(response * weights, _PIXELS) / tf.reduce_sum(probes * weights, _PIXELS)


def _errors(estimate: Tensor, target: Tensor, noisy: Tensor, recipe: Recipe) -> Tensor:
    squares = tf.square(estimate - target)
    if recipe.loss == "l2":
        return tf.reduce_sum(squares, _PIXELS) / 2
    mean_square = tf.reduce_mean(squares, _PIXELS)
    if recipe.loss == "rms":
        return HU_PER_UNIT * tf.sqrt(mean_square + _RMS_FLOOR**2)
    floor = _RMS_FLOOR / 2 + _NOISE_FLOOR_PER_CONTRAST * tf.math.reduce_std(target, _PIXELS)
    noise_variance = tf.reduce_mean(tf.square(noisy - target), _PIXELS) + floor**2
    return tf.sqrt(mean_square / noise_variance + 1e-3)
