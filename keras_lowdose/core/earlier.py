"""What already lies where a result is to go, and whether it may be replaced."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .errors import InputError
from .seals import companion_digest, read_seal

_FILE_BROWSER_LITTER = {".DS_Store", "Thumbs.db"}

Listing = dict[Path, tuple[int, int, int]]
"""The inode, size and time of change of everything at a path, by its place below that path."""


def contents(top: Path) -> Iterator[Path]:
    """Each file, link and empty folder at or under `top`. An empty `top` holds nothing."""

    def unreadable(error: OSError) -> None:
        raise error

    if top.is_symlink() or (top.is_file() and top.stat().st_size):
        yield top
    elif top.is_dir():
        for folder, subfolders, names in os.walk(top, onerror=unreadable):
            subfolders.sort()
            if not (subfolders or names or Path(folder) == top):
                yield Path(folder)
            yield from filter(Path.is_symlink, (Path(folder, name) for name in subfolders))
            yield from (Path(folder, name) for name in sorted({*names} - _FILE_BROWSER_LITTER))


def listing(top: Path) -> Listing:
    statuses = {path.relative_to(top): path.lstat() for path in contents(top)}
    return {place: (s.st_ino, s.st_size, s.st_mtime_ns) for place, s in statuses.items()}


def check_replaceable(tops: Sequence[Path], overwrite: bool, known: Iterable[str] = ()) -> None:
    """Refuse unless `tops` hold nothing or, with `overwrite`, one earlier result, unchanged.

    `known` has the `companion_digest` of files that a record elsewhere shows to be ours.
    """
    unsealed, vouched_for = [], set(known)
    for top in tops:
        for path in contents(top):
            if not overwrite:
                raise InputError(
                    f"{top} exists. Pass `overwrite=True` to replace an earlier result."
                )
            if path.is_symlink() or not path.is_file():
                raise _not_ours(path)
            seal = read_seal(path)
            if seal is None:
                unsealed.append(path)
            elif seal.depth < len(path.relative_to(top).parts):
                result = (path, *path.parents)[seal.depth]
                raise InputError(
                    f"{top} is not an earlier result, but holds the separate result {result}, "
                    "so it is not replaced. Name that one, or write elsewhere."
                )
            else:
                vouched_for.update(seal.companions)
    for path in unsealed:
        if not vouched_for or companion_digest(path) not in vouched_for:
            raise _not_ours(path)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is not an earlier result, or has been changed since, so it is not replaced. "
        "Move it, or write elsewhere."
    )
