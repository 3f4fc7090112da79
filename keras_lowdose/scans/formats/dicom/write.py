"""Write new values for a DICOM series as a derived series, one output file for each source file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pydicom

from ....core.errors import InputError, first_line
from ....core.types import Array
from ...files import File, damaged
from ...series import Derivation
from .derive import derive
from .frames import Frame
from .mosaic import WHOLE
from .pixels import decode, load_dataset
from .provenance import NewSeries, new_uid
from .scale import has_lut, stored_dtype, to_stored, to_values
from .series import DicomSeries, marks_of, pixel_digest


def write_derived(
    slices: Iterable[Array], source: DicomSeries, paths: Iterator[Path], derivation: Derivation
) -> None:
    """Each source file's result goes to the next of `paths`."""
    series = NewSeries(derivation, source.part_name)
    if derivation.uid_seed:
        seed = ascii([*source.key[:-1], derivation.uid_seed])  # not the folder, which can change
        series = NewSeries(derivation, source.part_name, seed)
    frames_of: dict[File, list[Frame]] = defaultdict(list)
    for frame in source.frames:
        frames_of[frame.file].append(frame)
    drafts: dict[File, _Draft] = {}
    with ExitStack() as spools:
        for frame, values in zip(source.frames, slices, strict=True):
            if frame.file not in drafts:
                drafts[frame.file] = _Draft(frames_of[frame.file], next(paths), series)
                spools.enter_context(drafts[frame.file].pixels)
            drafts[frame.file].add(frame, values)
            if not drafts[frame.file].missing:
                drafts.pop(frame.file).finish()


@contextmanager
def _header_errors(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, InputError):
        raise
    except Exception as error:  # pydicom parses a value only when it is first used
        raise damaged(file, f"has a damaged header ({first_line(error)})") from error


class _Draft:
    """An output file that still waits for frames, which collect on disk and not in memory."""

    def __init__(self, frames: list[Frame], path: Path, series: NewSeries) -> None:
        self.file, self.path, self.missing = frames[0].file, path, len(frames)
        self.source = load_dataset(self.file, pixels=False)
        numbers = sorted({frame.number for frame in frames})
        self.places = {number: place for place, number in enumerate(numbers)}
        identity: str = new_uid()
        if series.derivation.uid_seed:  # anonymisers can give many images one UID, or none
            source_uid = self.source.get("SOPInstanceUID")
            identity = ascii([source_uid, marks_of(frames[0]), pixel_digest(frames)])
        with _header_errors(self.file):
            self.dataset = derive(self.source, series, numbers, identity)
        if has_lut(self.source):
            self.source = load_dataset(self.file)
        self.pixels = path.with_suffix(".pixels").open("w+b")

    def add(self, frame: Frame, values: Array) -> None:
        source, values = self.source, frame.turn.undo(values)
        stored = to_stored(values, frame, source)
        if has_lut(source):  # several stored values can mean the same, and one of them padding
            before = decode(source, frame)[frame.tile]
            stored = np.where(to_values(before, frame, source) == values, before, stored)
            stored = stored.astype(stored_dtype(source))
        start = self.places[frame.number] * source.Rows * source.Columns * stored.itemsize
        if frame.tile != WHOLE:
            sheet = np.zeros((source.Rows, source.Columns), stored.dtype)
            self.pixels.seek(start)
            self.pixels.readinto(sheet.data)  # the tiles that came before
            sheet[frame.tile] = stored
            stored = sheet
        self.pixels.seek(start)
        self.pixels.write(stored.tobytes())
        self.missing -= 1

    def finish(self) -> None:
        with self.pixels as pixels, _header_errors(self.file):
            pixels.write(b"\0" * (pixels.seek(0, 2) % 2))
            pixels.seek(0)
            vr = "OW" if self.source.BitsAllocated > 8 else "OB"
            self.dataset.add_new("PixelData", vr, pixels)
            pydicom.dcmwrite(self.path, self.dataset, enforce_file_format=True)
        Path(pixels.name).unlink()
