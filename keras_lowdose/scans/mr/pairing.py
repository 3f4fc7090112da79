"""The one pairer: which stacks are the magnitude, phase, real and imaginary part of one volume."""

from itertools import groupby

from ..formats.dicom.series import DicomSeries
from ..labels import Label
from ..series import Series
from .stacks import Stack

Joined = dict[str, Stack]
"""The stacks of one volume by part. The first leads: the magnitude, or else the real part."""

_LEADING_FIRST = ("magnitude", "real", "imaginary", "phase")
_SHARED_BY_PARTS = (
    *("echo_ms", "inversion_ms", "trigger_ms", "flip_deg", "repetition_ms"),
    *("b_value", "direction", "spin_label", "temporal_position"),
)


def join_parts(stacks: list[Stack]) -> tuple[list[Joined], list[Stack]]:
    """The volumes, and the phase stacks that belong to none, which cannot be denoised."""
    volumes: list[Joined] = []
    alone = []
    for part in _LEADING_FIRST:
        earlier = list(volumes)
        of_part = [stack for stack in stacks if stack.label.part == part]
        for series, own in groupby(of_part, lambda stack: stack.series):
            nearest_first = sorted(earlier, key=lambda volume: _distance(series, volume, part))
            for stack in own:
                partner = next((volume for volume in nearest_first if _fits(stack, volume)), None)
                if partner:
                    partner[part] = stack
                elif part == "phase":
                    alone.append(stack)
                else:
                    volumes.append({part: stack})
    return volumes, alone


def lead_of(volume: Joined) -> Stack:
    return next(iter(volume.values()))


def _distance(series: Series, volume: Joined, part: str) -> tuple[bool, int, int, bool]:
    """Parts share a series or a folder, or scanners number them right after their magnitude."""
    latest = list(volume.values())[-1].series
    lacks_real = part == "imaginary" and "real" not in volume
    mine, theirs = ({*one.relative.parents} for one in (series, latest))
    levels_apart = len(mine ^ theirs)
    gap = 0
    if isinstance(series, DicomSeries) and isinstance(latest, DicomSeries):
        gap = series.number - latest.number
    return lacks_real, levels_apart, abs(gap), gap <= 0  # on a tie, a phase follows its magnitude


def _fits(stack: Stack, volume: Joined) -> bool:
    lead, part = lead_of(volume), stack.label.part
    has_magnitude = "magnitude" in volume or {"real", "imaginary"} <= volume.keys()
    return (
        part not in volume
        and (has_magnitude or part != "phase")
        and stack.family in (None, lead.family)
        and (stack.family is None or not lead.label.map_of)
        and _agree(stack.label, lead.label)
        and stack.lies_with(lead)
    )


def _agree(first: Label, second: Label) -> bool:
    """In every setting that both state."""
    pairs = ((getattr(first, name), getattr(second, name)) for name in _SHARED_BY_PARTS)
    return all(mine == theirs for mine, theirs in pairs if mine and theirs)
