"""The image among a file's variables as a series."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ....core.errors import NothingToDoError, first_line
from ....core.types import Array
from ..arrays import LEAST_SIDE_PX, ArrayFile, Layout
from ..voxels import Voxels, in_type
from . import marge
from .choice import choose
from .matlab import open_matlab
from .npz import NpzStore

_NO_IMAGE = re.compile(r"k_?sp|mask", re.IGNORECASE)
_VOXEL_SIZE = re.compile(r"(voxel_?size|spacing)(_mm)?", re.IGNORECASE)


class VariableFile(ArrayFile):
    def whole(self) -> Array:
        with self.reading():
            return self._store.read(self.variable).reshape(self.layout.shape)

    def write_own(self, voxels: Voxels, path: Path) -> None:
        values = self.layout.from_stored(in_type(voxels.stored, self.dtype))
        if self.holds(voxels.stored):
            values = values.reshape(self._store.variables[self.variable].shape)
        try:
            self._store.copy_with(self.variable, values, path)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:  # in another variable
            raise self.cut_short(first_line(error)) from error

    def _read_header(self) -> None:
        self.files, self.own_suffixes = [self.path], (self.path.suffix.lower(),)
        with self.reading():
            is_npz = ".npz" in self.own_suffixes
            self._store = store = NpzStore(self.path) if is_npz else open_matlab(self.path)
            self.variable = self._choose()
            image = store.variables[self.variable]
            known = marge.layout_of(store, self.variable) if marge.is_marge(store) else None
            voxel_mm = marge.voxel_mm(store) if known else self._stated_voxel_mm(len(image.shape))
        self._set_array(known or Layout.of(image, self.name), image.dtype, voxel_mm)

    def _choose(self) -> str:
        store = self._store
        images = {
            name: variable
            for name, variable in store.variables.items()
            if sum(side >= LEAST_SIDE_PX for side in variable.shape) >= 2
        }
        if not images:
            raise NothingToDoError(
                f"{self.path} holds no array of {LEAST_SIDE_PX} x {LEAST_SIDE_PX} numbers or more. "
                "Save the image as a variable, outside any cell or object.",
                "no image among its variables",
            )
        likely = [name for name in images if not _NO_IMAGE.search(name)]
        likely = [name for name in likely if "." not in name] or likely  # structs come second
        if marge.is_marge(store) and marge.IMAGE in store.variables:  # beside it lie raw data
            likely = [marge.IMAGE] if marge.IMAGE in images else []
        return choose(self.path, images, likely, self._asked)

    def _stated_voxel_mm(self, axes: int) -> Array | None:
        """From a variable beside the image."""
        struct = self.variable.rpartition(".")[0]
        for name in self._store.variables:
            holder, _, own = name.rpartition(".")
            if holder != struct or not _VOXEL_SIZE.fullmatch(own):
                continue
            sizes_mm = self._store.numbers(name)
            if min(axes, 3) <= len(sizes_mm) <= 3:
                return np.append(sizes_mm, 1)[:3]
        return None
