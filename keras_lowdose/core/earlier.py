"""What already lies where a result is to go, and whether it may be replaced."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .digests import digest_of, result_of
from .errors import InputError

_LITTER = {".DS_Store", ".AppleDouble", "__MACOSX", "Thumbs.db", "desktop.ini", "Desktop.ini"}
_LITTER |= {".directory", "@eaDir"}

Listing = dict[Path, tuple[int, int, int]]
"""The inode, size and time of change of everything at a path, by its place below that path."""


def is_litter(name: str) -> bool:
    """Whether a file browser or a file server puts this into any folder that it shows."""
    return name in _LITTER or name.startswith("._")


def contents(top: Path) -> Iterator[Path]:
    """Each file, link and empty folder at or under `top`. An empty `top` holds nothing."""

    def unreadable(error: OSError) -> None:
        raise error

    if top.is_symlink() or (top.is_file() and top.stat().st_size):
        yield top
    elif top.is_dir():
        for folder, subfolders, names in os.walk(top, onerror=unreadable):
            subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
            names = sorted(name for name in names if not is_litter(name))
            if not (subfolders or names or Path(folder) == top):
                yield Path(folder)
            yield from filter(Path.is_symlink, (Path(folder, name) for name in subfolders))
            yield from (Path(folder, name) for name in names)


def listing(top: Path) -> Listing:
    statuses = {path.relative_to(top): path.lstat() for path in contents(top)}
    return {place: (s.st_ino, s.st_size, s.st_mtime_ns) for place, s in statuses.items()}


def check_free(top: Path) -> None:
    if any(contents(top)):
        raise InputError(f"{top} exists. Pass `overwrite=True` to replace it.")


def check_ours(top: Path, known: Mapping[Path, str]) -> None:
    """Refuse unless all at or under `top` is one earlier result, unchanged.

    `known` has the digests of files and folders that a manifest lists as parts of that result.
    """
    for path in contents(top):
        if path.is_symlink() or not path.is_file():
            raise not_ours(path)
        if path in known and known[path] == digest_of(path):
            continue
        result = result_of(path)
        if result is None:
            raise not_ours(path)
        if not (top.is_relative_to(result) or result in known):
            raise InputError(
                f"{top} is not an earlier result, but holds the separate result {result}, "
                "so it is not replaced. Name that one, or write elsewhere."
            )


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is not an earlier result, or has been changed since, so it is not replaced. "
        "Move it, or write elsewhere."
    )
