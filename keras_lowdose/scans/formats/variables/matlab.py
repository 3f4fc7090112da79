"""MATLAB files: version 5, which `save -v6` and `-v7` write too, and version 7.3, which is HDF5.

SciPy reads and writes the one variable of a version 5 file. The others are copied as bytes, since
SciPy would change or lose strings, tables, objects and logical arrays.
"""

import io
import struct
import zlib
from pathlib import Path

import numpy as np

from ....core.errors import NothingToDoError
from ....core.types import Array
from .. import hdf5
from .store import Store, Variable

_HEADER_BYTES = 128
_OBJECTS_OFFSET = slice(116, 124)
"""Where the header says at which byte the data of strings, tables and other objects lie."""
_COMPRESSED, _STRUCT_CLASS, _FIRST_NUMERIC_CLASS = 15, 2, 6
_IS_COMPLEX, _IS_LOGICAL = 0x800, 0x200
_NUMERIC_CLASSES = (
    *("double", "single", "int8", "uint8", "int16"),
    *("uint16", "int32", "uint32", "int64", "uint64"),
)
"""In the order of their numbers. NumPy knows them by the same names."""


def open_matlab(path: Path) -> Store:
    with path.open("rb") as stream:
        version = stream.read(_HEADER_BYTES)[-4:]
    if version not in (b"\0\1IM", b"\0\2IM"):
        raise NothingToDoError(
            f"{path} is no little-endian MATLAB file of version 5 to 7.3. Save it again with "
            "save(..., '-v7').",
            "no MATLAB file of version 5 to 7.3",
        )
    return Matlab5Store(path) if version[1] == 1 else Matlab73Store(path)


class Matlab5Store(Store):
    def _list(self) -> None:
        self._spans: dict[str, range] = {}
        size = self.path.stat().st_size
        with self.path.open("rb") as stream:
            self._header = stream.read(_HEADER_BYTES)
            while (start := stream.tell()) < size:
                kind, length = struct.unpack("<2I", stream.read(8))
                if start + 8 + length > size:
                    raise EOFError("it ends inside a variable")
                head = stream.read(min(length, 4096))
                head = (
                    zlib.decompressobj().decompress(head, 1024)[8:] if kind == _COMPRESSED else head
                )
                self._add(head, range(start, stream.seek(start + 8 + length)))

    def _add(self, head: bytes, span: range) -> None:
        """`head` begins with a variable's flags, its dimensions and its name."""
        flags, _, _, dimension_bytes = struct.unpack_from("<4I", head, 8)
        number = (flags & 0xFF) - _FIRST_NUMERIC_CLASS
        is_numeric = 0 <= number < len(_NUMERIC_CLASSES) and not flags & _IS_LOGICAL
        if not (is_numeric or flags & 0xFF == _STRUCT_CLASS):
            return
        shape = struct.unpack_from(f"<{dimension_bytes // 4}i", head, 24)
        tag = head[24 + dimension_bytes + -dimension_bytes % 8 :]
        _, short, long = struct.unpack_from("<2HI", tag)  # up to 4 bytes lie inside the tag
        name = (tag[4 : 4 + short] if short else tag[8 : 8 + long]).decode("latin-1")
        if not is_numeric:
            self.structs.append(name)
        elif name:
            dtype = np.result_type(_NUMERIC_CLASSES[number])
            dtype = np.result_type(dtype, np.complex64) if flags & _IS_COMPLEX else dtype
            self.variables[name], self._spans[name] = Variable(shape, dtype), span

    def read(self, name: str) -> Array:
        from scipy.io import loadmat

        with self.path.open("rb") as stream:
            stream.seek(self._spans[name].start)
            alone = io.BytesIO(self._header + stream.read(len(self._spans[name])))
        # MATLAB stores whole numbers in the smallest type that holds them.
        return np.asarray(loadmat(alone)[name], self.variables[name].dtype)

    def copy_with(self, name: str, values: Array, out: Path) -> None:
        from scipy.io import savemat

        old, span, alone = memoryview(self.path.read_bytes()), self._spans[name], io.BytesIO()
        savemat(alone, {name: values}, do_compression=old[span.start] == _COMPRESSED)
        new, header = alone.getbuffer()[_HEADER_BYTES:], bytearray(self._header)
        objects_at = int.from_bytes(header[_OBJECTS_OFFSET], "little")
        if span.stop <= objects_at < len(old):
            header[_OBJECTS_OFFSET] = struct.pack("<Q", objects_at + len(new) - len(span))
        with out.open("wb") as stream:
            stream.writelines([header, old[_HEADER_BYTES : span.start], new, old[span.stop :]])


class Matlab73Store(Store):
    """HDF5 has MATLAB's axes in reverse."""

    def _list(self) -> None:
        with hdf5.opened(self.path) as file:
            for name in file:
                member = hdf5.own_member(file, name)
                kind = np.bytes_(member.attrs.get("MATLAB_class", "") if member else "").decode()
                if kind == "struct":
                    self.structs.append(name)
                elif kind in _NUMERIC_CLASSES and hasattr(member, "shape"):  # sparse is a group
                    self.variables[name] = Variable(member.shape[::-1], hdf5.dtype_of(member))

    def read(self, name: str) -> Array:
        with hdf5.opened(self.path) as file:
            return hdf5.read(file[name]).T

    def copy_with(self, name: str, values: Array, out: Path) -> None:
        with hdf5.copied(self.path, out) as file:
            hdf5.replace(file, name, values.T)
