"""Training slices on disk: one append-only file for each image of the cascade."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..core.types import Array
from ..models.units import HU_PER_UNIT

TARGET = -1
"""What the cascade learns to give. Image 0 is the low-dose one, and image k is stage k's output."""

CHECKSUM_FILE = "sources.crc"
_CHECKSUM = np.dtype("<i8")
_DTYPE = np.dtype("<i2")
_LEVELS_PER_UNIT = 8 * HU_PER_UNIT


class SliceStore:
    """Values are network units, kept to an eighth of a HU.

    A file's length tells how many slices it holds, so filling it can resume after a kill.
    """

    def __init__(self, folder: Path, shapes: Sequence[tuple[int, int]]) -> None:
        self.folder = folder
        self.shapes = np.array(shapes, np.int64)
        self.offsets = np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])

    def __len__(self) -> int:
        return len(self.shapes)

    def count(self, image: int) -> int:
        """How many whole slices of `image` are there."""
        path = self._path(image)
        pixels = path.stat().st_size // _DTYPE.itemsize if path.exists() else 0
        return int(np.searchsorted(self.offsets, pixels, side="right")) - 1

    def put(self, image: int, index: int, values: Array) -> None:
        """Make `values` slice `index`, and the last one."""
        levels = np.rint(values * _LEVELS_PER_UNIT).clip(-32768, 32767).astype(_DTYPE)
        with self._path(image).open("ab") as stream:
            stream.truncate(self.offsets[index] * _DTYPE.itemsize)
            stream.write(levels.tobytes())

    def put_checksum(self, index: int, checksum: int) -> None:
        """Of the scans' pixels that slice `index` is made from."""
        with (self.folder / CHECKSUM_FILE).open("ab") as stream:
            stream.truncate(index * _CHECKSUM.itemsize)  # fills with zeros, which stand for none
            stream.write(np.array(checksum + 1, _CHECKSUM).tobytes())

    def checksum(self, index: int) -> int | None:
        path = self.folder / CHECKSUM_FILE
        if not path.exists():
            return None
        (stored,) = np.fromfile(path, _CHECKSUM, 1, offset=index * _CHECKSUM.itemsize).tolist() or [
            0
        ]
        return stored - 1 if stored else None

    def stack(self, images: Iterable[int], index: int) -> Array:
        """One whole slice, [row, column, image]."""
        pixels = np.arange(self.offsets[index], self.offsets[index + 1])
        return self.gather(images, pixels.reshape(self.shapes[index]))

    def gather(self, images: Iterable[int], pixels: Array) -> Array:
        """The values at flat pixel indices, with a last axis for the images.

        The files are mapped anew each time, so that their pages never add up in this process.
        """
        levels = [np.memmap(self._path(image), _DTYPE, "r").take(pixels) for image in images]
        return np.stack(levels, axis=-1) * np.float32(1 / _LEVELS_PER_UNIT)

    def drop(self, image: int) -> None:
        self._path(image).unlink(missing_ok=True)

    def _path(self, image: int) -> Path:
        return self.folder / ("target.i16" if image == TARGET else f"x{image}.i16")
