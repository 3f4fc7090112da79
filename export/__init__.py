"""The whole cascade as one artifact that runs without this package."""

from pathlib import Path

from ..cascade.model import join_stages, load_model, stages_of
from ..core import limits
from ..core.defaults import DEFAULT_BLEND, check_blend
from ..core.errors import InputError
from ..core.staging import check_output, staged
from ..core.types import StrPath
from ..models.folder import ModelFolder, check_stages
from ..models.recipe import parse_recipe
from ..training.agreement import Exported, Size
from ..training.onnx_file import write_onnx
from .saved_model import next_version, write_saved_model

__all__ = ["Exported", "export"]


def export(
    out: StrPath,
    model: StrPath | None = None,
    *,
    format: str | None = None,
    blend: float = DEFAULT_BLEND,
    stages: int | None = None,
    size: Size = None,
    overwrite: bool = False,
) -> Exported:
    """Write an ONNX file, or the next version of a SavedModel under `out`.

    `format` is "onnx" or "savedmodel", by default from whether `out` ends in .onnx. `size` is
    (height, width). The artifact is checked against the Keras model before it is put in place.
    """
    out, folder = Path(out), ModelFolder.open(model)
    format = format or ("onnx" if out.suffix.lower() == ".onnx" else "savedmodel")
    if format not in ("onnx", "savedmodel"):
        raise InputError(f"The format is onnx or savedmodel; got {format!r}.")
    check_blend(blend)
    recipe = parse_recipe(folder.card["recipe"], f"The card of {folder.path}")
    count = check_stages(stages, recipe.stages)
    if size:
        limits.check_matrix("The size", *size)
    target = out if format == "onnx" else next_version(out)
    check_output(target, overwrite=overwrite, inputs=[folder.path], folder=format != "onnx")

    cascade = join_stages(stages_of(load_model(folder.path))[:count], recipe, blend)
    with staged(target, replace_folder=False) as draft:
        if format == "onnx":
            error_hu = write_onnx(cascade, draft, folder.card, blend=blend, size=size)
        else:
            error_hu = write_saved_model(cascade, draft, folder.card, blend=blend, size=size)
    return Exported(target, error_hu)
