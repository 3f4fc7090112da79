"""Denoise NumPy array files."""

from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from ..scans.formats.arrays import Layout, read_npy
from .denoise import check_size
from .preview import mri_preview
from .run import Run


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def npy_files(source: Path, average: bool) -> list[Path]:
    """The file, or the repeats in a folder."""
    files = sorted(filter(is_npy, source.glob("[!.]*"))) if source.is_dir() else [source]
    if not files or not is_npy(files[0]):
        raise InputError(
            f"{source} is no .npy array, so the output cannot be one. End it in .nii.gz."
        )
    if len(files) > 1 and not average:
        raise InputError(
            f"{source} holds {len(files)} arrays. Name one, make the output a folder or, if they "
            "are repeats, pass `average=True`."
        )
    return files


def denoise_npy(
    files: list[Path], draft: Path, run: Run, picture: Path | None, noise_map: Path | None
) -> None:
    """Several files are repeats, whose average takes the form of the first."""
    arrays = [read_npy(file) for file in files]
    name = str(files[0].parent if files[1:] else files[0])
    layout, dtype = Layout.of(arrays[0], str(files[0])), arrays[0].dtype
    for file, array in zip(files, arrays, strict=True):
        if (array.shape, array.dtype.kind) != (layout.shape, dtype.kind):
            raise InputError(
                f"{file} is {array.dtype} {array.shape}, unlike {files[0].name}, so it is no "
                "repeat. Give only the repeats."
            )
    count, *shape = layout.to_volumes(arrays[0]).shape
    check_size((count * len(files), *shape), name)
    volumes = np.concatenate([layout.to_volumes(array) for array in arrays])
    origins = [(str(file), number + 1) for file in files for number in range(count)]

    result = run.denoise({"magnitude": volumes}, name, origins).main
    after = layout.from_volumes(result.after, run.settings.average)
    if dtype.kind in "iu":
        after = np.rint(after).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    _save(after.astype(dtype), draft)
    if noise_map:
        _save(layout.from_volumes(result.sigma, run.settings.average).astype(np.float32), noise_map)
    if picture and not picture.exists():
        mri_preview(result, (1, 1)).save(picture, "PNG")


def _save(array: Array, path: Path) -> None:
    with path.open("wb") as stream:  # given a name, NumPy would add .npy to .NPY
        np.save(stream, array)
