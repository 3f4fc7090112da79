"""The text by which a file's header says that we wrote it.

A mask that is saved with a result's header says so too. So a mark is enough only for a file whose
name the user chose; inside a folder, `digests` has the proof.
"""

import gzip
import zlib
from pathlib import Path

STAMP = "keras-lowdose:result"
_OLD_PNG_MARK = b"lowdose-seal:"
_HEADER_BYTES = 2**16


def is_marked(path: Path, label: str = "") -> bool:
    """Whether the stamp, followed by `label`, stands near the start of the file."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            head = stream.read(_HEADER_BYTES)
    except (OSError, EOFError, zlib.error):
        return False
    is_old_preview = path.suffix.lower() == ".png" and _OLD_PNG_MARK in head
    return is_old_preview or f"{STAMP} {label}".strip().encode() in head
