"""Proof that a file in a folder is ours and unchanged: its digest, noted as the folder is placed.

A DICOM file holds its own in the preamble, which the standard leaves to applications, because
DICOM tools expect nothing else in a series' folder. The others are listed in a hidden file.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from .seals import seal_of

LIST_FILE = ".lowdose-files.json"
_DIGEST_CHARACTERS = 16
_NOTE_START, _PREAMBLE_END = 64, 128
_NOTE = re.compile(rb"lowdose-seal:(\d+):([0-9a-f]{16}):")
"""How many levels below its result's top a DICOM file lay, and its digest."""


def digest_of(path: Path) -> str:
    """Of a file's name and content."""
    return _digest(path, os.fsencode(path.name), start=0)


def note_digests(top: Path) -> None:
    listed = {}
    for path in sorted(filter(Path.is_file, top.rglob("*"))):
        place = path.relative_to(top)
        if path.suffix == ".dcm":
            note = f"lowdose-seal:{len(place.parts)}:{_dicom_digest(path)}:;".encode()
            with path.open("r+b") as stream:
                stream.seek(_NOTE_START)
                stream.write(note.ljust(_PREAMBLE_END - _NOTE_START, b"\0"))
        else:
            listed[place.as_posix()] = digest_of(path)
    if listed:
        (top / LIST_FILE).write_text(json.dumps(listed, indent=1) + "\n")


def result_of(path: Path) -> Path | None:
    """The folder that we wrote `path` as a part of, if we did and it is unchanged."""
    if path.suffix == ".dcm":
        note = _NOTE.match(_preamble(path), _NOTE_START)
        if note is None or note[2].decode() != _dicom_digest(path):
            return None
        return _above(path, int(note[1]))
    if path.name == LIST_FILE:
        return path.parent
    for folder in path.parents:
        with suppress(OSError, ValueError, LookupError, TypeError):
            listed = json.loads((folder / LIST_FILE).read_bytes())
            if listed[path.relative_to(folder).as_posix()] == digest_of(path):
                return folder
    if seal := seal_of(path):
        return _above(path, seal.levels)
    if (seal := seal_of(path.with_name("model.onnx"))) and digest_of(path) in seal.companions:
        return _above(path, seal.levels)
    return None


def _above(path: Path, levels: int) -> Path:
    return (path, *path.parents)[min(levels, len(path.parents))]


def _preamble(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_PREAMBLE_END)


def _dicom_digest(path: Path) -> str:
    """Of all but the note."""
    return _digest(path, _preamble(path)[:_NOTE_START], start=_PREAMBLE_END)


def _digest(path: Path, prefix: bytes, start: int) -> str:
    with path.open("rb") as stream:
        stream.seek(start)
        digest = hashlib.file_digest(stream, lambda: hashlib.sha256(prefix))
    return digest.hexdigest()[:_DIGEST_CHARACTERS]
