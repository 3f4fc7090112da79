"""Our U-shaped networks, which do most of their work at a quarter of the resolution."""

from itertools import pairwise

from ..core.backend import keras
from ..models.recipe import Recipe
from .layers import BoxBlur, CropLike, DepthToSpace, EdgePad, Tensor
from .networks import conv, last_conv

layers = keras.layers

_DETAIL_GAIN = 8.0
_BAND_EDGES_PX = (3, 7, 17)


def bands(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    """Sees only band-passes and has no biases: f(a·x + b) = a·f(x) for any a > 0 and any b.

    So it treats every noise level alike, and cannot switch off on a scan that looks quiet.
    """
    padded = EdgePad(4, name=f"{name}_pad")(stack)
    latest = padded[..., -1:] if stack.shape[-1] > 1 else padded
    blurred = [BoxBlur(size, name=f"{name}_blur{size}")(latest) for size in _BAND_EDGES_PX]
    channels = [finer - coarser for finer, coarser in pairwise([latest, *blurred])]
    if stack.shape[-1] > 1:
        channels.append(padded[..., :-1] - latest)
    x = layers.Concatenate(name=f"{name}_bands")(channels)
    return CropLike(name=f"{name}_residue")([_u(x, recipe, name, policy, biased=False), stack])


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
    x = CropLike(name=f"{name}_crop")([_u(x, recipe, name, policy, biased=True), stack])
    return layers.Rescaling(1 / _DETAIL_GAIN, name=f"{name}_residue")(x)


def _u(x: Tensor, recipe: Recipe, name: str, policy: str, *, biased: bool) -> Tensor:
    """Residual blocks at half resolution, around `depth` of twice the width at a quarter."""
    width = recipe.width
    x = conv(width, f"{name}_head", policy, 4, strides=2, activation="relu", use_bias=biased)(x)
    half = _residual_block(x, f"{name}_encode", policy, biased)
    x = conv(2 * width, f"{name}_down", policy, 2, strides=2, padding="valid", use_bias=biased)(
        half
    )
    for index in range(recipe.depth):
        x = _residual_block(x, f"{name}_block{index}", policy, biased)
    x = conv(4 * width, f"{name}_up", policy, 1, use_bias=biased)(x)
    x = DepthToSpace(name=f"{name}_to_half", dtype=policy)(x)
    x = layers.Add(name=f"{name}_skip", dtype=policy)([half, x])
    x = _residual_block(x, f"{name}_decode", policy, biased)
    x = last_conv(4, recipe, f"{name}_tail", use_bias=biased)(x)
    return DepthToSpace(name=f"{name}_to_full")(x)


def _residual_block(x: Tensor, name: str, policy: str, biased: bool) -> Tensor:
    width, small = x.shape[-1], keras.initializers.VarianceScaling(0.1)
    y = conv(width, f"{name}_conv1", policy, activation="relu", use_bias=biased)(x)
    y = conv(width, f"{name}_conv2", policy, kernel_initializer=small, use_bias=biased)(y)
    return layers.Add(name=f"{name}_add", dtype=policy)([x, y])
