"""Denoise MRI from files to files of the same form."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.staging import staged
from ..core.types import Array, StrPath
from ..scans.dicom.series import DicomSeries
from ..scans.discover import Found, find_series, is_nifti_name, only_series
from ..scans.io import check_scan_output, write_all
from ..scans.nifti.series import nifti_stem
from ..scans.preview import check_preview, save_beside
from ..scans.series import Series
from .denoise import DEFAULT_METHOD, NoiseFound, Result, Settings, check_size, denoise_volumes
from .npy import denoise_npy
from .phase_units import PhaseScale, masked_phase
from .preview import mri_preview
from .stacks import Stack, Volume, group_volumes, stacks_of


@dataclass
class Outcome:
    written: list[Path]
    noise: list[NoiseFound] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)


def denoise_mri_files(
    source: StrPath,
    out: StrPath,
    *,
    phase: StrPath | None = None,
    sigma: float | None = None,
    method: str = DEFAULT_METHOD,
    average: bool = False,
    seed: int = 0,
    preview: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Outcome:
    """`lowdose denoise-mri`. With NIfTI output, a phase goes beside `out`, as NAME_phase."""
    settings, source, out = Settings(method, sigma, average, seed), Path(source), Path(out)
    picture = None if preview is None else Path(preview)
    check_preview(picture, [source, *([Path(phase)] if phase else [])], out)
    if ".npy" in (source.suffix.lower(), out.suffix.lower()):
        if phase or source.suffix.lower() != out.suffix.lower():
            raise InputError("A .npy array goes to a .npy array, and holds its phase itself.")
        return Outcome([out], denoise_npy(source, out, settings, picture, overwrite, progress))

    found = find_series(source, "MR", progress=progress)
    stacks = [stack for series in found.series for stack in stacks_of(series)]
    if phase:
        stacks += _phase_stacks(Path(phase), stacks)
    groups = group_volumes(stacks)
    outputs = _plan_outputs(groups, stacks, out, settings, overwrite)

    outcome = Outcome(list(outputs), skipped=found.skipped)
    new: dict[Series, dict[int, Array]] = defaultdict(dict)
    for group in groups:
        result = _denoise_group(group, settings, new, progress)
        outcome.noise += result.noise
    with ExitStack() as whole:
        drafts = {path: whole.enter_context(staged(path)) for path in outputs}
        for path, part in outputs.items():
            write_all(
                part,
                drafts[path],
                lambda s: [v for _, v in sorted(new[s].items())],
                settings.derivation,
            )
        if picture:
            spacing_mm = groups[-1][0][0].series.planes[0].spacing_mm
            save_beside(mri_preview(result, spacing_mm), picture, out, drafts[out])
    return outcome


def _phase_stacks(path: Path, magnitudes: list[Stack]) -> list[Stack]:
    series = only_series(find_series(path, "MR"), path, "--phase takes one")
    if path.resolve().is_relative_to(magnitudes[0].series.root.resolve()):
        raise InputError(f"{path} is part of IN. Name the magnitude alone, or leave out --phase.")
    if not isinstance(series, DicomSeries) and series.volumes != len(magnitudes):
        raise InputError(
            f"{path} has {series.volumes} volume(s); the magnitude, {len(magnitudes)}."
        )
    return stacks_of(series, "phase")


def _plan_outputs(
    groups: list[list[Volume]], stacks: list[Stack], out: Path, settings: Settings, overwrite: bool
) -> dict[Path, Found]:
    """Which series go where; anything that could not be written is refused before the work."""
    series = list(dict.fromkeys(stack.series for stack in stacks))
    outputs = {out: Found(series, [])}
    if is_nifti_name(out.name):
        seconds = {second.series for group in groups for _, second in group if second}
        firsts = {first.series for group in groups for first, _ in group}
        stem = nifti_stem(out.name)
        beside = out.with_name(f"{stem}_phase{out.name.removeprefix(stem)}")
        outputs = {out: Found([one for one in series if one in firsts], [])}
        if seconds - firsts:
            outputs[beside] = Found([one for one in series if one not in firsts], [])
    elif not all(isinstance(one, DicomSeries) for one in series):
        raise InputError(f"The output has the input's form, so {out} must end in .nii or .nii.gz.")
    for path, part in outputs.items():
        check_scan_output(part, path, overwrite, [one.root for one in series])
    for group in groups:
        name = group[0][0].series.name
        check_size((len(group), *group[0][0].shape), name)
        if settings.average and len({first.echo_ms for first, _ in group}) > 1:
            raise InputError(f"{name} holds several echoes, which --average would mix.")
        if settings.average and not all(first.lies_with(group[0][0]) for first, _ in group):
            raise InputError(f"{name} has volumes at different positions, which are not repeats.")
    if settings.average and any(len(group) > 1 for group in groups) and not is_nifti_name(out.name):
        raise InputError(f"An average has no source image to derive from; end {out} in .nii.gz.")
    return outputs


def _denoise_group(
    group: list[Volume], settings: Settings, new: dict[Series, dict[int, Array]], progress: Progress
) -> Result:
    """Denoise volumes of one kind, and put each stack's new slices into `new`."""
    (first, second), name = group[0], group[0][0].series.name
    sides = [[stack for stack in side if stack] for side in zip(*group, strict=True)]
    values = np.stack([stack.load() for stack in sides[0]])
    if second is None:
        result = denoise_volumes(values, settings, name, progress)
        parts = [result.after]
    else:
        others = np.stack([stack.load() for stack in sides[1]])
        if np.iscomplexobj(values) or (first.component == "magnitude" and np.any(values < 0)):
            raise InputError(f"{name} is complex or has negative values, so it is no magnitude.")
        if second.component == "imaginary":
            result = denoise_volumes(values + 1j * others, settings, name, progress)
            parts = [result.after.real, result.after.imag]
        else:
            known = np.where(masked_phase(others), np.nan, others)
            scale = PhaseScale.of(known, values, second.series.name)
            result = denoise_volumes(values * scale.to_unit(others), settings, name, progress)
            kept, count = np.isfinite(result.after) & (result.after != 0), len(result.after)
            parts = [
                np.where(kept, np.abs(result.after), values[:count]),
                np.where(kept, scale.to_stored(result.after), others[:count]),
            ]
    for side, part in zip(sides, parts, strict=False):
        for stack, volume in zip(side, part, strict=False):
            new[stack.series].update(zip(stack.indices, volume, strict=True))
    return result
