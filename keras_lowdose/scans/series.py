"""A scan on disk (`Series`, read slice by slice) and a scan in memory (`Scan`)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from .geometry import Plane
from .labels import PARTS, Label

DENOISED_MARK = "denoised by keras-lowdose"
"""In the text of a `Derivation`, in any case, this is how a result is known again."""


@dataclass(frozen=True, eq=False)
class Slice:
    """`values` [row, column] in the file's real units; `padding` where its tags say so."""

    values: Array
    padding: Array


@dataclass(frozen=True)
class Derivation:
    """What was done to a scan: a word for the series description, and a sentence."""

    label: str
    text: str
    uid_seed: str = ""
    """Names all that the values depend on beside the source. With it, UIDs are repeatable."""

    @property
    def is_denoising(self) -> bool:
        return DENOISED_MARK in self.text.lower()


class Series(ABC):
    """Slices in the usual orientation, in order along their normal, one volume after another."""

    name: str
    """For messages."""
    root: Path
    """The file or folder that the user named."""
    relative: PurePosixPath
    """Where it lies under `root`, which is how two trees are paired."""
    planes: Sequence[Plane]
    volumes: int = 1
    modality: str = ""
    """CT or MR, where the file says which."""
    is_denoised: bool = False
    """Whether its headers say that it is our own result."""
    has_geometry: bool = True
    has_spacing: bool = True
    """Whether the size of a voxel is known, which it can be without `has_geometry`."""
    has_rescale: bool = False
    """Whether the header vouches for the scale of the values."""
    patient_id: str = ""
    study_uid: str = ""

    def __len__(self) -> int:
        return len(self.planes)

    @property
    def stacks(self) -> list[range]:
        """The slice indices of each volume."""
        size = len(self) // self.volumes
        return [range(start, start + size) for start in range(0, len(self), size)]

    @property
    def labels(self) -> list[Label]:
        """What the headers say of each of `stacks`."""
        return [Label()] * self.volumes

    @property
    def parts(self) -> tuple[str, ...]:
        """Which of magnitude, phase, real and imaginary it holds."""
        held = {label.part for label in self.labels}
        return tuple(part for part in PARTS if part in held)

    def only(self, part: str) -> "Series":
        """The magnitude, phase, real or imaginary volumes, of a series that holds several."""
        return self

    @abstractmethod
    def read(self, index: int) -> Slice:
        """One slice, in double precision."""

    def release(self) -> None:
        """Drop whatever pixels `read` has cached."""
        return

    def slices(self) -> Iterator[Slice]:
        yield from map(self.read, range(len(self)))
        self.release()

    @property
    def shape(self) -> tuple[int, ...]:
        """[slice, row, column], after a volume axis where there are several."""
        if len({plane.shape for plane in self.planes}) > 1:
            raise InputError(f"{self.name} has slices of different sizes, so it is not one volume.")
        stack = (len(self) // self.volumes, *self.planes[0].shape)
        return stack if self.volumes == 1 else (self.volumes, *stack)


@dataclass(frozen=True, eq=False)
class Scan:
    """A whole scan in memory. `values` has `source.shape` and is in HU for CT."""

    values: Array
    padding: Array
    source: Series
    derivation: Derivation | None = None

    @classmethod
    def load(cls, source: Series) -> "Scan":
        shape = source.shape
        is_complex = np.iscomplexobj(source.read(0).values)
        values = np.empty((len(source), *shape[-2:]), np.complex64 if is_complex else np.float32)
        padding = np.zeros(values.shape, bool)
        for index, piece in enumerate(source.slices()):
            values[index], padding[index] = piece.values, piece.padding
        return cls(values.reshape(shape), padding.reshape(shape), source)

    @property
    def spacing_mm(self) -> tuple[float, float]:
        return self.source.planes[0].spacing_mm

    def slices(self) -> Iterator[Slice]:
        flat = (-1, *self.values.shape[-2:])
        return map(Slice, self.values.reshape(flat), self.padding.reshape(flat))
