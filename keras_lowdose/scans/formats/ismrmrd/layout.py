"""Which images of an ISMRMRD group form which volume, and where that lies."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ....core.types import Array
from ...geometry import Plane, even_step_mm, unit

Meta = dict[str, list[str]]
"""An image's MetaAttributes."""

_COUNTERS = (
    *("average", "repetition", "set", "phase", "contrast"),
    *("image_series_index", "image_type"),
)
"""What tells volumes apart. The last change fastest, so the first repeat's parts lead."""
_DIRECTIONS = {
    "ImageRowDir": "read_dir",
    "ImageColumnDir": "phase_dir",
    "ImageSliceDir": "slice_dir",
}
"""An image that was turned or flipped has its axes in its MetaAttributes."""


@dataclass(frozen=True, eq=False)
class Placed:
    """One image. `plane` has its origin at the image's centre, and is None without directions."""

    number: int
    voxel_mm: Array
    plane: Plane | None
    across: Array
    """The direction of its third axis."""


def place(number: int, header: Array, meta: Meta, matrix: tuple[int, ...]) -> Placed:
    """`matrix` is [x, y, z]."""
    voxel_mm = header["field_of_view"].astype(float) / matrix
    x, y, z = (np.array(meta.get(key, header[name]), float) for key, name in _DIRECTIONS.items())
    normal, centre_mm = np.cross(x, y), header["position"].astype(float)
    if not (normal.any() and np.all(voxel_mm > 0) and np.isfinite([centre_mm, normal, z]).all()):
        return Placed(number, voxel_mm, None, z)
    shape = matrix[1], matrix[0]
    plane = Plane(centre_mm, unit(y) * voxel_mm[1], unit(x) * voxel_mm[0], shape, voxel_mm[2])
    return Placed(number, voxel_mm, plane, unit(z if z @ normal else normal))


def into_volumes(headers: Array, images: list[Placed], are_slices: bool) -> list[list[Placed]]:
    groups = defaultdict(list)
    for number in np.argsort(headers["slice"], kind="stable"):
        groups[tuple(headers[number][name] for name in _COUNTERS)].append(images[number])
    ordered = [groups[counters] for counters in sorted(groups)]
    if not are_slices:
        return [[image] for group in ordered for image in group]
    return [volume for group in ordered for volume in _by_position(group)]


def _by_position(images: list[Placed]) -> list[list[Placed]]:
    """Slices are numbered as they were acquired, and not every writer counts its repeats."""
    first, places = images[0].plane, defaultdict(list)
    for image in images:
        height_mm = image.plane.origin_mm @ first.normal if first and image.plane else 0
        places[round(float(height_mm), 2)].append(image)
    if len(places) == 1 or len(set(map(len, places.values()))) > 1:
        return [images]
    return [list(volume) for volume in zip(*(places[mm] for mm in sorted(places)), strict=True)]


def affine_of(volumes: list[list[Placed]], matrix: tuple[int, ...]) -> Array | None:
    """Voxel indices to LPS, if one affine describes all volumes."""
    first = volumes[0][0]
    planes = [image.plane for volume in volumes for image in volume if image.plane]
    count = len(volumes[0])
    if len(planes) < count * len(volumes):
        return None
    if not all(plane.coincides_with(planes[k % count]) for k, plane in enumerate(planes)):
        return None
    step_mm = even_step_mm(planes[:count]) if count > 1 else first.across * first.voxel_mm[2]
    if step_mm is None:
        return None
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([planes[0].column_step_mm, planes[0].row_step_mm, step_mm])
    affine[:3, 3] = planes[0].origin_mm - affine[:3, :3] @ (np.array(matrix) - 1) / 2
    return affine
