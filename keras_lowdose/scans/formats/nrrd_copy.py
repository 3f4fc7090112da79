"""New voxels under a NRRD source's own header.

ITK would turn its space to LPS, move its list axis and lose its measurement frame, without which
diffusion gradients mean nothing.
"""

import gzip
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...core.types import Array
from .itk_header import TextHeader
from .names import companions

_REPLACED = re.compile(
    rb"#|NRRD|keras_lowdose:=|$"
    rb"|(type|encoding|endian|data ?file|(line|byte) ?skip|(old ?)?(min|max)): ",
    re.IGNORECASE,
)
_TYPES = {"float32": "float", "float64": "double"}
_DOMAIN_KINDS = ("domain", "space", "time", "???", "none")


def write_under_header(
    values: Array, header: TextHeader, path: Path, description: str, *, has_list_axis: bool
) -> None:
    """`values` is [x, y, z, ...], with the list axis last wherever the file has it."""
    sizes = [int(size) for size in header.fields["sizes"].split()]
    if has_list_axis:
        place = _list_axis(header)
        values = values.reshape((*np.delete(sizes, place), -1), order="F")
        values = np.moveaxis(values, -1, place)
    detached = companions(path)
    is_packed = not detached and "z" in header.fields["encoding"]
    fields = {
        "type": _TYPES.get(values.dtype.name, values.dtype.name),
        "endian": "little",
        "encoding": "gzip" if is_packed else "raw",
    }
    lines = [b"NRRD0005", *(f"{key}: {value}".encode() for key, value in fields.items())]
    lines += [line for line in header.lines if not _REPLACED.match(line)]
    lines += [f"keras_lowdose:={description}".encode()]
    lines += [b"data file: " + os.fsencode(file.name) for file in detached]
    with ExitStack() as files:
        stream: Any = files.enter_context(path.open("wb"))
        stream.write(b"\n".join(lines) + b"\n\n")
        if detached:
            stream = files.enter_context(detached[0].open("wb"))
        if is_packed:
            stream = files.enter_context(gzip.GzipFile("", "wb", 1, stream, mtime=0))
        for plane in values.T:
            stream.write(plane.astype(values.dtype.newbyteorder("<")).tobytes())


def _list_axis(header: TextHeader) -> int:
    kinds = header.fields.get("kinds", "").lower().split()
    directions = re.findall(r"none|\([^)]*\)", header.fields.get("space directions", ""))
    marked = [place for place, kind in enumerate(kinds) if kind not in _DOMAIN_KINDS]
    return (marked or [place for place, one in enumerate(directions) if one == "none"] or [0])[0]
