"""MATLAB files: which version one is, and version 7.3, which is HDF5 with the axes in reverse."""

from pathlib import Path
from typing import Any

import numpy as np

from ....core.errors import NothingToDoError
from ....core.types import Array
from .. import hdf5
from .matlab5 import HEADER_BYTES, NUMERIC_CLASSES, Matlab5Store
from .store import Store, Variable


def open_matlab(path: Path) -> Store:
    with path.open("rb") as stream:
        version = stream.read(HEADER_BYTES)[-4:]
    if version not in (b"\0\1IM", b"\0\2IM"):
        raise NothingToDoError(
            f"{path} is no little-endian MATLAB file of version 5 to 7.3. Save it again with "
            "save(..., '-v7').",
            "no MATLAB file of version 5 to 7.3",
        )
    return Matlab5Store(path) if version[1] == 1 else Matlab73Store(path)


class Matlab73Store(Store):
    def _list(self) -> None:
        with hdf5.opened(self.path) as file:
            self._add_members(file, "")

    def read(self, name: str) -> Array:
        with hdf5.opened(self.path) as file:
            return hdf5.read(file[name.replace(".", "/")]).T

    def copy_with(self, name: str, values: Array, out: Path) -> None:
        with hdf5.copied(self.path, out) as file:
            hdf5.replace(file, name.replace(".", "/"), values.T)

    def _add_members(self, group: Any, prefix: str) -> None:
        for name in group:
            member = hdf5.own_member(group, name)
            kind = np.bytes_(member.attrs.get("MATLAB_class", "") if member else "").decode()
            is_dataset = hasattr(member, "shape")  # a sparse array is a group, an empty struct not
            if kind == "struct" and not is_dataset:
                self._add_members(member, f"{prefix}{name}.")
            elif kind in NUMERIC_CLASSES and is_dataset:
                self.variables[prefix + name] = Variable(member.shape[::-1], hdf5.dtype_of(member))
