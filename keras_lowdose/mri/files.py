"""Denoise MRI from files to files of the same form."""

from dataclasses import asdict, replace
from pathlib import Path

from ..core.errors import InputError
from ..core.locks import real_path
from ..core.progress import Progress, silent
from ..core.staging import STAMP, Outputs, claim
from ..core.types import StrPath
from ..scans.cohort import Cohort, Job, cohort_inputs, is_cohort, run_cohort
from ..scans.discover import Found, find_series
from ..scans.io import fit_to_output
from ..scans.series import Series
from .denoise import DEFAULT_METHOD, Settings
from .mirror import denoise_job, noise_map_word
from .npy import denoise_npy, is_npy, npy_files
from .outcome import Outcome, VolumeNoise
from .outputs import claim_plan, write_plan
from .plan import plan_series
from .run import Run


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
    source, out = Path(source), Path(out)
    phase, noise_map = (None if path is None else Path(path) for path in (phase, noise_map))
    as_cohort = is_cohort(source, out, mirror, "MR")
    if as_cohort and phase:
        raise InputError(
            "In a cohort each phase lies beside its magnitude, as NAME_phase or with BIDS' "
            "part-phase. Leave out `phase=`."
        )
    inputs = cohort_inputs(source, out) if as_cohort else [source, *([phase] if phase else [])]
    reports = _Reports(preview, json_path)
    result: Outcome | Cohort
    with claim(inputs=inputs, overwrite=overwrite) as outputs:
        if as_cohort:
            reports.claim(outputs)
            result = _denoise_cohort(source, out, noise_map, run, reports.picture, overwrite)
        elif is_npy(source) or is_npy(out):
            result = _denoise_arrays(source, out, phase, noise_map, run, outputs, reports)
        else:
            result = _denoise_scans(source, out, phase, noise_map, run, outputs, reports)
        if reports.figures:
            reports.figures.write_text(result.to_json(generator=STAMP))
    return result


class _Reports:
    """The preview and the JSON file, which are claimed after `out` as they may lie inside it."""

    def __init__(self, preview: StrPath | None, json_path: StrPath | None) -> None:
        self._preview, self._json_path = preview, json_path

    def claim(self, outputs: Outputs) -> None:
        self.picture = outputs.report(self._preview, ".png")
        self.figures = outputs.report(self._json_path, ".json")


def _denoise_scans(
    source: Path,
    out: Path,
    phase: Path | None,
    noise_map: Path | None,
    run: Run,
    outputs: Outputs,
    reports: _Reports,
) -> Outcome:
    found = fit_to_output(find_series(source, "MR", progress=run.progress), out)
    phases = fit_to_output(find_series(phase, "MR"), out) if phase else Found([], [])
    given = set(map(_identity, phases.series))
    others = [series for series in found.series if _identity(series) not in given]
    if not others:
        raise InputError(f"{phase} holds all of {source}. Give only the phase as `phase=`.")
    plan = plan_series(
        [*others, *phases.series],
        average=run.settings.average,
        phases=phases.series,
        apart=out.suffix.lower() != ".dcm",
    )
    drafts, written = claim_plan(outputs, plan, out, noise_map)
    reports.claim(outputs)
    write_plan(plan, drafts, run, reports.picture)
    skipped = list(dict.fromkeys([*found.skipped, *phases.skipped, *plan.skipped]))
    return Outcome(written, run.noise, skipped, asdict(run.settings), run.device)


def _identity(series: Series) -> object:
    """The same for a series however it was reached, as when the phase lies inside `source`."""
    return getattr(series, "key", None) or real_path(Path(series.name))


def _denoise_arrays(
    source: Path,
    out: Path,
    phase: Path | None,
    noise_map: Path | None,
    run: Run,
    outputs: Outputs,
    reports: _Reports,
) -> Outcome:
    files = npy_files(source, run.settings.average)
    written = [out, *([noise_map] if noise_map else [])]
    if phase:
        raise InputError("A .npy array holds its phase itself, as complex numbers.")
    for path in written:
        if not is_npy(path):
            raise InputError(f"A .npy array has no geometry, so end {path} in .npy too.")
    draft, map_draft = outputs.file(out), outputs.file(noise_map) if noise_map else None
    reports.claim(outputs)
    denoise_npy(files, draft, run, reports.picture, map_draft)
    return Outcome(written, run.noise, [], asdict(run.settings), run.device)


def _denoise_cohort(
    source: Path, out: Path, noise_map: Path | None, run: Run, picture: Path | None, overwrite: bool
) -> Cohort:
    map_word, device = noise_map_word(noise_map), ""

    def work(job: Job) -> list[VolumeNoise]:
        nonlocal device
        own = replace(run, progress=job.progress, noise=[])
        denoise_job(job, own, picture, map_word)
        device = own.device
        return own.noise

    cohort = run_cohort(
        source,
        out,
        work,
        modality="MR",
        label="denoised",
        settings=asdict(run.settings) | {"noise_map": map_word},
        overwrite=overwrite,
        progress=run.progress,
    )
    return replace(cohort, device=device)
