"""A tree of scans: each one that still needs it gets a result at the same place under OUT."""

import errno
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from .. import __version__
from ..core.errors import InputError, NothingToDoError, Unavailable, first_line
from ..core.locks import real_path
from ..core.progress import Progress
from ..core.results import cell, plain
from ..core.staging import check_apart, claim
from ..core.suffixes import check_folder_name
from ..scans import bids, masks
from ..scans.discover import in_hu
from ..scans.formats.names import ISMRMRD_SUFFIXES, volume_stem
from ..scans.series import Series
from .derivative import complete_dataset
from .fingerprints import Fingerprint, dates_of, files_at, files_under, fingerprint
from .manifest import Manifest, differences, open_manifest
from .members import Item, Member, name_of
from .placing import Placing, claim_places
from .records import Record
from .report import Cohort, CohortScan, is_flagged, worst_check
from .shards import Shard
from .sidecars import sidecar_contents
from .sources import Source, some_reasons
from .task import Job, Request, Task, Work
from .walk import cohort_inputs, take_inventory
from .writing import Drafts, check_writable, write_drafts

log = logging.getLogger(__name__)

_ROWS_LOGGED = 3
_STOPS_EVERY_SCAN = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPIPE)


class CohortRun:
    _manifest: Manifest
    _picture: Path | None

    def __init__(self, task: Task, request: Request) -> None:
        self._task, self._request = task, request
        self._source, self._out = Path(request.source), Path(request.out)
        self._root = self._source if self._source.is_dir() else self._source.parent
        self._shard, self._map_word = Shard.parse(request.shard), _map_word(request)
        _check_request(request)
        settings = {"result": task.label, **task.settings, "release": __version__}
        self._settings = plain(settings | ({"noise_map": self._map_word} if self._map_word else {}))

    def carry_out(self, picture: Path | None) -> Cohort:
        task, shard, overwrite = self._task, self._shard, self._request.overwrite
        inventory = take_inventory(self._source, task.modality, task.label)
        scans, skipped = [], list(inventory.skipped)
        with open_manifest(self._out, inventory, self._settings, shard, overwrite) as manifest:
            self._manifest, self._picture = manifest, picture
            for name, error in inventory.unreadable.items() if shard.number == 1 else ():
                scans.append(_reported(self._fail(name, error), is_new=True))
            items = [item for item in inventory.items if shard.takes(self._earlier(item).turn or 0)]
            for count, item in enumerate(items):
                progress = _share_of(self._request.progress, count, len(items))
                record, is_new = self._settle(item, progress)
                skipped += record.skipped
                if record.status == "skipped":
                    skipped.append((record.source, record.error or ""))
                else:
                    scans.append(_reported(record, is_new))
            if any(bids.name_of(self._root / scan.source) for scan in scans if scan.result):
                complete_dataset(self._out, self._root, task.label, self._map_word)
        others_have_scans = len(items) < len(inventory.items)
        if not (scans or others_have_scans):
            reasons = some_reasons(skipped) or "no files"
            raise InputError(f"{self._source} holds no {task.modality} scan ({reasons}).")
        return Cohort(scans, skipped, self._settings, manifest=manifest.path)

    def _earlier(self, item: Item) -> Record:
        return self._manifest.records.get(name_of(item)) or Record(source=name_of(item))

    def _settle(self, item: Item, progress: Progress) -> tuple[Record, bool]:
        """A scan's record, and whether this run had to make it."""
        progress(name_of(item), 0)
        try:
            return self._update(item, progress)
        except Exception as error:  # no fault in one scan may cost the rest of a night's run
            if isinstance(error, Unavailable) or getattr(error, "errno", 0) in _STOPS_EVERY_SCAN:
                raise
            return self._fail(name_of(item), error), True

    def _fail(self, name: str, error: Exception) -> Record:
        message = str(error)
        if not isinstance(error, InputError):
            message = f"{self._root / name} could not be processed ({first_line(error)})."
        earlier = self._manifest.records.get(name) or Record(source=name, settings=self._settings)
        failed = earlier.changed(status="failed", error=message, result=None, noise=[], skipped=[])
        return self._manifest.add(failed)

    def _update(self, item: Item, progress: Progress) -> tuple[Record, bool]:
        earlier = self._earlier(item)
        sources = [Source.of(member, self._root) for member in item]
        files = {str(source.member.source): source.everything_read for source in sources}
        read = fingerprint(files, earlier.read)
        written = fingerprint(files_under(self._out, earlier.written.files), earlier.written)
        has_same_content = read.files == earlier.read.files
        if has_same_content and not differences(earlier.settings, self._settings):
            if earlier.status == "skipped":
                return self._manifest.add(earlier.changed(read=read)), False
            if earlier.status == "done" and written.files == earlier.written.files:
                return self._manifest.add(earlier.changed(read=read, written=written)), False

        record = Record(
            source=earlier.source,
            partner=str(item[1].source) if len(item) > 1 else None,
            settings=self._settings,
            tree=_way(self._out, self._root),
            turn=earlier.turn,
            read=read,
            written=earlier.written,
        )
        is_same_scan = record.tree == earlier.tree or has_same_content  # not only the same name
        try:
            done = self._make(sources, record, written if is_same_scan else None, progress)
        except NothingToDoError as nothing:
            done = record.changed(status="skipped", error=nothing.reason)
        return self._manifest.add(done), True

    def _make(
        self, sources: list[Source], record: Record, there: Fingerprint | None, progress: Progress
    ) -> Record:
        """`there` is what now lies under the names of this scan's earlier result."""
        work, to_write, skipped = self._plan(sources, progress)
        sources = [source for source in sources if source.member in to_write]
        for home in {self._out / source.member.home for source in sources}:
            if not real_path(home).is_relative_to(real_path(self._out)):  # a link leads out of OUT
                check_apart(home, cohort_inputs(self._root, self._out))
        sidecars, in_place = self._sidecars(sources)
        earlier = record.written.without(in_place)
        # A scan's own earlier result needs no `overwrite`, if it is unchanged.
        is_update = bool(there and there.files and there.without(in_place).is_left_of(earlier))
        with claim(inputs=[], overwrite=self._request.overwrite or is_update) as outputs:
            placings = claim_places(sources, sidecars, outputs, self._out, earlier.files)
            drafts = Drafts()
            for placing in placings:
                self._add_drafts(drafts, placing, work, to_write[placing.source.member])
            skipped += write_drafts(work, drafts, self._picture)
            files = dict(files_under(self._out, in_place))
            for placing in placings:
                files |= {name: files_at(draft) for name, draft in placing.finish().items()}
            coming = fingerprint(files)
            # Noted first: after a kill from here on, the next run knows these files as its own.
            self._manifest.add(record.changed(coming=coming.files))
        rows = work.rows()
        if is_flagged(rows):
            self._picture = None  # the first flagged scan keeps the preview
        log.info("%s: %s", record.source, _summary(rows))
        coming.dates = dates_of(files_under(self._out, coming.files))
        result = str(sources[0].member.result)
        return record.changed(
            status="done", result=result, noise=plain(rows), skipped=skipped, written=coming
        )

    def _sidecars(self, sources: list[Source]) -> tuple[dict[PurePosixPath, bytes], list[str]]:
        """Those to write, and those that are right already: scans may share one, as echoes do."""
        contents: dict[PurePosixPath, bytes] = {}
        for source in sources:
            contents |= sidecar_contents(source, self._task.label)
        in_place = [
            place
            for place, content in contents.items()
            if (self._out / place).is_file() and (self._out / place).read_bytes() == content
        ]
        to_write = {place: content for place, content in contents.items() if place not in in_place}
        return to_write, list(map(str, in_place))

    def _plan(
        self, sources: list[Source], progress: Progress
    ) -> tuple[Work, dict[Member, list[Series]], list[tuple[str, str]]]:
        """The work, the series to write for each member that has any, and what is left out."""
        found = [source.open(self._task.modality, self._request.variable) for source in sources]
        if len(found) == 1 and masks.is_label_image(found[0].series[0]):
            raise NothingToDoError(masks.REASON)
        if self._task.modality == "CT":
            found = [in_hu(own, self._request.assume_hu) for own in found]
        job = Job(
            [series for own in found for series in own.series],
            name=str(sources[0].member.source),
            parts_apart=not any(_keeps_parts_together(source.member) for source in sources),
            wants_preview=self._picture is not None,
            wants_noise_map=self._map_word is not None,
            progress=progress,
        )
        work, to_write = self._task.work(job), {}
        for source, own in zip(sources, found, strict=True):
            if several := [part for series in own.series for part in work.to_write[series]]:
                to_write[source.member] = several
        return work, to_write, [entry for own in found for entry in own.skipped]

    def _add_drafts(
        self, drafts: Drafts, placing: Placing, work: Work, several: list[Series]
    ) -> None:
        check_writable(work, placing.draft, several, self._task.modality)
        drafts.scans[placing.draft] = several
        if self._map_word and several[0] in work.with_noise_map:
            if placing.source.member.kind == "volume":
                drafts.noise_maps[placing.beside(self._map_word)] = several[0]
            else:
                log.info("%s is DICOM, so it gets no noise map in a cohort.", work.job.name)


def _check_request(request: Request) -> None:
    source, out = Path(request.source), Path(request.out)
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if request.phase:
        raise InputError(
            "In a cohort each phase lies beside its magnitude, as NAME_phase or with BIDS' "
            "part-phase. Leave out `phase=`."
        )
    check_folder_name(out, "A cohort")
    check_apart(out, cohort_inputs(source, out))
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} exists and is not a folder.")


def _map_word(request: Request) -> str | None:
    """Each scan has a noise map of its own, so the user gives only a word for its name."""
    word = volume_stem(str(request.noise_map or ""))
    if word and not (word.isascii() and word.isalnum() and word != "denoised"):
        raise InputError(
            "In a cohort each noise map goes beside its result, so give only a word for their "
            'names, as in `noise_map="sigma"`.'
        )
    return word or None


def _way(out: Path, root: Path) -> str:
    try:
        return os.path.relpath(real_path(root), real_path(out))
    except ValueError:  # Windows has no way from one drive to another
        return str(real_path(root))


def _keeps_parts_together(member: Member) -> bool:
    return member.kind == "dicom file" or member.result.suffix.lower() in ISMRMRD_SUFFIXES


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
    if len(rows) > _ROWS_LOGGED:
        shown.append(f"{len(rows) - _ROWS_LOGGED} more")
    if check := worst_check(rows):
        shown.append(f"check: {check['text']}")
    return "; ".join(shown) or "done"


def _reported(record: Record, is_new: bool) -> CohortScan:
    if record.status == "failed":
        log.warning("Failed %s: %s", record.source, record.error)
        return CohortScan(record.source, None, "failed", [], record.error)
    return CohortScan(record.source, record.result, "done" if is_new else "unchanged", record.noise)
