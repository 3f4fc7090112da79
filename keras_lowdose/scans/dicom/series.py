"""DICOM instances -> series, with their frames in order."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np
from pydicom.dataset import Dataset

from ...core import limits
from ..files import File
from ..series import Series, Slice
from .header import Frame, Instance
from .pixels import decode, load_dataset, tagged_padding


class DicomSeries(Series):
    """`stacks` lists the slice indices of each echo, component or repeat of the same positions."""

    def __init__(self, instances: list[Instance], root: Path) -> None:
        first = instances[0]
        folders = [str(instance.frames[0].file.relative.parent) for instance in instances]
        self.root = root
        self.relative = PurePosixPath(Path(os.path.commonpath(folders)).as_posix())
        self.number = first.series_number
        self.name = f"series {self.number} in {root / self.relative}"
        self.modality = first.modality
        self.patient_id, self.study_uid = first.patient_id, first.study_uid
        self.has_rescale = all(instance.has_rescale for instance in instances)

        frames = [frame for instance in instances for frame in instance.frames]
        limits.check_count(self.name, "slices", len(frames), limits.MAX_SLICES)
        self.has_geometry = all(frame.has_geometry for frame in frames)
        self.components = frozenset(frame.component for frame in frames)
        self.frames: list[Frame] = []
        self.stacks: list[range] = []
        for stack in _into_stacks(frames):
            self.stacks.append(range(len(self.frames), len(self.frames) + len(stack)))
            self.frames += stack
        self.planes = [frame.plane for frame in self.frames]
        size = len(self.stacks[0])
        if all(len(stack) == size for stack in self.stacks) and all(
            plane.coincides_with(self.planes[index % size])
            for index, plane in enumerate(self.planes[size:])
        ):
            self.volumes = len(self.stacks)
        self._open: tuple[File, Dataset] | None = None

    def read(self, index: int) -> Slice:
        frame = self.frames[index]
        if self._open is None or self._open[0] is not frame.file:
            self._open = frame.file, load_dataset(frame.file)
        dataset = self._open[1]
        stored = decode(dataset, frame)
        values = stored.astype(np.float64) * frame.slope + frame.intercept
        padding = tagged_padding(dataset, frame, stored)
        return Slice(frame.turn.apply(values), frame.turn.apply(padding))

    def release(self) -> None:
        self._open = None


def _into_stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Order frames along the normal; a position that comes again starts another stack."""
    normal = frames[0].plane.normal
    visits: Counter[tuple[str, float, float]] = Counter()
    keyed = []
    for frame in sorted(frames, key=lambda f: (f.instance_number, f.file.name, f.number)):
        height = round(float(frame.plane.origin_mm @ normal), 2)
        place = (frame.component, frame.echo_ms, height)
        keyed.append(((*place[:2], visits[place]), height, frame))
        visits[place] += frame.has_geometry
    keyed.sort(key=lambda entry: entry[:2])
    return [[entry[2] for entry in stack] for _, stack in groupby(keyed, lambda entry: entry[0])]


def without_copies(instances: Iterable[Instance]) -> tuple[list[Instance], list[File]]:
    """Separate the files that repeat an earlier one byte for byte."""

    def digest(instance: Instance) -> bytes:
        with instance.frames[0].file.open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    alike = defaultdict(list)
    for instance in instances:
        place = instance.frames[0].plane.origin_mm.tobytes()
        alike[instance.series_key, instance.instance_uid, place].append(instance)
    kept: list[Instance] = []
    copies = []
    for group in alike.values():
        distinct: dict[bytes, Instance] = {}
        for instance in group:
            if (
                distinct.setdefault(digest(instance) if group[1:] else b"", instance)
                is not instance
            ):
                copies.append(instance.frames[0].file)
        kept += distinct.values()
    return kept, copies


def group_series(instances: Iterable[Instance], root: Path) -> list[DicomSeries]:
    groups = defaultdict(list)
    for instance in instances:
        groups[instance.series_key].append(instance)
    series = [DicomSeries(group, root) for group in groups.values()]
    return sorted(series, key=lambda one: (one.relative, one.number))
