"""Write new values for a DICOM series as a derived series, one output file for each source file."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from ...core.errors import first_line
from ...core.types import Array
from ..files import File
from .derive import NewSeries, derive
from .header import Frame, damaged
from .pixels import load_dataset
from .series import DicomSeries


@dataclass
class _Draft:
    """An output file that still waits for frames, which collect on disk and not in memory."""

    dataset: Dataset
    path: Path
    pixels: IO[bytes]
    missing: int


def write_derived(
    slices: Iterable[Array], source: DicomSeries, folder: Path, series: NewSeries
) -> None:
    drafts: dict[File, _Draft] = {}
    started = 0
    with ExitStack() as spools:
        for frame, values in zip(source.frames, slices, strict=True):
            if frame.file not in drafts:
                started += 1
                dataset = load_dataset(frame.file, pixels=False)
                path = folder / f"{started:05d}.dcm"
                spool = spools.enter_context(path.with_suffix(".pixels").open("w+b"))
                frames = int(dataset.get("NumberOfFrames") or 1)
                drafts[frame.file] = _Draft(dataset, path, spool, frames)
            draft = drafts[frame.file]
            stored = _to_stored(values, frame, draft.dataset)
            draft.pixels.seek(frame.number * stored.nbytes)
            draft.pixels.write(stored.tobytes())
            draft.missing -= 1
            if not draft.missing:
                _finish(drafts.pop(frame.file), frame.file, series)


def _to_stored(values: Array, frame: Frame, dataset: Dataset) -> Array:
    """Round to the source's own scale, and saturate at the ends of its stored bits."""
    signed, levels = bool(dataset.PixelRepresentation), 2**dataset.BitsStored
    lowest = -levels // 2 if signed else 0
    stored = np.rint((frame.turn.undo(values).astype(np.float64) - frame.intercept) / frame.slope)
    stored = np.nan_to_num(stored, nan=lowest).clip(lowest, lowest + levels - 1)
    return stored.astype(f"<{'i' if signed else 'u'}{dataset.BitsAllocated // 8}")


def _finish(draft: _Draft, source: File, series: NewSeries) -> None:
    dataset = draft.dataset
    with draft.pixels as pixels:
        pixels.write(b"\0" * (pixels.seek(0, 2) % 2))
        pixels.seek(0)
        try:
            derive(dataset, series)
            dataset.add_new("PixelData", "OW" if dataset.BitsAllocated > 8 else "OB", pixels)
            pydicom.dcmwrite(draft.path, dataset, enforce_file_format=True)
        except OSError:
            raise
        except Exception as error:  # pydicom parses a value only when it is first used
            raise damaged(source, f"has a damaged header ({first_line(error)})") from error
    Path(pixels.name).unlink()
