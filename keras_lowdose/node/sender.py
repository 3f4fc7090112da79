"""Outbox -> PACS, with retries, so that no series holds up another."""

import json
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom.filereader import read_file_meta_info

from ..core.errors import first_line
from . import limits
from .log import Notices, report, without_quotes
from .pacs import Interrupted, Pacs, Refused, Unreachable
from .retries import BackOff
from .spool import ABOUT, DENOISED, Spool


class Sender:
    def __init__(self, spool: Spool, pacs: Pacs) -> None:
        self._spool, self._pacs, self._notices = spool, pacs, Notices()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)
        self._pause_of_all = BackOff()
        self._pauses: dict[Path, BackOff] = defaultdict(BackOff)
        self._refusals: Counter[Path] = Counter()

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._stop.set()
            while self._thread.is_alive():
                self._pacs.hang_up()
                self._thread.join(limits.LOOK_SECONDS)

    def check_alive(self) -> None:
        """A node that can no longer deliver must end, so that it is started again."""
        if not self._thread.is_alive():
            raise RuntimeError("The thread that sends to the PACS has ended.")

    def _run(self) -> None:
        while not self._stop.wait(limits.LOOK_SECONDS):
            try:
                for series in self._spool.ready() if self._pause_of_all.is_due else []:
                    if self._pauses[series].is_due and not self._stop.is_set():
                        self._try(series)
            except Unreachable as error:
                self._wait(self._pause_of_all, f"Cannot send to {self._pacs.address}: {error}")
            except OSError as error:
                self._wait(self._pause_of_all, f"Cannot use the outbox: {error.strerror}")

    def _try(self, series: Path) -> None:
        label = f"Series {series.name}"
        try:
            about = json.loads((series / ABOUT).read_bytes())
            label = about["label"]
            self._deliver(series)
            self._spool.remove(series)
            report(f"{label}: {about['summary']}, sent to {self._pacs.address.ae_title}.")
            self._forget(series)
        except Unreachable:
            raise
        except Interrupted as error:
            self._wait(self._pauses[series], f"Cannot send to {self._pacs.address}: {error}")
        except Refused as error:
            self._count(series, label, f"{self._pacs.address} refuses the result: {error}.")
        except Exception as error:  # the files have been changed, or the PACS takes only some
            self._count(series, label, f"The result cannot be sent ({first_line(error)}).")
        self._pause_of_all = BackOff()

    def _deliver(self, series: Path) -> None:
        """Each file goes as soon as the PACS has it, so a retry sends only the rest."""
        if files := sorted((series / DENOISED).rglob("*.dcm")):
            classes = {read_file_meta_info(path).MediaStorageSOPClassUID for path in files}
            with self._pacs.storing(classes) as store:
                for path in files:
                    store(path)
                    path.unlink()

    def _wait(self, pause: BackOff, trouble: str) -> None:
        pause.fail()
        if not self._stop.is_set():
            self._notices.once(f"{trouble}. Results stay in the spool and are tried again.")

    def _count(self, series: Path, label: str, cause: str) -> None:
        self._refusals[series] += 1
        self._pauses[series].fail()
        if self._refusals[series] >= limits.MAX_REFUSALS:
            place = self._spool.set_aside(series, cause)
            report(f"{label}: set aside in {place}. {without_quotes(cause)}", logging.ERROR)
            self._forget(series)

    def _forget(self, series: Path) -> None:
        del self._pauses[series], self._refusals[series]
