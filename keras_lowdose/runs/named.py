"""A cohort of one, whose result the user named: all that is under IN goes to OUT."""

import logging
from collections.abc import Iterable
from pathlib import Path

from ..core.earlier import not_ours
from ..core.errors import InputError
from ..core.locks import real_path
from ..core.marks import is_marked
from ..core.staging import Outputs
from ..scans.discover import Found, as_volumes, find_series, in_hu, only_series
from ..scans.formats.dicom.series import DicomSeries
from ..scans.formats.names import (
    ISMRMRD_SUFFIXES,
    can_hold_a_map,
    companions,
    is_array_name,
    is_volume_name,
    with_word,
)
from ..scans.io import claim_scans
from ..scans.labels import PARTS
from ..scans.series import Series
from .beside import Content, files_beside
from .report import CohortScan, Report
from .task import Job, Request, Task
from .writing import Drafts, check_writable, write_drafts

log = logging.getLogger(__name__)


class NamedRun:
    """Making one finds the scan and claims its outputs, so all that can be refused is by then."""

    def __init__(self, task: Task, request: Request, outputs: Outputs) -> None:
        self._task, self._request, self._outputs = task, request, outputs
        self._out, self._drafts = Path(request.out), Drafts()
        self._homes: dict[Path, Path] = {}
        found = self._find(Path(request.source), request.variable)
        phases = self._find(Path(request.phase)) if request.phase else Found([], [])
        self._skipped = [*found.skipped, *phases.skipped]
        job = Job(
            [*self._without(found, phases), *phases.series],
            phases=phases.series,
            parts_apart=self._out.suffix.lower() not in (".dcm", *ISMRMRD_SUFFIXES),
            wants_preview=request.preview is not None,
            wants_noise_map=request.noise_map is not None,
            progress=request.progress,
        )
        self._work = task.work(job)
        several = [series for parts in self._work.to_write.values() for series in parts]
        self._claim_scans(several)
        if request.noise_map:
            self._claim_noise_maps(Path(request.noise_map), several)
        if is_volume_name(self._out.name):
            self._remove_earlier_parts()

    def carry_out(self, picture: Path | None) -> Report:
        skipped = [*self._skipped, *write_drafts(self._work, self._drafts, picture)]
        rows = list(self._work.rows())
        scan = CohortScan(str(self._request.source), str(self._out), "done", rows)
        written = [home for draft, home in self._homes.items() if draft.exists()]
        return self._task.report([scan], list(dict.fromkeys(skipped)), self._task.settings, written)

    def _find(self, root: Path, variable: str | None = None) -> Found:
        modality, progress = self._task.modality, self._request.progress
        found = find_series(root, modality, variable=variable, progress=progress)
        if modality == "CT":
            found = in_hu(found, self._request.assume_hu)
        return as_volumes(found) if is_volume_name(self._out.name) else found  # DICOM takes strays

    def _without(self, found: Found, phases: Found) -> list[Series]:
        """The phase may lie inside IN."""
        given = set(map(_identity, phases.series))
        others = [series for series in found.series if _identity(series) not in given]
        if not others:
            phase, source = self._request.phase, self._request.source
            raise InputError(f"{phase} holds all of {source}. Give only the phase as `phase=`.")
        return others

    def _claim_scans(self, several: list[Series]) -> None:
        """A volume file holds the leading part, and has each other part beside it as NAME_part."""
        work, out = self._work, self._out
        check_writable(work, out, several, self._task.modality)
        if not is_volume_name(out.name):
            self._drafts.scans[self._claim(out, several)] = several
            return
        why = f"{out.name} holds one. Name one of them, or make the output a folder"
        if self._task.modality == "MR":
            why += ". If they are repeats, pass `average=True`"
        for place, (part, own) in enumerate(work.by_part.items()):
            only_series(own, why)
            home = with_word(out, part) if place else out
            beside = self._files_beside(own[0], home)
            draft = self._claim(home, own, beside)
            self._drafts.scans[draft], self._drafts.beside[draft] = own, beside
            if place:
                self._drafts.parts[draft] = part

    def _files_beside(self, series: Series, home: Path) -> dict[str, Content]:
        """They list the volumes that went in, and so do not describe an average."""
        if self._task.modality != "MR" or self._work.is_average:
            return {}
        report = self._request.json_path
        return files_beside(series, home, [Path(report)] if report else [])

    def _claim_noise_maps(self, path: Path, several: list[Series]) -> None:
        """Where there are several scans, each map has its series' place and number in its name."""
        if not can_hold_a_map(path.name):
            raise InputError(f"{path} must end in .nii.gz, .nii, .nrrd or .mha.")
        for series in self._work.with_noise_map:
            number = series.number if isinstance(series, DicomSeries) else 0
            own = with_word(path, f"{several.index(series) + 1:03d}_series{number}")
            home = path if len(self._work.with_noise_map) == 1 else own
            self._drafts.noise_maps[self._claim(home, [series])] = series

    def _claim(self, home: Path, several: list[Series], beside: Iterable[str] = ()) -> Path:
        """A file whose name we chose is replaced only if it bears our mark.

        An array has no header for one, so it counts as ours only where OUT is replaced too.
        """
        draft = claim_scans(self._outputs, several, home, beside)
        is_named = any(path and home == Path(path) for path in (self._out, self._request.noise_map))
        goes_with_out = is_array_name(home.name) and self._out.exists()
        if home.exists() and not (is_named or goes_with_out or _is_marked(home)):
            raise not_ours(home)
        self._homes[draft] = home
        return draft

    def _remove_earlier_parts(self) -> None:
        """An earlier scan's phase would pass for that of the new magnitude."""
        for part in PARTS[1:]:
            path = with_word(self._out, part)
            if path in self._homes.values() or not path.is_file():
                continue
            if _is_marked(path, part):
                self._outputs.remove(path, beside=[file.name for file in companions(path)])
            elif self._out.exists() and path != Path(self._request.phase or ""):
                log.warning("%s stays as it is, and is no part of the new %s.", path, self._out)


def _is_marked(volume: Path, label: str = "") -> bool:
    return any(is_marked(file, label) for file in (volume, *companions(volume)))


def _identity(series: Series) -> object:
    """The same for a series however it was reached."""
    return series.key if isinstance(series, DicomSeries) else real_path(Path(series.name))
