"""Denoise CT: files to files."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..core.progress import Progress, silent, tracked
from ..core.results import Result
from ..core.staging import STAMP, claim
from ..core.types import Image, StrPath
from ..models.folder import CARD_FILE
from ..runs import Cohort, Job, cohort_inputs, is_cohort, run_cohort
from ..scans.discover import Found, find_ct
from ..scans.io import claim_scans, fit_to_output, write_all
from ..scans.preview import ct_preview
from ..scans.series import Series
from .denoiser import Denoiser, Model
from .series import SeriesRun


@dataclass(frozen=True)
class DenoisedSeries(Result):
    """The noise is that of flat soft tissue, and None where a series has none."""

    name: str
    slices: int
    blend: float
    noise_before_hu: float | None
    noise_after_hu: float | None
    note: str
    """Why `noise_hu` was not reached, if it was not."""

    @property
    def summary(self) -> str:
        noise = "no flat soft tissue to measure noise in"
        if self.noise_before_hu is not None:
            noise = f"noise {self.noise_before_hu:.1f} HU before, {self.noise_after_hu:.1f} after"
        return f"{noise}, blend {self.blend:g}" + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class Denoised(Result):
    series: list[DenoisedSeries]
    skipped: list[tuple[str, str]]
    settings: dict[str, Any]
    device: str


def denoise_files(
    source: StrPath,
    out: StrPath,
    model: Model = None,
    *,
    blend: float | None = None,
    noise_hu: float | None = None,
    stages: int | None = None,
    mirror: bool = False,
    preview: StrPath | None = None,
    json_path: StrPath | None = None,
    overwrite: bool = False,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Denoised | Cohort:
    """`lowdose denoise`: every CT series under `source` goes to `out`, a few slices at a time.

    With `mirror`, or for a folder that holds no DICOM, each scan keeps its path and its format.
    """
    source, out = Path(source), Path(out)
    denoiser = Denoiser(model, blend, stages, noise_hu=noise_hu)
    settings, as_cohort = _settings_of(denoiser), is_cohort(source, out, mirror, "CT")
    inputs = [*(cohort_inputs(source, out) if as_cohort else [source]), *_files_of(denoiser)]
    result: Denoised | Cohort
    with claim(inputs=inputs, overwrite=overwrite) as outputs:
        if not as_cohort:
            found = fit_to_output(find_ct(source, assume_hu=assume_hu, progress=progress), out)
            draft = claim_scans(outputs, found, out)
        picture, figures = outputs.report(preview, ".png"), outputs.report(json_path, ".json")

        def work(job: Job) -> list[DenoisedSeries]:
            ((draft, found),) = job.outputs.items()
            return _write(found, draft, denoiser, picture, job.progress)

        if as_cohort:
            cohort = run_cohort(
                source,
                out,
                work,
                modality="CT",
                label="denoised",
                settings=settings,
                overwrite=overwrite,
                assume_hu=assume_hu,
                progress=progress,
            )
            result = replace(cohort, device=denoiser.device)
        else:
            rows = _write(found, draft, denoiser, picture, progress)
            result = Denoised(rows, found.skipped, settings, denoiser.device)
        if figures:
            figures.write_text(result.to_json(generator=STAMP))
    return result


def _write(
    found: Found, draft: Path, denoiser: Denoiser, picture: Path | None, progress: Progress
) -> list[DenoisedSeries]:
    """Also saves the longest series' middle slice at `picture`, unless one is there already."""
    longest = max(found.series, key=len)

    @cache
    def run_of(series: Series) -> SeriesRun:
        run = SeriesRun(series, denoiser)
        if picture and series is longest and not picture.exists():
            index = len(series) // series.volumes // 2
            middle, spacing_mm = series.read(index), series.planes[index].spacing_mm
            ct_preview(middle.values, run.denoiser(middle), spacing_mm).save(picture, "PNG")
        return run

    def new_values(series: Series) -> Iterator[Image]:
        task = f"Denoising {found.series.index(series) + 1} of {len(found.series)}"
        return tracked(run_of(series).slices(), len(series), task, progress)

    write_all(found, draft, new_values, lambda series: run_of(series).derivation)
    return [DenoisedSeries(one.name, len(one), **run_of(one).outcome()) for one in found.series]


def _settings_of(denoiser: Denoiser) -> dict[str, Any]:
    """All that decides a result, beside the scan."""
    return {
        "model": denoiser.digest,
        "stages": denoiser.stages,
        "blend": None if denoiser.noise_hu else denoiser.blend,
        "noise_hu": denoiser.noise_hu,
    }


def _files_of(denoiser: Denoiser) -> list[Path]:
    """A model folder is an input too, with the card and the plot that lie in it."""
    path = denoiser.path
    if not path.is_file():  # a Keras model in memory
        return []
    return [path.parent if path.with_name(CARD_FILE).exists() else path]
