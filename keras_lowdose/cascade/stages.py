"""A stage: a stack of images in network units -> the last image's residue."""

from collections.abc import Callable
from typing import Any

from ..core.backend import keras
from ..core.errors import InputError
from ..models.recipe import Recipe
from .layers import Tensor
from .networks import cnn, mlp, redcnn
from .survey import Survey
from .unet import bands, floor, unet

OwnStage = Callable[[Tensor], Tensor]
"""Applies new Keras layers to a stack [batch, height, width, image]; returns one channel."""

_NETWORKS = {"floor": floor, "bands": bands, "unet": unet, "cnn": cnn, "mlp": mlp, "redcnn": redcnn}


def build_stages(
    recipe: Recipe, policy: str = "float32", own: OwnStage | None = None
) -> list[keras.Model]:
    return [build_stage(recipe, k, policy, own) for k in range(1, recipe.stages + 1)]


def build_stage(
    recipe: Recipe, number: int, policy: str = "float32", own: OwnStage | None = None
) -> keras.Model:
    """Stage `number`, from 1. Our hidden layers compute under the Keras dtype `policy`."""
    name = f"stage{number}"
    stack = keras.Input((None, None, len(recipe.stack_of(number))), name=f"{name}_stack")
    if recipe.network == "custom":
        return keras.Model(stack, _own_residue(own, stack), name=name)
    sizes = {"width": recipe.width_of(number), "depth": recipe.depth_of(number)}
    sized = recipe.model_copy(update=sizes)
    inputs = stack
    if recipe.network == "floor":
        survey = [keras.Input((None, None), name=f"{name}_{plane}") for plane in Survey._fields]
        inputs = [stack, *survey]
    return keras.Model(inputs, _NETWORKS[recipe.network](inputs, sized, name, policy), name=name)


def weights_of(stages: list[keras.Model]) -> list[Any]:
    return [weight for stage in stages for weight in stage.get_weights()]


def patch_residue(stage: keras.Model, recipe: Recipe, stack: Tensor) -> Tensor:
    """The residue of a batch of training patches."""
    if recipe.network != "mlp":
        return stage(stack, training=True)
    flat = stage.get_layer(f"{stage.name}_perceptron")(stack, training=True)
    return stack[..., -1:] - keras.ops.reshape(flat, (-1, recipe.patch_size, recipe.patch_size, 1))


def _own_residue(own: OwnStage | None, stack: Tensor) -> Tensor:
    if own is None:
        raise InputError("The recipe's network is your own. Pass it as `stage=`, from Python.")
    if isinstance(own, keras.Layer):
        raise InputError(
            "Each stage needs weights of its own, and sees one more image than the first. Pass a "
            "function that builds the layers, such as lambda stack: make_model()(stack)."
        )
    residue = own(stack)
    shape = getattr(residue, "shape", None)
    if not isinstance(residue, keras.KerasTensor) or shape != (None, None, None, 1):
        raise InputError(
            "A stage must return one channel of its input's size, [batch, height, width, 1]; "
            f"got {shape or type(residue).__name__}."
        )
    return residue
