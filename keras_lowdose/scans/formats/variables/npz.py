"""NumPy's zip of arrays. Pickled members are copied and never loaded."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ....core import limits
from ....core.types import Array
from .store import Store, Variable


class NpzStore(Store):
    def _list(self) -> None:
        with zipfile.ZipFile(self.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.check_count(str(self.path), "bytes", size, limits.MAX_UNPACKED_ZIP_BYTES)
            for member in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(member) as stream:
                    is_first = npy.read_magic(stream) == (1, 0)
                    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                    shape, _, dtype = read(stream)
                if dtype.kind in "iufc":
                    self.variables[member.removesuffix(".npy")] = Variable(shape, dtype)

    def read(self, name: str) -> Array:
        with np.load(self.path) as archive:
            return np.asarray(archive[name])

    def copy_with(self, name: str, values: Array, out: Path) -> None:
        with zipfile.ZipFile(self.path) as source, zipfile.ZipFile(out, "w") as copy:
            for member in source.infolist():
                entry = zipfile.ZipInfo(member.filename, member.date_time)
                entry.compress_type = member.compress_type
                with copy.open(entry, "w", force_zip64=True) as new, source.open(member) as old:
                    if member.filename == f"{name}.npy":
                        npy.write_array(new, np.ascontiguousarray(values))
                    else:
                        shutil.copyfileobj(old, new)
