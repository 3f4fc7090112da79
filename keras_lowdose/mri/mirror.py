"""One MR scan of a cohort."""

import logging
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..runs import Job, LeftOut
from ..scans.formats.names import is_volume_name, volume_stem
from .npy import denoise_npy, is_npy
from .outcome import VolumeNoise
from .outputs import Drafts, write_plan
from .plan import OnlyPhaseError, plan_series
from .run import Run

log = logging.getLogger(__name__)


def noise_map_word(noise_map: Path | None) -> str | None:
    """In a cohort each scan has a map of its own, so the user gives only a word for its name."""
    word = noise_map and volume_stem(str(noise_map))
    if word and not (word.isascii() and word.isalnum() and word != "denoised"):
        raise InputError(
            "In a cohort each noise map goes beside its result, so give only a word for their "
            'names, as in `noise_map="sigma"`.'
        )
    return word or None


def denoise_job(
    job: Job, run: Run, picture: Path | None, map_word: str | None
) -> list[VolumeNoise]:
    run = replace(run, progress=job.progress, noise=[])
    first = next(iter(job.outputs))
    if is_npy(first):
        noise_map = first.with_stem(f"{first.stem}_{map_word}") if map_word else None
        denoise_npy([job.sources[first]], first, run, picture, noise_map)
        return run.noise
    try:
        plan = plan_series(
            job.found.series, average=run.settings.average, apart=first.suffix != ".dcm"
        )
    except OnlyPhaseError as error:
        raise LeftOut("phase without its magnitude") from error
    if plan.is_average and not is_volume_name(first.name):
        raise InputError(
            f"{job.name} is DICOM, and an average has no source image to derive DICOM from. "
            "Average it by itself, into a .nii.gz."
        )
    scans = {
        draft: [part for series in found.series for part in plan.to_write[series]]
        for draft, found in job.outputs.items()
    }
    if not all(scans.values()):
        name, reason = plan.skipped[0]
        raise InputError(f"{name} is {reason}. Move it away from {job.name}.")
    maps = {}
    if map_word and is_volume_name(first.name):
        maps[job.beside(map_word)] = plan.leads[0]
    elif map_word:
        log.info("%s is DICOM, so it gets no noise map in a cohort.", job.name)
    unusable = write_plan(plan, Drafts(scans, maps), run, picture)
    job.outputs[first].skipped.extend([*plan.skipped, *unusable])
    return run.noise
