"""Queue -> outbox: one series at a time, through the calls that `denoise` makes."""

import errno
import json
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pydicom
from pydicom.dataset import Dataset

from ..core.errors import InputError, first_line
from ..core.types import Image
from ..inference.denoiser import Denoiser
from ..inference.series import SeriesRun
from ..scans.discover import find_ct
from ..scans.formats.dicom.header import text_values
from ..scans.io import write_series
from ..scans.series import Series
from . import limits
from .log import Notices, report, without_quotes
from .retries import BackOff
from .selection import Selection
from .sorting import label_of
from .spool import ABOUT, CAUSE, DENOISED, RECEIVED, Spool, interruptions

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Stopped(BaseException):
    """Leaves the series in the queue. No `except Exception` on the way takes it for a fault."""


class Worker:
    def __init__(
        self,
        spool: Spool,
        denoiser: Denoiser,
        selection: Selection,
        assume_hu: bool,
        stop: threading.Event,
    ) -> None:
        self._assume_hu = assume_hu
        self._spool, self._denoiser, self._selection, self._stop = spool, denoiser, selection, stop
        self._pauses: dict[Path, BackOff] = defaultdict(BackOff)
        self._notices = Notices()

    def step(self, quiet_seconds: float) -> bool:
        """See to the next complete series. False where there was nothing to do."""
        series = None
        try:
            # Compressed images grow as results, which must not pile up past the limit.
            if self._spool.ready() and self._spool.is_over_limit():
                return False
            self._spool.close_quiet(quiet_seconds)
            series = next((one for one in self._spool.queued() if self._pauses[one].is_due), None)
            if series:
                self._see_to(series)
                del self._pauses[series]
        except OSError as error:
            if series:
                self._pauses[series].fail()
            self._notices.once(f"Cannot use the spool: {error.strerror}. Its series wait there.")
            return False
        except _Stopped:
            return False
        return series is not None

    def _see_to(self, series: Path) -> None:
        if (series / DENOISED).is_dir():  # refused by the PACS, and queued again by hand
            (series / CAUSE).unlink(missing_ok=True)
            return self._spool.publish(series, series)
        if not any(path.is_file() for path in series.rglob("*")):  # its first image was refused
            return self._spool.remove(series)
        label = f"Series {series.name}"
        try:
            if (deaths := interruptions(series)) >= limits.MAX_INTERRUPTIONS:
                raise InputError(f"The node died {deaths} times at this series. Check its memory.")
            with self._spool.working_on(series):
                if not (files := sorted((series / RECEIVED).glob("*.dcm"))):
                    raise InputError(f"Its {RECEIVED}/ is missing. Queue the folder above it.")
                header = pydicom.dcmread(files[0], stop_before_pixels=True)
                label = label_of(header, header.file_meta.get("SendingApplicationEntityTitle", "?"))
                if not self._denoise(series, header, label):
                    self._spool.remove(series)
                    report(f"{label}: {len(files):,} object(s) skipped: left out by the filter.")
        except Exception as error:
            if no_room := _lack_of_room(error):
                raise no_room from None
            is_ours = isinstance(error, InputError)
            cause = str(error) if is_ours else f"{type(error).__name__} ({first_line(error)})."
            cause = cause.replace(f"{series}/", "")
            place = self._spool.set_aside(series, cause)
            report(f"{label}: set aside in {place}. {without_quotes(cause)}", logging.ERROR)
        return None

    def _denoise(self, series: Path, header: Dataset, label: str) -> bool:
        """Put the result into the outbox, unless the filter leaves the series out."""
        description = "\\".join(text_values(header.get("SeriesDescription")))
        if not self._selection.takes_description(description):
            return False
        scans = find_ct(series / RECEIVED, assume_hu=self._assume_hu).series
        thicknesses_mm = (plane.thickness_mm for scan in scans for plane in scan.planes)
        was_taken = self._spool.recall(series) is not None
        if not (was_taken or self._selection.takes_thickness(thicknesses_mm)):
            return False
        with self._spool.draft() as result:
            (result / DENOISED).mkdir(parents=True)
            summaries = [
                self._write(scan, self._run_of(scan, series), result / DENOISED / f"{count:03d}")
                for count, scan in enumerate(scans, start=1)
            ]
            about = {"label": label, "summary": "; ".join(summaries)}
            (result / ABOUT).write_text(json.dumps(about))
            self._spool.publish(result, series)
        return True

    def _run_of(self, scan: Series, series: Path) -> SeriesRun:
        """Late slices get the blend of the first, and with it the same Series Instance UID."""
        denoiser = self._denoiser
        aim = f"model {denoiser.digest}, {denoiser.stages} stage(s), {denoiser.noise_hu or 0:g} HU"
        blends = (self._spool.recall(series) or {}).get("blends", {})
        run = SeriesRun(scan, denoiser, blend=blends.get(aim), measure=bool(denoiser.noise_hu))
        if denoiser.noise_hu:
            blends[aim] = run.blend
        if blends or self._selection.limits_thickness:
            self._spool.remember(series, {"blends": blends})
        return run

    def _write(self, scan: Series, run: SeriesRun, folder: Path) -> str:
        derivation = replace(run.derivation, uid_seed=run.derivation.text)
        write_series(self._until_stopped(run.slices()), scan, folder, derivation)
        written = pydicom.dcmread(min(folder.glob("*.dcm")), stop_before_pixels=True)
        summary = f"{len(scan):,} slice(s) denoised at blend {run.blend:g}"
        note = run.outcome().note
        return f"{summary}{f' ({note})' if note else ''} into series {written.SeriesInstanceUID}"

    def _until_stopped(self, slices: Iterable[Image]) -> Iterator[Image]:
        for values in slices:
            if self._stop.is_set():
                raise _Stopped
            yield values


def _lack_of_room(error: BaseException | None) -> OSError | None:
    """A full disk is no fault of the series. pydicom wraps that error in one without a number."""
    while error and not (isinstance(error, OSError) and error.errno in _NO_ROOM):
        error = error.__cause__
    return error if isinstance(error, OSError) else None
