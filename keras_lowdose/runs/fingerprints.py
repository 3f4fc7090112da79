"""Whether files are what they were, without reading them where their dates can tell."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from ..core.digests import digest_of
from ..core.earlier import is_litter

Files = Mapping[str, list[Path]]
"""The files that stand under each name, such as a DICOM folder's."""


class Fingerprint(BaseModel):
    files: dict[str, str] = {}
    """A digest of the content under each name."""
    counts: dict[str, int] = {}
    """How many files stand under each name that has other than one."""
    dates: str = ""
    """A digest of every file's size and times."""

    def is_left_of(self, earlier: "Fingerprint") -> bool:
        """Whether this differs from `earlier` only in that files are missing."""
        return all(
            earlier.files[name] == digest or self.counts.get(name, 1) < earlier.counts.get(name, 1)
            for name, digest in self.files.items()
        )

    def only(self, names: Collection[str]) -> "Fingerprint":
        files = {name: digest for name, digest in self.files.items() if name in names}
        counts = {name: count for name, count in self.counts.items() if name in names}
        return Fingerprint(files=files, counts=counts)

    def without(self, names: Iterable[str]) -> "Fingerprint":
        return self.only(self.files.keys() - names)

    def __or__(self, later: "Fingerprint") -> "Fingerprint":
        kept = self.without(later.files)
        return Fingerprint(files=kept.files | later.files, counts=kept.counts | later.counts)


def fingerprint(files: Files, known: Fingerprint | None = None) -> Fingerprint:
    """Content decides, so a tree that was copied or touched is still the same."""
    dates = dates_of(files)
    if known and known.dates == dates:
        return known
    digests = {name: _content_of(paths) for name, paths in files.items()}
    counts = {name: len(paths) for name, paths in files.items() if len(paths) != 1}
    return Fingerprint(files=digests, counts=counts, dates=dates)


def dates_of(files: Files) -> str:
    lines = []
    for name in sorted(files):
        for path in files[name]:
            status = path.stat()
            times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
            lines.append(f"{name}/{path.name} {status.st_size} {times}")
    return _combined(lines)


def files_under(folder: Path, names: Iterable[str]) -> Files:
    """Those of `names` that exist in `folder`."""
    return {name: files_at(folder / name) for name in names if (folder / name).exists()}


def files_at(top: Path) -> list[Path]:
    """Of a folder, only its DICOM is the result."""
    if not top.is_dir():
        return [top]
    found = sorted(top.rglob("*.dcm"))
    return [path for path in found if not any(map(is_litter, path.relative_to(top).parts))]


def _content_of(paths: list[Path]) -> str:
    digests = list(map(digest_of, paths))
    return digests[0] if len(digests) == 1 else _combined(digests)


def _combined(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()[:16]
