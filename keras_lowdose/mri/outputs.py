"""Where the parts of MR scans and their noise maps go."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from ..core.staging import Outputs
from ..scans.discover import Found, only_series
from ..scans.formats.dicom.series import DicomSeries
from ..scans.formats.names import is_volume_name, volume_stem
from ..scans.io import claim_scans, places_in, write_series
from ..scans.series import Derivation, Series
from .denoised_series import CannotDenoiseError, DenoisedSeries
from .plan import Plan
from .run import Run

_NOISE_MAP = Derivation("noise sigma", "The noise of one real channel, found by keras-lowdose.")


@dataclass(frozen=True)
class Drafts:
    scans: dict[Path, list[Series]]
    noise_maps: dict[Path, Series]


def claim_plan(
    outputs: Outputs, plan: Plan, out: Path, noise_map: Path | None
) -> tuple[Drafts, list[Path]]:
    """The drafts, and the paths that they will have."""
    scans, maps = _scan_paths(plan, out), _noise_map_paths(plan, noise_map)
    drafts = Drafts(
        {claim_scans(outputs, Found(own, []), path): own for path, own in scans.items()},
        {claim_scans(outputs, Found([one], []), path): one for path, one in maps.items()},
    )
    return drafts, [*scans, *maps]


def write_plan(plan: Plan, drafts: Drafts, run: Run, picture: Path | None) -> list[tuple[str, str]]:
    """Returns the series that could not be denoised, which do not stop the rest of a folder."""
    new = DenoisedSeries(plan.groups, run, picture=picture, keep_sigma=bool(drafts.noise_maps))
    derivation = run.derivation(plan.is_average)
    faults: dict[Series, InputError] = {}
    for draft, several in drafts.scans.items():
        for series, path in places_in(draft, several):
            try:
                write_series(new.slices(series), series, path, derivation)
            except CannotDenoiseError as fault:
                faults[series] = fault
        if all(series in faults for series in several):
            raise faults[several[0]]
    for draft, lead in drafts.noise_maps.items():
        if lead not in faults:
            write_series(new.sigma(lead), lead, draft, _NOISE_MAP, as_float=True)
    return [(one.name, str(fault).removeprefix(f"{one.name} ")) for one, fault in faults.items()]


def _scan_paths(plan: Plan, out: Path) -> dict[Path, list[Series]]:
    """A volume file holds the leading part, and has each other part beside it as NAME_part."""
    if not is_volume_name(out.name):
        if not all(isinstance(series, DicomSeries) for series in plan.series):
            raise InputError(f"MR is not made into DICOM, so end {out} in .nii.gz, .nrrd or .mha.")
        if plan.is_average:
            raise InputError(
                f"An average has no source image to derive DICOM from, so end {out} in .nii.gz."
            )
        return {out: plan.series}
    parts: dict[str, dict[Series, None]] = {}
    for part, stack in (pair for g in plan.groups for one in g.volumes for pair in one.items()):
        if stack.series in plan.series:
            parts.setdefault(part, {})[stack.series] = None
    why = (
        f"{out.name} holds one. Name one of them, make the output a folder or, if they are "
        "repeats, pass `average=True`"
    )
    root = plan.series[0].root
    return {
        _with_word(out, part) if place else out: [only_series(Found(list(own), []), root, why)]
        for place, (part, own) in enumerate(parts.items())
    }


def _noise_map_paths(plan: Plan, noise_map: Path | None) -> dict[Path, Series]:
    """Where there are several scans, each map has its series' place and number in its name."""
    if noise_map is None:
        return {}
    if not is_volume_name(noise_map.name):
        raise InputError(f"{noise_map} must end in .nii.gz, .nii, .nrrd or .mha.")
    if len(plan.leads) == 1:
        return {noise_map: plan.leads[0]}
    return {
        _with_word(noise_map, f"{place:03d}_series{getattr(series, 'number', 0)}"): series
        for place, series in enumerate(plan.series, start=1)
        if series in plan.leads
    }


def _with_word(path: Path, word: str) -> Path:
    stem = volume_stem(path.name)
    return path.with_name(f"{stem}_{word}{path.name.removeprefix(stem)}")
