"""Stages joined into one functional model, from HU to HU."""

from pathlib import Path

from ..core.backend import keras
from ..core.errors import InputError, first_line
from ..core.types import StrPath
from ..models.folder import INPUT_NAME, KERAS_FILE, OUTPUT_NAME, ModelFolder, stage_output_name
from ..models.recipe import Recipe, load_recipe
from .layers import FromHounsfield, KeepCoarse, ToHounsfield
from .stages import build_stage


def build_cascade(recipe: str | Path | Recipe = "default") -> keras.Model:
    """An untrained cascade: float32 [batch, height, width, 1] in HU, in and out, unblended.

    Its stages are the layers `stage1`, `stage2` and so on.
    """
    recipe = load_recipe(recipe)
    return join_stages([build_stage(recipe, k + 1) for k in range(recipe.stages)], recipe)


def join_stages(
    stages: list[keras.Model], recipe: Recipe, blend: float = 1.0, *, every_stage: bool = False
) -> keras.Model:
    """With `every_stage`, the outputs of the earlier stages follow the final one."""
    hu = keras.Input((None, None, 1), name=INPUT_NAME)
    images = [FromHounsfield(name="from_hu")(hu)]
    for stage in stages:
        earlier = images if stage.input.shape[-1] == len(images) else [images[0], images[-1]]
        stack = earlier[0]
        if len(earlier) > 1:
            stack = keras.layers.Concatenate(name=f"{stage.name}_bypass")(list(earlier))
        residue = stage(stack)
        images.append(keras.layers.Subtract(name=f"{stage.name}_estimate")([images[-1], residue]))

    names = {len(stages): OUTPUT_NAME}
    if every_stage:
        names |= {k: stage_output_name(k) for k in range(1, len(stages))}
    outputs = []
    for k, name in names.items():
        estimate = images[k]
        if recipe.keep_coarse_px:
            keep = KeepCoarse(
                recipe.keep_coarse_px, recipe.keep_coarse_passes, name=f"stage{k}_keep_coarse"
            )
            estimate = keep([images[0], estimate])
        outputs.append(ToHounsfield(blend, name=name)([hu, images[0], estimate]))
    return keras.Model(hu, outputs if len(outputs) > 1 else outputs[0], name="cascade")


def stages_of(cascade: keras.Model) -> list[keras.Model]:
    return [layer for layer in cascade.layers if isinstance(layer, keras.Model)]


def load_model(model: StrPath | None = None) -> keras.Model:
    """The Keras cascade in a model folder, by default the shipped one. See `build_cascade`."""
    path = ModelFolder.open(model).file(KERAS_FILE)
    try:
        return keras.saving.load_model(path, compile=False)
    except Exception as error:  # Keras, zipfile and h5py each have their own kinds
        raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again.") from error
