"""New voxels under the text header of their NRRD or MetaImage source.

ITK would drop the keys that it does not use. It would also turn a NRRD's space to LPS, move its
list axis and lose its measurement frame, without which diffusion gradients mean nothing.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...core.types import Array
from .itk_header import TextHeader
from .names import companions
from .voxels import Voxels

_STALE_IN_NRRD = re.compile(
    rb"#|NRRD|keras_lowdose:=|$"
    rb"|(type|encoding|endian|data ?file|(line|byte) ?skip|(old ?)?(min|max)): ",
    re.IGNORECASE,
)
_STALE_IN_METAIMAGE = re.compile(
    rb"\s*(keras_lowdose|LowdoseSeal|HeaderSize|(Binary|Compressed)Data\w*"
    rb"|Element(ByteOrderMSB|Min|Max|NBits|Type|DataFile|ToIntensityFunction\w+))\s*[=:]|\s*$"
)
_NRRD_TYPES = {"float32": "float", "float64": "double"}
_DOMAIN_KINDS = ("domain", "space", "time", "???", "none")
_GZIP = zlib.MAX_WBITS | 16


def write_nrrd_like(
    values: Array, header: TextHeader, path: Path, description: str, *, has_list_axis: bool
) -> None:
    """`values` is [x, y, z, ...], with the list axis last wherever the file has it."""
    if values.dtype.kind == "c":
        values, has_list_axis = np.stack([values.real, values.imag], axis=-1), True
    if has_list_axis:
        sizes, place = [int(size) for size in header.fields["sizes"].split()], _list_axis(header)
        values = values.reshape((*np.delete(sizes, place), -1), order="F")
        values = np.moveaxis(values, -1, place)
    detached = companions(path)
    is_packed = header.is_compressed and not detached
    fields = {
        "type": _NRRD_TYPES.get(values.dtype.name, values.dtype.name),
        "endian": "little",
        "encoding": "gzip" if is_packed else "raw",
    }
    lines = [b"NRRD0005", *(f"{key}: {value}".encode() for key, value in fields.items())]
    lines += [line for line in header.lines if not _STALE_IN_NRRD.match(line)]
    lines += [f"keras_lowdose:={description}".encode()]
    lines += [b"data file: " + os.fsencode(file.name) for file in detached]
    data = _deflated(_as_bytes(values), _GZIP) if is_packed else _as_bytes(values)
    _write(path, [*lines, b""], data)


def write_metaimage_like(
    voxels: Voxels, header: TextHeader, path: Path, description: str, *, has_channels: bool
) -> None:
    """The voxels are of the header's own type, or float32."""
    stored, detached = voxels.stored, companions(path)
    data: Iterable[bytes] = _as_bytes(np.moveaxis(stored, -1, 0) if has_channels else stored)
    fields: dict[str, object] = {"BinaryData": True, "BinaryDataByteOrderMSB": False}
    if header.is_compressed and not detached:
        data = list(_deflated(data, zlib.MAX_WBITS))
        fields |= {"CompressedData": True, "CompressedDataSize": sum(map(len, data))}
    if (voxels.slope, voxels.intercept) != (1, 0):
        fields["ElementToIntensityFunctionSlope"] = voxels.slope
        fields["ElementToIntensityFunctionOffset"] = voxels.intercept
    fields["keras_lowdose"] = description
    is_float = stored.dtype == np.float32
    fields["ElementType"] = "MET_FLOAT" if is_float else header.fields["elementtype"]
    fields["ElementDataFile"] = detached[0].name if detached else "LOCAL"
    lines = [line for line in header.lines if not _STALE_IN_METAIMAGE.match(line)]
    _write(path, lines + [os.fsencode(f"{key} = {value}") for key, value in fields.items()], data)


def _as_bytes(values: Array) -> Iterator[bytes]:
    """In Fortran order and little-endian, a part at a time."""
    return (part.astype(values.dtype.newbyteorder("<")).tobytes() for part in values.T)


def _deflated(parts: Iterable[bytes], window_bits: int) -> Iterator[bytes]:
    deflater = zlib.compressobj(1, wbits=window_bits)
    yield from map(deflater.compress, parts)
    yield deflater.flush()


def _write(path: Path, lines: list[bytes], data: Iterable[bytes]) -> None:
    path.write_bytes(b"\n".join(lines) + b"\n")
    detached = companions(path)
    with detached[0].open("wb") if detached else path.open("ab") as stream:
        stream.writelines(data)


def _list_axis(header: TextHeader) -> int:
    kinds = header.fields.get("kinds", "").lower().split()
    directions = re.findall(r"none|\([^)]*\)", header.fields.get("space directions", ""))
    marked = [place for place, kind in enumerate(kinds) if kind not in _DOMAIN_KINDS]
    return (marked or [place for place, one in enumerate(directions) if one == "none"] or [0])[0]
