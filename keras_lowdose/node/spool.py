"""The folder that holds every acknowledged image until the PACS has its result.

It is a stored format, described in docs/node.md. A series is a folder that moves from one area
to the next by a single rename, so after a kill it is whole in one of them:

    incoming/ -> queue/ -> outbox/ -> gone          or, from the last two, -> failed/
"""

import errno
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from filelock import FileLock, Timeout

from ..core.errors import InputError
from . import durable, limits

FORMAT_VERSION = 1
RECEIVED, DENOISED, ABOUT, CAUSE = "received", "denoised", "about.json", "cause.txt"
_MARKER, _MARKER_DRAFT, _LOCK, _BEGUN = "spool.json", "spool.json.draft", "lock", "begun"
_IN_AN_EMPTY_FOLDER = {_MARKER_DRAFT, _LOCK, "lost+found", ".DS_Store"}
_RECOUNT_SECONDS = 5
"""A full spool may wait for days, and counting it takes a noticeable part of a second."""


class Spool:
    """One process opens it at a time; that process's threads share it."""

    def __init__(self, root: Path, max_bytes: float) -> None:
        self.root, self.max_bytes = root, max_bytes
        self.incoming, self.queue = root / "incoming", root / "queue"
        self.outbox, self.failed = root / "outbox", root / "failed"
        self.seen, self.scratch = root / "seen", root / "scratch"
        self._mutex = threading.RLock()
        self._last_image_at: dict[str, float] = {}
        self._pruned_at = self._counted_at = 0.0
        self._most_bytes = 0
        """Never less than the spool holds. Counted anew only when it would refuse something."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._check_format()
        durable.make_folder(self.root)
        lock = FileLock(self.root / _LOCK, mode=durable.FILE_MODE)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self.root} is in use by another node. Stop that one, or name another `spool=`."
            ) from None
        try:
            self._prepare()
            yield
        finally:
            lock.release()

    def keep(self, series_key: str, image_key: str, image: IO[bytes]) -> None:
        """Return once the image is on the disk. It replaces an earlier one of the same key."""
        size = image.seek(0, os.SEEK_END)
        image.seek(0)
        with self._mutex:
            if not self.has_room(size):
                raise OSError(errno.ENOSPC, "The spool is full")
            self._most_bytes += size
        with self.draft() as draft:
            durable.write_new(draft, image)
            with self._mutex:
                folder = self.incoming / series_key / RECEIVED
                durable.make_folder(folder)
                durable.move(draft, folder / f"{image_key}.dcm")
                self._last_image_at[series_key] = time.monotonic()

    def has_room(self, size: int = 0) -> bool:
        """Half of the disk's room stays free for results, without which nothing could leave."""

        def fits() -> bool:
            on_disk = self._most_bytes + shutil.disk_usage(self.root).free
            return self._most_bytes + size <= min(self.max_bytes, on_disk / 2)

        with self._mutex:
            if not fits():
                self._count()
            return fits()

    def is_over_limit(self) -> bool:
        with self._mutex:
            is_stale = time.monotonic() - self._counted_at > _RECOUNT_SECONDS
            if is_stale and self._most_bytes > self.max_bytes:
                self._count()
            return self._most_bytes > self.max_bytes

    def summary(self) -> str:
        waiting = sum(len(_names(area)) for area in (self.incoming, self.queue, self.outbox))
        return f"{waiting:,} series wait in the spool; {len(_names(self.failed)):,} are set aside."

    def close_quiet(self, quiet_seconds: float) -> None:
        """Queue the series that have had no image for so long. Later images start a new folder."""
        with self._mutex:
            now = time.monotonic()
            times = {key: self._last_image_at.setdefault(key, now) for key in _names(self.incoming)}
            for key in sorted(times, key=times.__getitem__):
                if now - times[key] >= quiet_seconds:
                    closed = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
                    durable.move(self.incoming / key, self.queue / f"{closed}-{key}")
                    del self._last_image_at[key]

    def queued(self) -> list[Path]:
        """Oldest first, but a series at which the process died goes behind the others."""
        return sorted((self.queue / name for name in _names(self.queue)), key=interruptions)

    def ready(self) -> list[Path]:
        return [self.outbox / name for name in _names(self.outbox)]

    @contextmanager
    def working_on(self, series: Path) -> Iterator[None]:
        """Leave a mark on the series for as long as the block runs, which only a kill leaves."""
        mark, earlier = series / _BEGUN, interruptions(series)
        mark.touch(durable.FILE_MODE)
        os.truncate(mark, earlier + 1)
        try:
            yield
        finally:
            with suppress(FileNotFoundError):
                os.truncate(mark, earlier)

    def publish(self, result: Path, series: Path) -> None:
        """Put a finished folder into the outbox, in place of the queued series it came from."""
        durable.seal(result)
        with self._mutex:
            self._most_bytes += _bytes_under(result)
            durable.move(result, self.outbox / series.name)
        if series.exists():
            self.remove(series)

    def set_aside(self, series: Path, cause: str) -> Path:
        (series / _BEGUN).unlink(missing_ok=True)
        self.write_text(series / CAUSE, f"{cause}\n")
        target = self.failed / series.name
        if target.exists():  # a copy was queued to try it again
            self.remove(target)
        durable.move(series, target)
        return target

    def remove(self, series: Path) -> None:
        with self.draft() as doomed:
            series.replace(doomed)

    def recall(self, series: Path) -> dict[str, Any] | None:
        """What was decided for earlier images of this series, which may have left long ago."""
        record = self._record(series)
        return json.loads(record.read_bytes()) if record.exists() else None

    def remember(self, series: Path, decided: dict[str, Any]) -> None:
        self.write_text(self._record(series), json.dumps(decided))
        if time.time() - self._pruned_at > 86_400:
            self._forget_old()

    def _forget_old(self) -> None:
        self._pruned_at = time.time()
        oldest = time.time() - limits.REMEMBER_DAYS * 86_400
        for record in self.seen.iterdir():
            if record.stat().st_mtime < oldest:
                record.unlink()

    def write_text(self, path: Path, text: str) -> None:
        with self.draft() as draft:
            durable.write_new(draft, BytesIO(text.encode(errors="backslashreplace")))
            durable.move(draft, path)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A free path on the spool's disk. Whatever is still there afterwards is deleted."""
        path = self.scratch / uuid4().hex
        try:
            yield path
        finally:
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def _count(self) -> None:
        self._most_bytes, self._counted_at = _bytes_under(self.root), time.monotonic()

    def _record(self, series: Path) -> Path:
        return self.seen / f"{series.name.rpartition('-')[2]}.json"

    def _check_format(self) -> None:
        marker = self.root / _MARKER
        if not marker.exists():
            if (
                self.root.is_file()
                or {path.name for path in self.root.glob("*")} - _IN_AN_EMPTY_FOLDER
            ):
                raise InputError(f"{self.root} exists and is no spool. Name a new or empty folder.")
            return
        try:
            is_newer = json.loads(marker.read_bytes())["format_version"] > FORMAT_VERSION
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f'{marker} is damaged. Write {{"format_version": {FORMAT_VERSION}}} into it.'
            ) from error
        if is_newer:
            raise InputError(f"{self.root} is from a newer keras-lowdose. Upgrade to deliver it.")

    def _prepare(self) -> None:
        self.root.chmod(durable.FOLDER_MODE)
        if not (self.root / _MARKER).exists():
            marker = json.dumps({"format_version": FORMAT_VERSION})
            durable.write_new(self.root / _MARKER_DRAFT, BytesIO(marker.encode()))
            durable.move(self.root / _MARKER_DRAFT, self.root / _MARKER)
        shutil.rmtree(self.scratch, ignore_errors=True)
        for area in (self.incoming, self.queue, self.outbox, self.failed, self.seen, self.scratch):
            durable.make_folder(area)
        for name in set(_names(self.queue)) & set(_names(self.outbox)):  # killed inside `publish`
            self.remove(self.queue / name)
        self._count()


def interruptions(series: Path) -> int:
    """How often the process died while denoising it. The mark's length needs no room on disk."""
    mark = series / _BEGUN
    return mark.stat().st_size if mark.exists() else 0


def _names(area: Path) -> list[str]:
    with os.scandir(area) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir())


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # delivered meanwhile
                total += Path(parent, name).stat().st_size
    return total
