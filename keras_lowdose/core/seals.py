"""Proof, inside a file, that we wrote it and that nobody has changed it since.

A mark in a header is no proof, because a mask that is saved with that header inherits it. A seal
holds a digest of the rest of the file. It lies where the format's readers pass over it, so a result
needs no second file and stays ours when it is copied or renamed.
"""

import hashlib
import os
import re
import shutil
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

STAMP = "keras-lowdose:result"
"""Says in a header who wrote the file. Copies of the header say so too; the seal is the proof."""

_TOKEN = re.compile(rb"lowdose-seal:(\d+):([0-9a-f]{16}):([0-9a-f]*);")
_DIGEST_CHARACTERS = 16
_MOST_COMPANIONS = 16
_END_BYTES = 4096
"""A seal lies this near to one end of its file."""
_BITS_TO_BLANKS, _BLANKS_TO_BITS = bytes.maketrans(b"01", b" \t"), bytes.maketrans(b" \t", b"01")


@dataclass(frozen=True)
class Seal:
    depth: int
    """How far below its result's top the file lay: 0 for a file on its own, 1 in a folder."""
    digest: str
    companions: tuple[str, ...] = ()
    """Digests of the files beside it whose formats have no room for a seal, such as an .img."""

    @property
    def token(self) -> bytes:
        return f"lowdose-seal:{self.depth}:{self.digest}:{''.join(self.companions)};".encode()


@dataclass(frozen=True)
class _Slot:
    """Where a format has room: `wrap(token)` stands in for `replaces` bytes at `offset`."""

    offset: int | None
    """None is the end of the file."""
    wrap: Callable[[bytes], bytes]
    replaces: int = 0
    most_companions: int = _MOST_COMPANIONS


def _png_text(token: bytes) -> bytes:
    text = b"Comment\0" + token
    chunk = b"tEXt" + text
    return struct.pack(">I", len(text)) + chunk + struct.pack(">I", zlib.crc32(chunk))


def _json_blanks(token: bytes) -> bytes:
    """JSON has no comments, and a key would change the data, so white space spells the bits."""
    bits = "".join(f"{byte:08b}" for byte in token).encode()
    return b"\n" + bits.translate(_BITS_TO_BLANKS) + b"\n"


def _onnx_property(token: bytes) -> bytes:
    """One more entry of ModelProto.metadata_props, field 14; protobuf merges what is appended."""
    entry = b"\x0a\x04seal\x12" + bytes([len(token)]) + token
    return b"\x72" + bytes([len(entry)]) + entry


def _gzip_slot(head: bytes) -> _Slot:
    """RFC 1952's extra field, which follows the ten fixed bytes once its flag is set."""
    fixed = head[:3] + bytes([head[3] | 0x04]) + head[4:10]

    def wrap(token: bytes) -> bytes:
        return fixed + struct.pack("<H2sH", len(token) + 4, b"LD", len(token)) + token

    return _Slot(0, wrap, replaces=len(fixed))


_SLOTS = {
    ".dcm": _Slot(64, lambda token: token.ljust(64, b"\0"), replaces=64, most_companions=1),
    ".nii": _Slot(None, lambda token: token),
    ".npy": _Slot(None, lambda token: token),
    ".hdr": _Slot(None, lambda token: bytes(4) + token),  # four zeros say "no extension follows"
    ".nrrd": _Slot(len("NRRD0004\n"), lambda token: b"# " + token + b"\n"),
    ".nhdr": _Slot(len("NRRD0004\n"), lambda token: b"# " + token + b"\n"),
    ".mha": _Slot(0, lambda token: b"LowdoseSeal = " + token + b"\n"),
    ".mhd": _Slot(0, lambda token: b"LowdoseSeal = " + token + b"\n"),
    ".png": _Slot(33, _png_text),  # after the signature and IHDR
    ".html": _Slot(None, lambda token: b"<!-- " + token + b" -->\n"),
    ".json": _Slot(None, _json_blanks),
    ".onnx": _Slot(None, _onnx_property, most_companions=4),  # its lengths take one byte each
}


def _slot_of(path: Path, head: bytes) -> _Slot | None:
    suffix = path.suffix.lower()
    if suffix == ".gz":
        is_gzip = head.startswith(b"\x1f\x8b\x08") and len(head) > 14
        # Another program's extra field, or a CRC of the header, leaves no room.
        return _gzip_slot(head) if is_gzip and (not head[3] & 6 or head[12:14] == b"LD") else None
    if suffix == ".hdr" and _has_nifti_extension(head):  # readers take all that follows for one
        return None
    return _SLOTS.get(suffix)


def _has_nifti_extension(head: bytes) -> bool:
    size = 540 if head[4:6] == b"ni" else 348
    return any(head[size : size + 1])


def _ends(path: Path) -> tuple[bytes, bytes, int]:
    """The first bytes, the last bytes and the size."""
    with path.open("rb") as stream:
        head = stream.read(_END_BYTES)
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _END_BYTES, 0))
        return head, stream.read(), size


def _digest(path: Path, skip: range = range(0), name: str = "") -> str:
    """Of `name` and the file's bytes outside `skip`."""
    digest = hashlib.sha256(os.fsencode(name))
    with path.open("rb") as stream:
        while chunk := stream.read(min(skip.start - stream.tell(), 2**20)):
            digest.update(chunk)
        stream.seek(skip.stop)
        hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()[:_DIGEST_CHARACTERS]


def companion_digest(path: Path) -> str:
    return _digest(path, name=path.name)


def _find(path: Path) -> tuple[Seal, range] | None:
    """The seal that a file bears, true or not, and the bytes that hold it."""
    head, tail, size = _ends(path)
    slot = _slot_of(path, head)
    if slot is None:
        return None
    text = tail if slot.offset is None else head
    if slot.wrap is _json_blanks:
        blanks = re.search(rb"\n((?:[ \t]{8})+)\n\Z", tail)
        bits = blanks[1].translate(_BLANKS_TO_BITS) if blanks else b"0"
        text = int(bits, 2).to_bytes(len(bits) // 8)
    tokens = _TOKEN.findall(text)
    if not tokens:
        return None
    depth, digest, others = (part.decode() for part in tokens[-1 if slot.offset is None else 0])
    companions = re.findall(f".{{{_DIGEST_CHARACTERS}}}", others)[: slot.most_companions]
    seal = Seal(int(depth), digest, tuple(companions))
    wrapped = slot.wrap(seal.token)
    if slot.offset is None:
        return (seal, range(size - len(wrapped), size)) if tail.endswith(wrapped) else None
    in_place = head.startswith(wrapped, slot.offset)
    return (seal, range(slot.offset, slot.offset + len(wrapped))) if in_place else None


def read_seal(path: Path) -> Seal | None:
    """The file's seal, if it has one and is unchanged."""
    if found := _find(path):
        seal, place = found
        if _digest(path, place) == seal.digest:
            return seal
    return None


def seal_result(tops: Iterable[Path]) -> None:
    """Seal the files of one result: a folder's, or a file and those written with it."""
    tops = list(tops)
    _seal_together([top for top in tops if top.is_file()], depth=0)
    for top in tops:
        for folder, _, names in os.walk(top):
            depth = len(Path(folder).relative_to(top).parts) + 1
            _seal_together([Path(folder, name) for name in sorted(names)], depth)


def _seal_together(files: list[Path], depth: int) -> None:
    slots = {path: _slot_of(path, _ends(path)[0]) for path in files}
    if not any(slots.values()):
        return
    if any(slot and slot.most_companions > 1 for p, slot in slots.items() if p.suffix != ".json"):
        slots |= {path: None for path in files if _is_copied_json(path)}
    companions = tuple(companion_digest(path) for path, slot in slots.items() if not slot)
    for path, slot in slots.items():
        if slot:
            start = path.stat().st_size if slot.offset is None else slot.offset
            earlier = _find(path)  # a result may be made of smaller results
            place = earlier[1] if earlier else range(start, start + slot.replaces)
            seal = Seal(depth, _digest(path, place), companions[: slot.most_companions])
            _splice(path, place, slot.wrap(seal.token))


def _is_copied_json(path: Path) -> bool:
    """A sidecar stays as it was, byte for byte, and the scan beside it vouches for it."""
    return path.suffix == ".json" and STAMP.encode() not in _ends(path)[0]


def _splice(path: Path, place: range, content: bytes) -> None:
    """Put `content` in place of those bytes of the file."""
    at_end = place.stop == path.stat().st_size
    if at_end or len(content) == len(place):
        with path.open("r+b") as stream:
            stream.seek(place.start)
            stream.write(content)
            if at_end:
                stream.truncate()
        return
    longer = path.with_name(".sealing")
    with path.open("rb") as old, longer.open("wb") as new:
        new.write(old.read(place.start) + content)
        old.seek(place.stop)
        shutil.copyfileobj(old, new, 2**20)
    longer.replace(path)
