"""One stage of each kind: a stack of images in network units -> the last image's residue."""

from typing import Any

from ..core.backend import keras
from ..models.recipe import Recipe
from .layers import AveragePatches, CropLike, DepthToSpace, EdgePad, Tensor

layers = keras.layers

_DETAIL_GAIN = 8.0
_MLP_STRIDE = 3


def build_stage(recipe: Recipe, number: int, policy: str = "float32") -> keras.Model:
    """Stage `number`, from 1. Its hidden layers compute under the Keras dtype `policy`."""
    name = f"stage{number}"
    stack = keras.Input((None, None, len(recipe.stack_of(number))), name=f"{name}_stack")
    network = {"cnn": _cnn, "unet": _unet, "mlp": _mlp}[recipe.network]
    sized = recipe.model_copy(update={"width": recipe.width_of(number)})
    return keras.Model(stack, network(stack, sized, name, policy), name=name)


def weights_of(stages: list[keras.Model]) -> list[Any]:
    return [weight for stage in stages for weight in stage.get_weights()]


def estimate_patches(stage: keras.Model, stack: Tensor, recipe: Recipe) -> Tensor:
    """x_k for a batch of training patches."""
    if recipe.network == "mlp":
        flat = stage.get_layer(f"{stage.name}_perceptron")(stack, training=True)
        return keras.ops.reshape(flat, (-1, recipe.patch_size, recipe.patch_size, 1))
    return stack[..., -1:] - stage(stack, training=True)


def _conv(width: int, name: str, policy: str, size: int = 3, **options: Any) -> keras.layers.Layer:
    return layers.Conv2D(width, size, name=name, dtype=policy, **{"padding": "same", **options})


def _last_conv(width: int, recipe: Recipe, name: str, size: int = 3) -> keras.layers.Layer:
    initializer = "glorot_uniform" if recipe.residue_init == "xavier" else "zeros"
    return _conv(width, name, "float32", size, kernel_initializer=initializer)


def _cnn(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    x = _conv(recipe.width, f"{name}_head", policy, activation="relu")(stack)
    for block in (f"{name}_block{index}" for index in range(recipe.depth)):
        x = _conv(recipe.width, f"{block}_conv", policy)(x)
        x = layers.BatchNormalization(momentum=0.9, name=f"{block}_bn", dtype=policy)(x)
        x = layers.ReLU(name=f"{block}_relu", dtype=policy)(x)
    return _last_conv(1, recipe, f"{name}_residue")(x)


def _unet(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    """Residual blocks at half resolution, around `depth` of twice the width at a quarter."""
    width = recipe.width
    x = _remix(EdgePad(4, name=f"{name}_pad")(stack), name)
    x = _conv(width, f"{name}_head", policy, 4, strides=2, activation="relu")(x)
    half = _residual_block(x, f"{name}_encode", policy)
    x = _conv(2 * width, f"{name}_down", policy, 2, strides=2, padding="valid")(half)
    for index in range(recipe.depth):
        x = _residual_block(x, f"{name}_block{index}", policy)
    x = _conv(4 * width, f"{name}_up", policy, 1)(x)
    x = DepthToSpace(name=f"{name}_to_half", dtype=policy)(x)
    x = layers.Add(name=f"{name}_skip", dtype=policy)([half, x])
    x = _residual_block(x, f"{name}_decode", policy)
    x = DepthToSpace(name=f"{name}_to_full")(_last_conv(4, recipe, f"{name}_tail")(x))
    x = CropLike(name=f"{name}_crop")([x, stack])
    return layers.Rescaling(1 / _DETAIL_GAIN, name=f"{name}_residue")(x)


def _remix(stack: Tensor, name: str) -> Tensor:
    """The latest image, its high-pass, and how each earlier one differs from it.

    The stack's own channels differ by a few percent, too little for a network to learn from.
    """
    latest = stack[..., -1:] if stack.shape[-1] > 1 else stack
    blurred = layers.AveragePooling2D(3, 1, "same", name=f"{name}_blur")(latest)
    channels = [latest, (latest - blurred) * _DETAIL_GAIN]
    if stack.shape[-1] > 1:
        channels.append((stack[..., :-1] - latest) * _DETAIL_GAIN)
    return layers.Concatenate(name=f"{name}_remix")(channels)


def _residual_block(x: Tensor, name: str, policy: str) -> Tensor:
    width, small = x.shape[-1], keras.initializers.VarianceScaling(0.1)
    y = _conv(width, f"{name}_conv1", policy, activation="relu")(x)
    y = _conv(width, f"{name}_conv2", policy, kernel_initializer=small)(y)
    return layers.Add(name=f"{name}_add", dtype=policy)([x, y])


def _mlp(stack: Tensor, recipe: Recipe, name: str, policy: str) -> Tensor:
    """A perceptron on every third patch. Its dense layers are convolutions over the image."""
    size, stride = recipe.patch_size, _MLP_STRIDE
    patch = keras.Input(stack.shape[1:], name=f"{name}_patch")
    options = {"activation": "relu", "padding": "valid"}
    x = _conv(recipe.width, f"{name}_hidden0", policy, size, strides=stride, **options)(patch)
    for index in range(1, recipe.depth):
        x = _conv(recipe.width, f"{name}_hidden{index}", policy, 1, **options)(x)
    x = _last_conv(size**2, recipe, f"{name}_pixels", 1)(x)
    perceptron = keras.Model(patch, x, name=f"{name}_perceptron")

    margin = (size - 1) // stride * stride
    x = perceptron(EdgePad(stride, margin, size - stride, name=f"{name}_pad")(stack))
    x = AveragePatches(size, stride, name=f"{name}_average")(x)
    x = CropLike(name=f"{name}_crop")([x, stack])
    return layers.Subtract(name=f"{name}_residue")([stack[..., -1:], x])
