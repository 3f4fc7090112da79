"""Whether writing to a path could change an input."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from .errors import InputError
from .limits import MAX_FILES
from .locks import real_path


def check_apart(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an `out` that is, holds or lies inside an input, or anything an input links to."""

    @cache
    def identity(path: Path) -> object:
        """Two mounts of one folder, or two spellings of its name, share their inode."""
        try:
            status = path.stat()
        except OSError:
            return path
        return (status.st_dev, status.st_ino) if status.st_ino else path

    def lies_in(path: Path, folder: Path) -> bool:
        return identity(folder) in map(identity, (path, *path.parents))

    target = real_path(out)
    for source in inputs:
        for path in _with_links(source):
            real = Path(os.path.realpath(path))
            if lies_in(target, real) or lies_in(real, target):
                raise InputError(
                    f"{out} overlaps the input {path}, which is never changed. Write elsewhere."
                )


def _with_links(source: Path) -> Iterator[Path]:
    """`source`, and each link under it. Past the limit of files, its reader refuses it anyway."""
    yield source
    pending, seen, count = [source], {os.path.realpath(source)}, 0
    while pending and count <= MAX_FILES:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:  # a file, or a fault that its reader will name
            continue
        count += len(entries)
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry)
            if os.path.isdir(entry) and (real := os.path.realpath(entry)) not in seen:  # noqa: PTH112
                seen.add(real)
                pending.append(Path(entry))
