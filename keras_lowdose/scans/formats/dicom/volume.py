"""Which stacks of a series form one regular array, and the slice to blame where none do."""

import numpy as np

from ....core.errors import InputError
from ....core.types import Array
from ...geometry import TOLERANCE_MM, even_step_mm
from .frames import Frame
from .placing import Basis
from .series import DicomSeries
from .stacks import Stack, by_grid, levels_of


def without_strays(series: DicomSeries) -> tuple[DicomSeries, list[tuple[str, str]]]:
    """The series less the few slices that belong to none of its volumes, and those with why."""
    stacks = series.frame_stacks
    longest = max(stacks, key=len)
    stray_size = min(max(2, len(longest) // 10), (len(longest) - 1) // 2)
    kept = [stack for stack in stacks if len(stack) > stray_size]
    if 3 * sum(map(len, kept)) < 2 * len(series):
        return series, []  # so many are no strays
    labels = [stack[0].label for stack in kept]
    skipped = []
    for stack in (stack for stack in stacks if len(stack) <= stray_size):
        if labels.count(stack[0].label) > 1 and _twin(stack[0], longest):
            return series, []  # nothing says which of the frames there is the extra one
        skipped += [(frame.name, _why_stray(frame, longest)) for frame in stack]
    return (series.of_stacks(kept) if skipped else series), list(dict.fromkeys(skipped))


def check_one_grid(series: DicomSeries) -> None:
    """Refuse stacks that do not all lie at the same positions, or that could be mirrored."""
    stacks = series.frame_stacks
    if any(frame.basis is Basis.EITHER_WAY for frame in series.frames):
        raise InputError(
            f"{series.name} {Basis.EITHER_WAY.value}. Start from files that keep their private "
            "tags, or write it as DICOM (OUT a folder)."
        )
    if series.volumes == len(stacks):
        return
    grids = by_grid(stacks, lambda stack: stack[0])
    if len(grids) > 1:
        kinds = [f"{len(grid[0])} like {grid[0][0].name}" for grid in grids[:3]]
        raise InputError(
            f"{series.name} has slices of {len(grids)} orientations or sizes ({'; '.join(kinds)}), "
            "so it is not one volume. Write it as DICOM (OUT a folder)."
        )
    raise InputError(
        f"{series.name} is not one volume: {_mismatch(stacks)}. Copy the series again, or write "
        "it as DICOM (OUT a folder)."
    )


def unevenness(stack: Stack) -> str:
    """Why no single step leads from each slice of a stack to the next."""
    if not stack[0].is_sized:
        return f"states no pixel spacing, or no distance between slices, in {stack[0].name}"
    steps_mm, usual_mm = _steps_mm(stack)
    worst = int(np.linalg.norm(steps_mm - usual_mm, axis=1).argmax())
    found, usual = np.linalg.norm([steps_mm[worst], usual_mm], axis=1)
    return "is unevenly spaced: " + (
        _gap(stack)
        or f"{stack[worst].name} and {stack[worst + 1].name} lie {found:.4g} mm apart, and "
        f"others {usual:.4g} mm"
    )


def oddities(series: DicomSeries) -> list[str]:
    """The stray, doubled and missing slices of a series, which DICOM output leaves as they are."""
    regular, strays = without_strays(series)
    notes = [f"{name} is written with the rest ({why})." for name, why in strays[:3]]
    gap = next(filter(None, map(_gap, regular.frame_stacks)), None)
    return notes + ([f"{series.name}: {gap}."] if gap else [])


def assumptions(series: DicomSeries) -> list[str]:
    """What a volume made from the series rests on, beyond what its headers state."""
    bases = dict.fromkeys(frame.basis for frame in series.frames)
    notes = [f"{series.name} {basis.value}." for basis in bases if basis is not Basis.POSITION]
    if not all(frame.is_oriented for frame in series.frames):
        notes.append(f"{series.name} has no orientation, so neither has the result.")
    return notes


def _steps_mm(stack: Stack) -> tuple[Array, Array]:
    """The shift from each slice to the next, and the one of median length."""
    steps_mm = np.diff([frame.plane.origin_mm for frame in stack], axis=0)
    by_length = np.argsort(np.linalg.norm(steps_mm, axis=1))
    return steps_mm, steps_mm[by_length[(len(steps_mm) - 1) // 2]]


def _gap(stack: Stack) -> str | None:
    """Where a stack would be evenly spaced but for some missing slices, says where they are."""
    if len(stack) < 3 or even_step_mm([frame.plane for frame in stack]) is not None:
        return None
    steps_mm, usual_mm = _steps_mm(stack)
    counts = np.rint(steps_mm @ usual_mm / (usual_mm @ usual_mm)).astype(int)
    is_on_grid = np.abs(steps_mm - np.outer(counts, usual_mm)).max() <= TOLERANCE_MM
    if not is_on_grid or counts.max() < 2:
        return None
    first = int(np.argmax(counts > 1))
    return (
        f"{np.sum(counts - 1)} slice(s) seem to be missing, the first between "
        f"{stack[first].name} and {stack[first + 1].name}"
    )


def _twin(frame: Frame, stack: Stack) -> Frame | None:
    return next((other for other in stack if other.plane.coincides_with(frame.plane)), None)


def _why_stray(frame: Frame, volume: Stack) -> str:
    if twin := _twin(frame, volume):
        return f"extra slice at the position of {twin.name}"
    return "stray slice, whose orientation, size or position is unlike the others'"


def _mismatch(stacks: list[Stack]) -> str:
    levels = levels_of([frame for stack in stacks for frame in stack])
    longest = max(stacks, key=len)
    for stack in stacks:
        own = {levels[frame] for frame in stack}
        which = stack[0].label.apart_from(other[0].label for other in stacks)
        lacking = [frame for frame in longest if levels[frame] not in own]
        if lacking and len(stack) < len(lacking) and not which:
            rivals = [frame.name for frame, level in levels.items() if level == levels[stack[0]]]
            return f"one of {', '.join(rivals[:6])} is an extra slice at that position"
        if lacking:
            return (
                f"{f'the volume with {which}' if which else 'one of its volumes'} is missing "
                f"{len(lacking)} slice(s), the first at the position of {lacking[0].name}"
            )
    moved = next(
        (frame, other)
        for stack in stacks
        for frame, other in zip(stack, stacks[0], strict=True)
        if not frame.plane.coincides_with(other.plane)
    )
    return f"{moved[0].name} is shifted against {moved[1].name}"
