"""Whether files are what they were, without reading them where their dates can tell."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from ..core.seals import companion_digest

Files = Mapping[str, list[Path]]
"""The files that stand under each name, such as a DICOM folder's."""


class Fingerprint(BaseModel):
    files: dict[str, str] = {}
    """A digest of the content under each name. An empty one stands for any content."""
    counts: dict[str, int] = {}
    """How many files stand under each name that has other than one."""
    dates: str = ""
    """A digest of every file's size and times."""

    def is_left_of(self, earlier: "Fingerprint") -> bool:
        """Whether this differs from `earlier` only in that files are missing."""
        return all(
            earlier.files[name] in (digest, "")
            or self.counts.get(name, 1) < earlier.counts.get(name, 1)
            for name, digest in self.files.items()
        )


def fingerprint(files: Files, known: Fingerprint | None = None) -> Fingerprint:
    """Content decides, so a tree that was copied or touched is still the same."""
    statuses = [(name, path.name, path.stat()) for name in sorted(files) for path in files[name]]
    dates = _combined(
        f"{n}/{file} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for n, file, s in statuses
    )
    if known and known.dates == dates:
        return known
    digests = {name: list(map(companion_digest, paths)) for name, paths in files.items()}
    combined = {name: one[0] if len(one) == 1 else _combined(one) for name, one in digests.items()}
    counts = {name: len(paths) for name, paths in files.items() if len(paths) != 1}
    return Fingerprint(files=combined, counts=counts, dates=dates)


def files_under(folder: Path, names: Iterable[str]) -> Files:
    """Those of `names` that exist in `folder`. Of a folder, only its DICOM is the result."""
    tops = {name: folder / name for name in names if (folder / name).exists()}
    return {
        name: sorted(top.rglob("*.dcm")) if top.is_dir() else [top] for name, top in tops.items()
    }


def _combined(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()[:16]
