"""Do a command's work on each scan of a tree that still needs it."""

import errno
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.errors import InputError, Unavailable, first_line
from ..core.locks import real_path
from ..core.progress import Progress, silent
from ..core.results import cell, plain
from ..core.staging import check_apart, claim, replacing
from ..core.suffixes import check_folder_name
from ..scans.discover import in_hu
from . import bids
from .fingerprints import Fingerprint, files_under, fingerprint
from .job import Job, LeftOut, Source
from .manifest import MANIFEST_FILE, Cohort, CohortScan, Manifest, Record, open_manifest
from .placing import claim_places
from .plan import Item
from .walk import cohort_inputs, plan_cohort

log = logging.getLogger(__name__)

Work = Callable[[Job], Sequence[Mapping[str, Any]]]
"""Writes a job's drafts, and returns its noise figures. Each one's `summary` is logged."""

_ROWS_LOGGED = 3
_STOPS_EVERY_SCAN = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPIPE)


def run_cohort(
    source: Path,
    out: Path,
    work: Work,
    *,
    modality: str,
    label: str,
    settings: Mapping[str, Any],
    overwrite: bool = False,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Cohort:
    """Give each scan under `source` a result at the same place under `out`.

    `label` is what a result is called, such as "denoised". Results that were made with other
    `settings` are replaced only with `overwrite`.
    """
    _check_paths(source, out)
    plan = plan_cohort(source, modality, label)
    root = source if source.is_dir() else source.parent
    recorded = plain({"result": label, **settings, "release": __version__})
    scans, skipped = [], list(plan.skipped)
    with open_manifest(out) as manifest:
        run = _Run(root, out, work, modality, label, recorded, overwrite, assume_hu, manifest)
        run.check_settings()
        manifest.begin(plan)
        for place, error in plan.unreadable.items():
            scans.append(_outcome(run.fail(str(place), error), is_new=True))
        for count, item in enumerate(plan.items):
            record, is_new = run.settle(item, _share_of(progress, count, len(plan.items)))
            skipped += record.skipped
            if record.status == "skipped":
                skipped.append((record.source, record.error or ""))
            else:
                scans.append(_outcome(record, is_new))
        if any(bids.name_of(root / scan.source) for scan in scans if scan.result):
            _describe_dataset(out, label)
    if not scans:
        reasons = "; ".join(list(dict.fromkeys(reason for _, reason in skipped))[:3])
        raise InputError(f"{source} holds no {modality} scan ({reasons or 'no files'}).")
    return Cohort(scans, skipped, recorded, manifest.path)


@dataclass(frozen=True)
class _Run:
    root: Path
    out: Path
    work: Work
    modality: str
    label: str
    settings: dict[str, Any]
    overwrite: bool
    assume_hu: bool
    manifest: Manifest

    def check_settings(self) -> None:
        """One tree holds results of one kind, so a difference is refused before any work."""
        for record in () if self.overwrite else self.manifest.records.values():
            earlier = record.settings
            if earlier != self.settings and files_under(self.out, record.written.files):
                changed = [key for key in self.settings if earlier.get(key) != self.settings[key]]
                was = cell({key: earlier.get(key) for key in changed})
                raise InputError(
                    f"{self.out} holds results that were made with other settings ({was}). "
                    "Pass `overwrite=True` to replace them, or write elsewhere."
                )

    def settle(self, item: Item, progress: Progress) -> tuple[Record, bool]:
        """A scan's record, and whether this run had to make it."""
        name = str(item[0].source)
        progress(name, 0)
        try:
            return self._settle(item, progress)
        except Exception as error:  # no fault in one scan may cost the rest of a night's run
            if isinstance(error, Unavailable) or getattr(error, "errno", 0) in _STOPS_EVERY_SCAN:
                raise
            return self.fail(name, error), True

    def fail(self, name: str, error: Exception) -> Record:
        message = str(error)
        if not isinstance(error, InputError):
            message = f"{self.root / name} could not be processed ({first_line(error)})."
        earlier = self.manifest.records.get(name)
        earlier = earlier or Record(source=name, status="failed", settings=self.settings)
        return self._add(earlier, status="failed", error=message, result=None, noise=[], skipped=[])

    def _add(self, record: Record, **changes: Any) -> Record:
        record = record.model_copy(update=changes)
        self.manifest.add(record)
        return record

    def _settle(self, item: Item, progress: Progress) -> tuple[Record, bool]:
        name = str(item[0].source)
        earlier = self.manifest.records.get(name) or Record(source=name, status="unfinished")
        sources = [Source.of(member, self.root, self.modality) for member in item]
        read = fingerprint({str(s.member.source): s.everything_read for s in sources}, earlier.read)
        written = fingerprint(files_under(self.out, earlier.written.files), earlier.written)
        is_same = read.files == earlier.read.files and earlier.settings == self.settings
        if is_same and earlier.status == "skipped":
            return self._add(earlier, read=read), False
        if is_same and earlier.status == "done" and written.files == earlier.written.files:
            return self._add(earlier, read=read, written=written), False

        record = Record(
            source=name,
            partner=str(item[1].source) if item[1:] else None,
            status="unfinished",
            settings=self.settings,
            tree=os.path.relpath(real_path(self.root), real_path(self.out)),
            read=read,
            written=earlier.written,
        )
        # A scan's own earlier result needs no `overwrite`. Another tree may use the same name.
        is_same_scan = record.tree == earlier.tree or read.files == earlier.read.files
        is_update = is_same_scan and bool(written.files) and written.is_left_of(earlier.written)
        try:
            return self._make(sources, record, self.overwrite or is_update, progress), True
        except LeftOut as reason:
            return self._add(record, status="skipped", error=str(reason)), True

    def _make(
        self, sources: list[Source], record: Record, overwrite: bool, progress: Progress
    ) -> Record:
        found = [source.open(self.root, self.modality) for source in sources]
        if self.modality == "CT":
            found = [in_hu(part, self.assume_hu) for part in found]
        for home in {self.out / source.member.home for source in sources}:
            if not real_path(home).is_relative_to(real_path(self.out)):  # a link leads out of OUT
                check_apart(home, cohort_inputs(self.root, self.out))
        with claim(inputs=[], overwrite=overwrite) as outputs:
            placings = claim_places(sources, outputs, self.out, record.written.files)
            job = Job(record.source, {}, {}, {}, progress)
            for placing, part in zip(placings, found, strict=True):
                job.outputs[placing.draft], job.sources[placing.draft] = part, placing.source.path
                if placing.source.member.part:
                    job.parts[part.series[0]] = placing.source.member.part
            rows = list(self.work(job))
            names = [str(name) for placing in placings for name in placing.finish(self.label)]
            # Noted first: after a kill from here on, the next run knows these names as its own.
            coming = Fingerprint(files=record.written.files | dict.fromkeys(names, ""))
            self._add(record, written=coming)
        log.info("%s: %s", record.source, _summary(rows))
        return self._add(
            record,
            status="done",
            result=str(sources[0].member.result),
            noise=plain(rows),
            skipped=job.found.skipped,
            written=fingerprint(files_under(self.out, names)),
        )


def _check_paths(source: Path, out: Path) -> None:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    check_folder_name(out, "A cohort")
    check_apart(out, cohort_inputs(source, out))
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} exists and is not a folder.")


def _share_of(progress: Progress, count: int, total: int) -> Progress:
    """One scan's progress as that of the cohort. It never goes back, whatever its tasks."""
    furthest = 0.0

    def report(task: str, done: float) -> None:
        nonlocal furthest
        furthest = max(furthest, done)
        progress(f"Cohort of {total:,}", (count + furthest) / total)

    return report


def _summary(rows: Sequence[Mapping[str, Any]]) -> str:
    shown = [getattr(row, "summary", None) or cell(row) for row in rows[:_ROWS_LOGGED]]
    rest = [f"{len(rows) - len(shown)} more"] if rows[_ROWS_LOGGED:] else []
    return "; ".join(shown + rest) or "done"


def _outcome(record: Record, is_new: bool) -> CohortScan:
    scan = CohortScan(record.source, record.result, "done", record.noise, record.error)
    if record.status == "failed":
        log.warning("Failed %s: %s", record.source, record.error)
        return replace(scan, status="failed")
    return scan if is_new else replace(scan, status="unchanged")


def _describe_dataset(out: Path, label: str) -> None:
    """Users add to these files, so they are written only once."""
    texts = {bids.DESCRIPTION_FILE: bids.description(label), ".bidsignore": f"{MANIFEST_FILE}\n"}
    for name, text in texts.items():
        if not os.path.lexists(out / name):
            with replacing(out / name) as draft:
                draft.write_text(text)
