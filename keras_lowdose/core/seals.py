"""The proof in the folders of the second release (5714bcc), which have no list of their files.

It put a digest of the rest of a file into the file itself, and into `model.onnx` those of the files
beside it that had no room for one. Nothing writes these any more.
"""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(rb"lowdose-seal:(\d+):([0-9a-f]{16}):([0-9a-f]*);")
_MARGINS = {".png": (16, 4), ".html": (5, 5), ".onnx": (10, 0), ".nii": (0, 0), ".gz": (16, 0)}
_MARGINS |= {".nrrd": (2, 1), ".mha": (14, 1)}
"""The bytes that wrap the token, before and after it."""
_JSON_BITS = re.compile(rb"\n((?:[ \t]{8})+)\n\Z")
_BLANKS_AS_BITS = bytes.maketrans(b" \t", b"01")


class Seal(NamedTuple):
    levels: int
    """How far below its result's top the file lay."""
    companions: str


def seal_of(path: Path) -> Seal | None:
    """If the file has one, and is unchanged."""
    suffix = path.suffix.lower()
    if suffix not in (*_MARGINS, ".json") or not path.is_file():
        return None
    content = path.read_bytes()
    if suffix == ".json" and (blanks := _JSON_BITS.search(content)):
        bits = blanks[1].translate(_BLANKS_AS_BITS)
        token = _TOKEN.fullmatch(int(bits, 2).to_bytes(len(bits) // 8))
        rest = content[: blanks.start()]
    elif suffix in _MARGINS and (token := _TOKEN.search(content)):
        before, after = _MARGINS[suffix]
        rest = content[: token.start() - before] + content[token.end() + after :]
    else:
        return None
    if token and hashlib.sha256(rest).hexdigest().startswith(token[2].decode()):
        return Seal(int(token[1]), token[3].decode())
    return None
