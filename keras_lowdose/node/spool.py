"""The folder that holds every acknowledged image until the PACS has its result.

It is a stored format, described in docs/node.md. A batch of a series is a folder that moves from
one area to the next by a single rename, so after a kill each image is whole in one of them:

    incoming/ -> queue/ -> outbox/ -> gone          or, from the last two, -> failed/
                 queue/ <-> held/  -> gone
"""

import errno
import hashlib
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
from .log import report
from .room import Room, image_name

FORMAT_VERSION = 1
RECEIVED, DENOISED, ABOUT, CAUSE = "received", "denoised", "about.json", "cause.txt"
_FLAGGED = "flagged"
_MARKER, _MARKER_DRAFT, _LOCK, _BEGUN = "spool.json", "spool.json.draft", "lock", "begun"
_IN_AN_EMPTY_FOLDER = {_MARKER_DRAFT, _LOCK, "lost+found", ".DS_Store"}
_DAY_SECONDS = 86_400
_FORGET_EVERY_SECONDS = 3600


class Spool:
    """One process opens it at a time; that process's threads share it."""

    def __init__(self, root: Path, max_bytes: float) -> None:
        self.root, self.max_bytes = root, max_bytes
        self.incoming, self.queue = root / "incoming", root / "queue"
        self.outbox, self.failed = root / "outbox", root / "failed"
        self.held, self.seen, self.scratch = root / "held", root / "seen", root / "scratch"
        # In the order in which images move, so that counting misses none that moves meanwhile.
        self._areas = [self.incoming, self.queue, self.held, self.outbox, self.failed]
        self._room = Room(self._areas, max_bytes)
        self._mutex = threading.RLock()
        self._last_image_at: dict[str, float] = {}
        self._forgot_at = 0.0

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

    def keep(self, series_key: str, image: IO[bytes], result_bytes: int) -> None:
        """Return once the image is on the disk, with room for its result.

        It is named for its content, so that only an exact copy can replace it.
        """
        with self.draft() as draft:
            image.seek(0)
            durable.write_new(draft, image)
            with draft.open("rb") as file:
                name = image_name(hashlib.file_digest(file, "sha256").hexdigest(), result_bytes)
            with self._mutex:
                self._reserve(draft.stat().st_size, result_bytes, series_key)
                folder = self.incoming / series_key / RECEIVED
                durable.make_folder(folder)
                durable.move(draft, folder / name)
                self._last_image_at[series_key] = time.monotonic()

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
                    durable.move(self.incoming / key, self.queue / _new_name(key))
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
        """Put a finished folder into the outbox. `series` is the batch that it came from."""
        durable.seal(result)
        durable.move(result, self.outbox / _new_name(_key(series.name)))

    def keep_flagged(self, result: Path, series: Path, about: str) -> None:
        """Put results beside their sources, under a name from which nothing is ever sent."""
        if (series / _FLAGGED).exists():  # it was queued to try it again
            self.remove(series / _FLAGGED)
        self.write_text(series / ABOUT, about)
        durable.seal(result)
        durable.move(result / DENOISED, series / _FLAGGED)

    def flagged_before(self, series: Path, made_by: str) -> Path | None:
        """A batch of this series that was flagged with the same model, and is still set aside."""
        for results in self.failed.glob(f"*-{_key(series.name)}/{_FLAGGED}"):
            with suppress(OSError, ValueError, LookupError):
                if json.loads(results.with_name(ABOUT).read_bytes())["made_by"] == made_by:
                    return results.parent
        return None

    def set_aside(self, series: Path, cause: str) -> Path:
        (series / _BEGUN).unlink(missing_ok=True)
        self.write_text(series / CAUSE, f"{cause}\n")
        target = self.failed / series.name
        if target.exists():  # a copy was queued to try it again
            self.remove(target)
        durable.move(series, target)
        return target

    def set_images_aside(self, series: Path, causes: dict[Path, str]) -> Path:
        target = self.failed / _new_name(_key(series.name))
        durable.make_folder(target / RECEIVED)
        lines = (f"{RECEIVED}/{file.name}: {cause}\n" for file, cause in sorted(causes.items()))
        self.write_text(target / CAUSE, "".join(lines))
        for file in causes:
            durable.move(file, target / RECEIVED / file.name)
        return target

    def remove(self, series: Path) -> None:
        with self.draft() as doomed:
            series.replace(doomed)

    def hold(self, series: Path) -> None:
        """Keep a batch out of the queue until its series is taken, or it is too old."""
        (series / _BEGUN).unlink(missing_ok=True)
        os.utime(series)
        with self._mutex:
            durable.move(series, self.held / _new_name(_key(series.name)))

    def take(self, series: Path) -> None:
        """Queue what is held of the series, and remember it for what is still to come."""
        with self._mutex:
            for name in _names(self.held):
                if _key(name) == _key(series.name):
                    durable.move(self.held / name, self.queue / name)
        self.write_text(self._record(series), "{}")

    def recall(self, series: Path) -> dict[str, Any] | None:
        """What was decided for earlier images of this series, which may have left long ago."""
        record = self._record(series)
        return json.loads(record.read_bytes()) if record.exists() else None

    def forget_old(self) -> None:
        if time.time() - self._forgot_at < _FORGET_EVERY_SECONDS:
            return
        self._forgot_at = time.time()
        with self._mutex:
            for path in self._idle(self.seen, limits.REMEMBER_DAYS * _DAY_SECONDS):
                path.unlink()
            for path in self._idle(self.held, limits.HOLD_DAYS * _DAY_SECONDS):
                self.remove(path)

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

    def _reserve(self, image_bytes: int, result_bytes: int, series_key: str) -> None:
        while not self._room.reserve(image_bytes, result_bytes):
            old = self._idle(self.held, limits.HOLD_AT_LEAST_SECONDS)
            if not (others := [path for path in old if _key(path.name) != series_key]):
                raise OSError(errno.ENOSPC, "The spool is full")
            self.remove(others[0])
            report(f"Deleted {others[0]}, which the filter left out, to make room.")

    def _idle(self, area: Path, seconds: float) -> list[Path]:
        """What has lain there for so long, and is of no series that is on its way."""
        active = set(map(_key, _names(self.incoming) + _names(self.queue)))
        paths = (path for path in sorted(area.iterdir()) if _key(path.name) not in active)
        return [path for path in paths if time.time() - path.stat().st_mtime > seconds]

    def _record(self, series: Path) -> Path:
        return self.seen / f"{_key(series.name)}.json"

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
        for area in (*self._areas, self.seen, self.scratch):
            durable.make_folder(area)
        for name in set(_names(self.queue)) & set(_names(self.outbox)):  # it has its result
            self.remove(self.queue / name)
        self._room.count()


def interruptions(series: Path) -> int:
    """How often the process died while denoising it. The mark's length needs no room on disk."""
    mark = series / _BEGUN
    return mark.stat().st_size if mark.exists() else 0


def _names(area: Path) -> list[str]:
    with os.scandir(area) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir())


def _new_name(key: str) -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{key}"


def _key(name: str) -> str:
    return name.removesuffix(".json").rpartition("-")[2]
