"""How the three cuts through a stack lie on the screen. cut.js draws them.

A cut follows the scan's own grid, so it shows real voxels. Where the gantry was tilted, that grid
is sheared, and so is the picture.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from ..core.types import Array
from ..scans.geometry import Plane, Turn, unit

_NAMES = ("Sagittal", "Coronal", "Axial")
"""By the patient axis that a cut's normal is nearest to."""
_UNPLACED_NAMES = ("Slices", "Rows", "Columns")
_LETTERS = ("RL", "AP", "IS")
"""The two ends of x, y and z."""


def describe_grid(planes: Sequence[Plane], is_placed: bool) -> dict[str, Any]:
    first = planes[0]
    origins_mm = np.array([plane.origin_mm for plane in planes]) - first.origin_mm
    along = _stacking_direction(origins_mm, first)
    heights_mm = np.arange(len(planes)) if along is None else origins_mm @ along
    slice_direction = first.normal if along is None else along
    directions = np.array([slice_direction, unit(first.row_step_mm), unit(first.column_step_mm)])

    normals = np.abs(np.linalg.inv(directions).T)
    nearest = max(permutations(range(3)), key=lambda axes: normals[[0, 1, 2], axes].sum())
    cuts = [
        _describe_cut(directions, through, nearest[through], is_placed)
        for through in range(1 if along is None else 3)
    ]
    in_plane_mm = (np.arange(n) * mm for n, mm in zip(first.shape, first.spacing_mm, strict=True))
    return {
        "shape": [len(planes), *first.shape],
        "voxel_mm": [first.thickness_mm, *first.spacing_mm],
        "centres_mm": [centres.round(6).tolist() for centres in (heights_mm, *in_plane_mm)],
        "planes_mm": [
            np.round([plane.origin_mm, plane.row_step_mm, plane.column_step_mm], 6).tolist()
            for plane in planes
        ],
        "cuts": sorted(cuts, key=lambda cut: -cut["patient_axis"]),
    }


def _stacking_direction(origins_mm: Array, first: Plane) -> Array | None:
    """The line along which the slices follow each other, if they do."""
    if len(origins_mm) < 2 or np.diff(origins_mm @ first.normal).min() <= 0:
        return None
    along = unit(origins_mm[-1])
    aside_mm = np.linalg.norm(np.cross(origins_mm, along), axis=1).max()
    return along if aside_mm <= min(first.spacing_mm) else None


def _describe_cut(
    directions: Array, through: int, patient_axis: int, is_placed: bool
) -> dict[str, Any]:
    """`across` and `down` are the screen directions of the columns and rows of the cut's image."""
    slow, fast = np.delete(directions, through, axis=0)
    stored = Plane(np.zeros(3), slow, fast, (1, 1), 1.0)
    upright = Turn.of(stored).apply_to_plane(stored)
    down, right = upright.row_step_mm, upright.column_step_mm
    # Of two axes that are not square, the one nearer to a patient axis stays straight.
    if np.abs(down).max() > np.abs(right).max():
        right = unit(right - (right @ down) * down)
    else:
        down = unit(down - (down @ right) * right)
    edges = (-down, right, down, -right)
    return {
        "name": _NAMES[patient_axis] if is_placed else _UNPLACED_NAMES[through],
        "through": through,
        "patient_axis": patient_axis,
        "across": [float(fast @ right), float(fast @ down)],
        "down": [float(slow @ right), float(slow @ down)],
        "letters": "".join(map(_letter, edges)) if is_placed else "",
    }


def _letter(direction: Array) -> str:
    axis = np.abs(direction).argmax()
    return _LETTERS[axis][int(direction[axis] > 0)]
