"""Our U-shaped networks, which do most of their work at a quarter of the resolution."""

from functools import partial
from itertools import pairwise
from typing import Any

from ..core.backend import keras
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from .layers import BoxBlur, CropLike, DepthToSpace, EdgePad, Tensor, ToPixels
from .networks import conv, last_conv, last_initializer
from .survey import StageFeatures

layers, ops = keras.layers, keras.ops

_DETAIL_GAIN = 8.0
_BAND_EDGES_PX = (3, 7, 17)
_LEVEL_WINDOW_PX = 31
_LOWEST_LEVEL = 0.05 / HU_PER_UNIT
_HIGH_PASS_SHARE = 1 / 1.6
"""About how much of CT noise the finest band holds."""
_AIR_FROM, _AIR_RAMP = -850 / HU_PER_UNIT, 120 / HU_PER_UNIT
_FEWEST_OUTER_CHANNELS = 16
"""One AVX-512 register: fewer would be no faster."""


def floor(inputs: list[Tensor], recipe: Recipe, name: str, policy: str) -> Tensor:
    """Takes the stack and then the input's `Survey`. Like `bands`, it has no biases.

    `depth` blocks at half resolution lie around `depth` of the full width at a quarter.
    """
    hidden = partial(conv, policy=policy, use_bias=False)
    outer_width = max(recipe.width // 3, min(recipe.width, _FEWEST_OUTER_CHANNELS))

    def linear(x: Tensor, width: int, layer: str, size: int, **options: Any) -> Tensor:
        return hidden(width, layer, size=size, kernel_initializer="lecun_normal", **options)(x)

    def blocks(x: Tensor, count: int, prefix: str) -> Tensor:
        for block in (f"{prefix}{index}" for index in range(count)):
            small = keras.initializers.VarianceScaling(0.1)
            y = linear(x, 2 * x.shape[-1], f"{block}_conv1", 3, activation="relu")
            y = hidden(x.shape[-1], f"{block}_conv2", size=1, kernel_initializer=small)(y)
            x = layers.Add(name=f"{block}_add", dtype=policy)([x, y])
        return x

    x = StageFeatures(name=f"{name}_features")(inputs)
    x = linear(x, outer_width, f"{name}_head", 4, strides=2)
    half = blocks(x, recipe.depth // 2, f"{name}_level0_encode")
    x = linear(half, recipe.width, f"{name}_level0_down", 2, strides=2, padding="valid")
    x = blocks(x, recipe.depth, f"{name}_level1_encode")
    x = linear(x, 4 * outer_width, f"{name}_level0_up", 1)
    x = DepthToSpace(name=f"{name}_to_half", dtype=policy)(x)
    x = layers.Add(name=f"{name}_skip", dtype=policy)([half, x])
    x = blocks(x, recipe.depth - recipe.depth // 2, f"{name}_level0_decode")
    options = {"use_bias": False, "kernel_initializer": last_initializer(recipe)}
    return ToPixels(4, 3, name=f"{name}_tail", dtype="float32", **options)(x)


def bands(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    """Has no biases, and sees only what scales with the noise: f(a·x + b) = a·f(x) in tissue.

    So it treats every noise level alike, and cannot switch off on a scan that looks quiet.
    """
    padded = EdgePad(4, name=f"{name}_pad")(stack)
    count = stack.shape[-1]
    images = ops.split(padded, count, axis=-1) if count > 1 else [padded]
    noisy, earlier, latest = images[0], images[:-1], images[-1]
    blurred = [BoxBlur(size, name=f"{name}_blur{size}")(latest) for size in _BAND_EDGES_PX]
    channels = [finer - coarser for finer, coarser in pairwise([latest, *blurred])]
    channels += [image - latest for image in earlier]

    # What the stages before took for noise tells its level better than any high-pass.
    level = _local_level(noisy - latest if earlier else channels[0] / _HIGH_PASS_SHARE, name)
    # Air holds no faint structure to protect, and its noise is clipped on one side.
    is_air = ops.clip((_AIR_FROM - ops.stop_gradient(blurred[1])) / _AIR_RAMP, 0, 1)
    x = layers.Concatenate(name=f"{name}_bands")([*channels, level, level * is_air])
    x = _u(x * _DETAIL_GAIN, recipe, name, policy, use_bias=False)
    x = CropLike(name=f"{name}_crop")([x, stack])
    return layers.Rescaling(1 / _DETAIL_GAIN, name=f"{name}_residue")(x)


def _local_level(noise: Tensor, name: str) -> Tensor:
    """Its size nearby, from a mean of square roots, which a few edges hardly raise."""
    roots = ops.sqrt(ops.abs(ops.stop_gradient(noise)) + _LOWEST_LEVEL)
    return ops.square(BoxBlur(_LEVEL_WINDOW_PX, name=f"{name}_level")(roots))


def unet(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    """Sees the latest image, its high-pass, and how each earlier one differs from it.

    The stack's own channels differ by a few percent, too little for a network to learn from.
    """
    padded = EdgePad(4, name=f"{name}_pad")(stack)
    latest = padded[..., -1:] if stack.shape[-1] > 1 else padded
    blurred = layers.AveragePooling2D(3, 1, "same", name=f"{name}_blur")(latest)
    channels = [latest, (latest - blurred) * _DETAIL_GAIN]
    if stack.shape[-1] > 1:
        channels.append((padded[..., :-1] - latest) * _DETAIL_GAIN)
    x = layers.Concatenate(name=f"{name}_remix")(channels)
    x = CropLike(name=f"{name}_crop")([_u(x, recipe, name, policy), stack])
    return layers.Rescaling(1 / _DETAIL_GAIN, name=f"{name}_residue")(x)


def _u(x: Tensor, recipe: Recipe, name: str, policy: str, use_bias: bool = True) -> Tensor:
    """Residual blocks at half resolution, around `depth` of twice the width at a quarter."""
    width, hidden = recipe.width, partial(conv, policy=policy, use_bias=use_bias)

    def residual_block(x: Tensor, block: str) -> Tensor:
        small = keras.initializers.VarianceScaling(0.1)
        y = hidden(x.shape[-1], f"{block}_conv1", activation="relu")(x)
        y = hidden(x.shape[-1], f"{block}_conv2", kernel_initializer=small)(y)
        return layers.Add(name=f"{block}_add", dtype=policy)([x, y])

    x = hidden(width, f"{name}_head", size=4, strides=2, activation="relu")(x)
    half = residual_block(x, f"{name}_encode")
    x = hidden(2 * width, f"{name}_down", size=2, strides=2, padding="valid")(half)
    for index in range(recipe.depth):
        x = residual_block(x, f"{name}_block{index}")
    x = hidden(4 * width, f"{name}_up", size=1)(x)
    x = DepthToSpace(name=f"{name}_to_half", dtype=policy)(x)
    x = layers.Add(name=f"{name}_skip", dtype=policy)([half, x])
    x = residual_block(x, f"{name}_decode")
    x = last_conv(4, recipe, f"{name}_tail", use_bias=use_bias)(x)
    return DepthToSpace(name=f"{name}_to_full")(x)
