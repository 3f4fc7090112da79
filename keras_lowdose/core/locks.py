"""One run at a time for each output, and a hidden folder beside it to work in."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError

PARTIAL_SUFFIX = ".lowdose-partial"
EARLIER = ".earlier"
"""Inside the hidden folder: where an earlier result lies for the moment of its replacement."""
LOCK = ".lock"


def real_path(path: Path) -> Path:
    """`path` with every link followed."""
    try:
        return path.resolve()
    except RuntimeError as error:
        raise InputError(f"{path} is a link that leads back to itself. Remove it.") from error


@contextmanager
def locked(path: Path) -> Iterator[Path]:
    """Keep every other run from `path`, which need not exist. Gives an empty hidden folder.

    The system drops the lock of a run that is killed, and the next run clears what that one left.
    """
    target = real_path(path)
    missing = [parent for parent in target.parents if not parent.exists()]
    nearest = target.parents[len(missing)] if target.parents else target
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{path} cannot be written: {nearest} is not a writable folder.")
    # The whole name and the suffix might pass the system's 255 bytes.
    name = f".{target.name[:40]}-{zlib.crc32(os.fsencode(target.name)):08x}{PARTIAL_SUFFIX}"
    holder = target.with_name(name)
    lock = FileLock(holder / LOCK, thread_local=False)
    try:
        holder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
        _clear(holder)
        yield holder
    except (Timeout, FileNotFoundError) as error:
        if lock.is_locked:
            raise
        raise InputError(
            f"Another run is writing {path}. Wait for it to end, or write elsewhere."
        ) from error
    finally:
        if lock.is_locked:
            _clear(holder)
            with suppress(OSError):  # Windows removes it on release instead
                (holder / LOCK).unlink()
            lock.release()
        for folder in (holder, *missing):
            with suppress(OSError):  # only what is empty goes
                folder.rmdir()


def _clear(holder: Path) -> None:
    """Put back an earlier result that nothing has replaced, and remove the rest."""
    for earlier in (holder / EARLIER).glob("*"):
        if not os.path.lexists(home := holder.with_name(earlier.name)):
            earlier.rename(home)
    for entry in holder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name != LOCK:
            entry.unlink()
