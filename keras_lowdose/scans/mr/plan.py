"""From the series that were found to the groups to denoise and the series to write."""

from collections.abc import Collection
from dataclasses import dataclass

from ...core.errors import InputError, NothingToDoError
from ..formats.dicom.series import DicomSeries
from ..series import Series
from .groups import Group, group_volumes
from .pairing import join_parts
from .stacks import Stack, stacks_of

_NO_PARTNER = "no magnitude has its size, positions and echo time"


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    to_write: dict[Series, list[Series]]
    """For each series that was found, what is written of it: its parts, or nothing."""
    skipped: list[tuple[str, str]]
    is_average: bool
    """Whether averaging was asked for, and there is more than one volume."""

    @property
    def by_part(self) -> dict[str, list[Series]]:
        """The series that are written of each part, the leading part first."""
        written = {series for parts in self.to_write.values() for series in parts}
        found: dict[str, dict[Series, None]] = {}
        part_of: dict[Series, str] = {}
        for volume in (volume for group in self.groups for volume in group.volumes):
            for part, stack in volume.items():
                # A series that keeps its parts together is written once.
                if stack.series in written and part_of.setdefault(stack.series, part) == part:
                    found.setdefault(part, {})[stack.series] = None
        return {part: list(several) for part, several in found.items()}

    @property
    def leads(self) -> list[Series]:
        """The written series that stand for a scan, and so have a noise map."""
        leading = {lead.series for group in self.groups for lead in group.leads}
        return [one for parts in self.to_write.values() for one in parts if one in leading]


def group_series(
    found: list[Series],
    *,
    average: bool,
    phases: Collection[Series] = (),
    apart: bool = True,
    most_voxels: float = 0,
) -> Grouping:
    """`phases` are those of `found` that were given as the phase, and must have a partner.

    With `apart`, each part of a series that holds several becomes a series of its own.
    The series of one acquisition are joined up to `most_voxels`.
    """
    parts = {series: [*map(series.only, series.parts)] if apart else [series] for series in found}

    def stacks() -> list[Stack]:
        given = [part for series in phases for part in parts[series]]
        return stacks_of([part for own in parts.values() for part in own], given)

    volumes, alone = join_parts(stacks())
    _check_partners(alone, has_volumes=bool(volumes))
    if phases and (lacking := next((one for one in volumes if "phase" not in one), None)):
        _check_phase_count(next(iter(lacking.values())), phases)
    skipped = {stack.series.name: f"phase, and {_NO_PARTNER}" for stack in alone}
    if alone:
        parts = {series: _without(alone, own) for series, own in parts.items()}
        volumes, _ = join_parts(stacks())
    groups = group_volumes(volumes, average, most_voxels)
    if average:  # the mean takes the place of the first repeat
        firsts = [stack.series for stack in groups[0].volumes[0].values()]
        parts = {series: [one for one in own if one in firsts] for series, own in parts.items()}
    return Grouping(groups, parts, list(skipped.items()), average and len(volumes) > 1)


def _check_partners(alone: list[Stack], has_volumes: bool) -> None:
    """A phase may be left out of a study, but not if it was asked for or is part of a file."""
    for stack in alone:
        name = stack.series.name
        if not has_volumes:
            raise NothingToDoError(
                f"{name} is a phase, which is denoised only with its magnitude. Give the "
                "magnitude as `source=`, and this as `phase=`.",
                "phase without its magnitude",
            )
        in_part = sum(other.series is stack.series for other in alone) < stack.series.volumes
        if stack.family is None or (in_part and not isinstance(stack.series, DicomSeries)):
            raise InputError(
                f"{name} has a phase volume, number {stack.number + 1}, for which {_NO_PARTNER}. "
                "Give the magnitude and phase of one scan."
            )


def _check_phase_count(lacking: Stack, phases: Collection[Series]) -> None:
    """DICOM says which echo a phase is of, as in a field map. A volume file does not."""
    if not all(isinstance(series, DicomSeries) for series in phases):
        raise InputError(
            f"{next(iter(phases)).root} has no phase for volume {lacking.number + 1} of "
            f"{lacking.series.name}. Give one for each volume."
        )


def _without(alone: list[Stack], several: list[Series]) -> list[Series]:
    kept = []
    for series in several:
        dropped = {stack.number for stack in alone if stack.series is series}
        rest = [number for number in range(len(series.stacks)) if number not in dropped]
        if rest:
            kept.append(series.select(rest) if isinstance(series, DicomSeries) else series)
    return kept
