"""Denoise MRI from files to files of the same form."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from ..core.errors import InputError
from ..core.locks import real_path
from ..core.progress import Progress, silent
from ..core.staging import STAMP, Outputs, claim
from ..core.types import StrPath
from ..runs import Cohort, cohort_inputs, is_cohort, run_cohort
from ..scans.discover import Found, find_series
from ..scans.formats.dicom.series import DicomSeries
from ..scans.io import fit_to_output
from ..scans.series import Series
from .denoise import DEFAULT_METHOD, Settings
from .mirror import denoise_job, noise_map_word
from .npy import denoise_npy, is_npy, npy_files
from .outcome import Outcome
from .outputs import claim_plan, write_plan
from .plan import plan_series
from .run import Run

_Work = Callable[[Path | None], Outcome | Cohort]
"""What is left to do once the outputs are claimed. It takes the preview's draft."""


@dataclass(frozen=True)
class _Paths:
    source: Path
    out: Path
    phase: Path | None
    noise_map: Path | None


def denoise_mri_files(
    source: StrPath,
    out: StrPath,
    *,
    phase: StrPath | None = None,
    sigma: float | None = None,
    method: str = DEFAULT_METHOD,
    average: bool = False,
    blend: float = 1.0,
    keep_floor: bool = False,
    seed: int = 0,
    mirror: bool = False,
    noise_map: StrPath | None = None,
    preview: StrPath | None = None,
    json_path: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Outcome | Cohort:
    """`lowdose denoise-mri`. Beside a volume file `out` go its other parts, as in NAME_phase.

    With `mirror`, or for a folder that holds no DICOM, each scan keeps its path and its format.
    """
    settings = Settings(method, sigma, average, seed, blend, remove_floor=not keep_floor)
    run = Run(settings, progress, judge=True, judge_average=json_path is not None)
    phase, noise_map = (None if path is None else Path(path) for path in (phase, noise_map))
    paths = _Paths(Path(source), Path(out), phase, noise_map)
    as_cohort = is_cohort(paths.source, paths.out, mirror, "MR")
    inputs = cohort_inputs(paths.source, paths.out) if as_cohort else [paths.source]
    with claim(inputs=[*inputs, *([phase] if phase else [])], overwrite=overwrite) as outputs:
        if as_cohort:
            work = _prepare_cohort(paths, run, overwrite)
        elif is_npy(paths.source) or is_npy(paths.out):
            work = _prepare_arrays(paths, run, outputs)
        else:
            work = _prepare_scans(paths, run, outputs)
        picture, figures = outputs.report(preview, ".png"), outputs.report(json_path, ".json")
        result = work(picture)
        if figures:
            figures.write_text(result.to_json(generator=STAMP))
    return result


def _prepare_scans(paths: _Paths, run: Run, outputs: Outputs) -> _Work:
    found, phases = find_series(paths.source, "MR", progress=run.progress), Found([], [])
    if paths.phase:
        phases = find_series(paths.phase, "MR")
    found, phases = fit_to_output(found, paths.out), fit_to_output(phases, paths.out)
    given = set(map(_identity, phases.series))
    others = [series for series in found.series if _identity(series) not in given]
    if not others:
        raise InputError(
            f"{paths.phase} holds all of {paths.source}. Give only the phase as `phase=`."
        )
    plan = plan_series(
        [*others, *phases.series],
        average=run.settings.average,
        phases=phases.series,
        apart=paths.out.suffix.lower() != ".dcm",
    )
    drafts, written = claim_plan(outputs, plan, paths.out, paths.noise_map)
    skipped = list(dict.fromkeys([*found.skipped, *phases.skipped, *plan.skipped]))

    def work(picture: Path | None) -> Outcome:
        unusable = write_plan(plan, drafts, run, picture)
        unwritten = {draft.name for draft in drafts.noise_maps if not draft.exists()}
        paths = [path for path in written if path.name not in unwritten]
        return Outcome(paths, run.noise, [*skipped, *unusable], asdict(run.settings), run.device)

    return work


def _identity(series: Series) -> object:
    """The same for a series however it was reached, as when the phase lies inside `source`."""
    return series.key if isinstance(series, DicomSeries) else real_path(Path(series.name))


def _prepare_arrays(paths: _Paths, run: Run, outputs: Outputs) -> _Work:
    files = npy_files(paths.source, run.settings.average)
    if paths.phase:
        raise InputError("A .npy array holds its own phase, if it is complex. Leave out `phase=`.")
    written = [path for path in (paths.out, paths.noise_map) if path]
    for path in written:
        if not is_npy(path):
            raise InputError(f"A .npy array has no geometry, so end {path} in .npy too.")
    draft = outputs.file(paths.out)
    noise_map = outputs.file(paths.noise_map) if paths.noise_map else None

    def work(picture: Path | None) -> Outcome:
        denoise_npy(files, draft, run, picture, noise_map)
        return Outcome(written, run.noise, [], asdict(run.settings), run.device)

    return work


def _prepare_cohort(paths: _Paths, run: Run, overwrite: bool) -> _Work:
    if paths.phase:
        raise InputError(
            "In a cohort each phase lies beside its magnitude, as NAME_phase or with BIDS' "
            "part-phase. Leave out `phase=`."
        )
    map_word = noise_map_word(paths.noise_map)

    def work(picture: Path | None) -> Cohort:
        cohort = run_cohort(
            paths.source,
            paths.out,
            partial(denoise_job, run=run, picture=picture, map_word=map_word),
            modality="MR",
            label="denoised",
            settings=asdict(run.settings) | {"noise_map": map_word},
            overwrite=overwrite,
            progress=run.progress,
        )
        has_run = any(scan.status == "done" for scan in cohort.scans)
        return replace(cohort, device=run.device if has_run else "")

    return work
