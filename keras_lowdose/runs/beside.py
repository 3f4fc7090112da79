"""What goes beside a named NIfTI result: the gradients of DICOM, or a NIfTI file's sidecars."""

import json
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np

from ..core.locks import real_path
from ..scans.formats.dicom.series import DicomSeries
from ..scans.formats.names import NIFTI_SUFFIXES, volume_stem, volume_suffix
from ..scans.formats.volume_file import VolumeFile
from ..scans.geometry import LPS_TO_RAS
from ..scans.series import Series
from ..scans.sidecars import merged_fields, sidecars_of

Content = Callable[[Path], bytes]
"""Of a file, given the result that it lies beside, once that is written."""


def files_beside(series: Series, out: Path, taken: Collection[Path]) -> dict[str, Content]:
    """By name. `taken` are the paths of other outputs, which have the right of way."""
    if volume_suffix(out.name) not in NIFTI_SUFFIXES:
        return {}
    stem = volume_stem(out.name)
    if isinstance(series, DicomSeries):
        if not any(label.b_value for label in series.labels):
            return {}
        return {f"{stem}.bval": partial(_bval, series), f"{stem}.bvec": partial(_bvec, series)}
    if not (isinstance(series, VolumeFile) and volume_suffix(series.path.name) in NIFTI_SUFFIXES):
        return {}
    copies: dict[str, Content] = {}
    for name, files in sidecars_of(series.path, out.name).items():
        home = out.with_name(stem + Path(name).suffix)
        is_own = name == home.name or home.suffix in (".bval", ".bvec")
        if not (files and is_own) or real_path(home) in map(real_path, [*taken, *files]):
            continue
        content = files[-1].read_bytes()
        if home.suffix == ".json" and len(files) > 1:  # what BIDS lets it inherit is gathered
            content = (json.dumps(merged_fields(files), indent=2) + "\n").encode()
        if not (home.is_file() and home.read_bytes() == content):
            copies[home.name] = partial(_copy, content)
    return copies


def _copy(content: bytes, result: Path) -> bytes:
    return content


def _bval(series: Series, result: Path) -> bytes:
    return _table([[label.gradient.b_value for label in series.labels]])


def _bvec(series: Series, result: Path) -> bytes:
    """As in FSL and BIDS: along the voxel axes, the first flipped if they are right-handed."""
    import nibabel

    axes = (LPS_TO_RAS @ nibabel.load(result).affine)[:3, :3]  # type: ignore[attr-defined]
    axes = axes / np.linalg.norm(axes, axis=0)
    vectors = axes.T @ np.transpose([label.gradient.direction for label in series.labels])
    vectors[0] *= -np.sign(np.linalg.det(axes))
    return _table(vectors.tolist())


def _table(rows: list[list[float]]) -> bytes:
    lines = (" ".join(f"{round(value, 6) + 0.0:g}" for value in row) for row in rows)
    return "".join(f"{line}\n" for line in lines).encode()
