"""DICOM instances -> series, with their frames in order."""

import copy
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, pairwise
from pathlib import Path, PurePosixPath

from pydicom.dataset import Dataset

from ....core import limits
from ....core.types import Array
from ...files import File
from ...labels import Label
from ...series import Series, Slice
from .frames import Frame
from .header import Instance
from .pixels import decode, load_dataset, tagged_padding
from .scale import stored_dtype, to_values
from .stacks import Stack, into_stacks


class DicomSeries(Series):
    """Its stacks count as `volumes` only where all of them lie at the same positions."""

    part_name: str = ""
    """Set where this is one part of a series that holds several."""

    def __init__(self, instances: list[Instance], root: Path) -> None:
        first = instances[0]
        folders = [str(instance.frames[0].file.relative.parent) for instance in instances]
        self.root, self.key = root, first.series_key
        self.relative = PurePosixPath(Path(os.path.commonpath(folders)).as_posix())
        self.number = first.series_number
        self.name = f"series {self.number} in {root / self.relative}"
        self.modality = first.modality
        self.patient_id, self.study_uid = first.patient_id, first.study_uid
        self.has_rescale = all(instance.has_rescale for instance in instances)
        self.is_denoised = all(instance.is_denoised for instance in instances)

        frames = [frame for instance in instances for frame in instance.frames]
        limits.check_count(self.name, "slices", len(frames), limits.MAX_SLICES)
        self._hold(into_stacks(frames))

    @property
    def stacks(self) -> list[range]:
        ends = accumulate(map(len, self.frame_stacks), initial=0)
        return [range(start, stop) for start, stop in pairwise(ends)]

    @property
    def labels(self) -> list[Label]:
        return [stack[0].label for stack in self.frame_stacks]

    @property
    def files(self) -> list[File]:
        return list(dict.fromkeys(frame.file for frame in self.frames))

    @property
    def has_whole_values(self) -> bool:
        return all(f.slope.is_integer() and f.intercept.is_integer() for f in self.frames)

    def only(self, part: str) -> "DicomSeries":
        """The magnitude, phase, real or imaginary volumes as a series of their own."""
        return self.select([n for n, label in enumerate(self.labels) if label.part == part])

    def select(self, stack_numbers: Iterable[int]) -> "DicomSeries":
        return self.of_stacks([self.frame_stacks[number] for number in stack_numbers])

    def of_stacks(self, stacks: list[Stack]) -> "DicomSeries":
        if stacks == self.frame_stacks:
            return self
        view = copy.copy(self)
        view._hold(stacks)
        if len(view.parts) == 1 < len(self.parts):
            (view.part_name,) = view.parts
            view.name = f"the {view.part_name} images of {self.name}"
        return view

    def read(self, index: int) -> Slice:
        frame = self.frames[index]
        dataset, sheet = self._decode(frame)
        stored = sheet[frame.tile]
        values = to_values(stored, frame, dataset)
        padding = tagged_padding(dataset, stored, values)
        return Slice(frame.turn.apply(values), frame.turn.apply(padding))

    def release(self) -> None:
        self._open: tuple[Frame, Dataset, Array] | None = None

    def _hold(self, stacks: list[Stack]) -> None:
        self.frame_stacks = stacks
        self.frames = [frame for stack in stacks for frame in stack]
        self.planes = [frame.plane for frame in self.frames]
        self.has_geometry = all(frame.has_geometry for frame in self.frames)
        size = len(stacks[0])
        is_one_grid = all(len(stack) == size for stack in stacks) and all(
            plane.coincides_with(self.planes[index % size])
            for index, plane in enumerate(self.planes[size:])
        )
        self.volumes = len(stacks) if is_one_grid else 1
        self.release()

    def _decode(self, frame: Frame) -> tuple[Dataset, Array]:
        """The latest file and stored frame are kept, since the next slice is often in them."""
        held = self._open
        if held is None or (held[0].file, held[0].number) != (frame.file, frame.number):
            dataset = held[1] if held and held[0].file is frame.file else load_dataset(frame.file)
            held = self._open = frame, dataset, decode(dataset, frame)
        return held[1:]


def without_copies(instances: Iterable[Instance]) -> tuple[list[Instance], list[File]]:
    """Separate the files that repeat an earlier one: the same UID, place, label and pixels.

    Their bytes can differ, because each export writes its own file meta and transfer syntax.
    """
    alike = defaultdict(list)
    for instance in instances:
        marks = marks_of(instance.frames[0])
        alike[instance.series_key, instance.instance_uid, marks].append(instance)
    kept: list[Instance] = []
    copies = []
    for group in alike.values():
        distinct: dict[bytes, Instance] = {}
        for instance in group:
            digest = pixel_digest(instance.frames) if len(group) > 1 else b""
            if distinct.setdefault(digest, instance) is not instance:
                copies.append(instance.frames[0].file)
        kept += distinct.values()
    return kept, copies


def marks_of(frame: Frame) -> tuple[object, ...]:
    """What in a header tells two images apart, where an anonymiser gave both one UID."""
    place = frame.plane.origin_mm.tobytes()
    return place, frame.label, frame.instance_number, frame.acquired, frame.slope, frame.intercept


def pixel_digest(frames: list[Frame]) -> bytes:
    """Of one file's frames, and the same in every lossless transfer syntax."""
    dataset, digest = load_dataset(frames[0].file), hashlib.sha256()
    for frame in {frame.number: frame for frame in frames}.values():
        digest.update(decode(dataset, frame).astype(stored_dtype(dataset)).tobytes())
    return digest.digest()


def group_series(instances: Iterable[Instance], root: Path) -> list[DicomSeries]:
    groups = defaultdict(list)
    for instance in instances:
        groups[instance.series_key].append(instance)
    series = [DicomSeries(group, root) for group in groups.values()]
    return sorted(series, key=lambda one: (one.relative, one.number))
