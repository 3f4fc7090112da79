"""The text header of a NRRD or MetaImage file, checked before ITK is let near it.

ITK opens whatever file a header names, and fills a MetaImage that is cut short with zeros.
"""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError

_MOST_HEADER_BYTES = 2**22
_NRRD_END = re.compile(rb"\r\n\r\n|\n\n|\Z")
_METAIMAGE_END = re.compile(rb"^[ \t]*ElementDataFile[ \t]*=[^\n]*\n?", re.MULTILINE)
_FIELD = re.compile(r"\s*([^#:=][^:=]*?)\s*(?::(?!=)|=)\s*(.*?)\s*")
_NAMES_DATA = re.compile(r"^\s*data ?file\s*:|ElementDataFile", re.IGNORECASE)
_METAIMAGE_NEEDS = ("ndims", "dimsize", "elementtype")


@dataclass(frozen=True)
class TextHeader:
    """`fields` has its keys in lower case, and none of a NRRD's key-value pairs.

    The voxels begin at `start` in `data_file`.
    """

    lines: list[bytes]
    fields: dict[str, str]
    data_file: Path
    start: int

    def is_set(self, key: str) -> bool:
        return self.fields.get(key, "")[:1] in ("T", "t", "1")


def read_text_header(path: Path, is_nrrd: bool) -> TextHeader:
    with path.open("rb") as stream:
        head = stream.read(_MOST_HEADER_BYTES)
    end = (_NRRD_END if is_nrrd else _METAIMAGE_END).search(head)
    raw_lines = head[: end.end() if end else 0].splitlines()
    lines = [line.decode(errors="replace") for line in raw_lines]
    fields = {found[1].lower(): found[2] for found in map(_FIELD.fullmatch, lines) if found}
    is_whole = head.startswith(b"NRRD") if is_nrrd else all(map(fields.get, _METAIMAGE_NEEDS))
    if not (end and is_whole) or end.end() == _MOST_HEADER_BYTES:
        kind = "NRRD" if is_nrrd else "MetaImage"
        raise InputError(f"{path} has no whole {kind} header. Copy it again.")

    mentions = [line for line in lines if _NAMES_DATA.search(line)]
    name = fields.get("elementdatafile") or fields.get("data file") or fields.get("datafile") or ""
    if len(mentions) <= 1 and (not mentions if is_nrrd else name in ("LOCAL", "Local", "local")):
        return TextHeader(raw_lines, fields, path, end.end())
    name = name.removeprefix("./")
    if len(mentions) > 1 or not is_plain_name(name):
        raise InputError(
            f"{path} takes its voxels from {name[:100]!r}, but only one file in the header's own "
            "folder is read. Put it there and name it so, or save the scan as .nrrd or .mha."
        )
    if not path.with_name(name).is_file():
        raise InputError(f"{path} has no {name} beside it. Copy both.")
    return TextHeader(raw_lines, fields, path.with_name(name), 0)


def is_plain_name(name: str) -> bool:
    """Whether a header takes it for one file beside itself, and not a path, pattern or list."""
    return not re.search(r"[/\\:%\0\r\n]|^LIST|^\s|^[-.]*$", name)


def inflated_bytes(header: TextHeader, most: int) -> int:
    """How much a compressed MetaImage holds, up to just over `most`; 0 if it ends early."""
    inflater, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    with header.data_file.open("rb") as stream:
        stream.seek(header.start)
        while size <= most and not inflater.eof and (chunk := stream.read(2**16)):
            size += len(inflater.decompress(chunk))
    return size if inflater.eof or size > most else 0
