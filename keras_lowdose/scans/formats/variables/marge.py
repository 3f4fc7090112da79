"""What MaRGE, the console of MaRCoS and OSI² scanners, means by its variables.

Its images are [slice, phase, readout]. `nPoints` is [readout, phase, slice], `axesOrientation` has
the magnet's axis for each of those, and `fov` is in cm along the magnet's own axes. Which way the
patient lay is not recorded.
"""

import numpy as np

from ....core.types import Array
from ..arrays import Layout
from .store import Store

IMAGE = "image3D"
_ECHOES_APART = "image3D_MSE"
"""[slice, phase, echo, readout]. Beside it, IMAGE is [slice and echo, phase, readout]."""


def is_marge(store: Store) -> bool:
    return not store.variables.keys().isdisjoint({"kSpace3D", "nPoints"})


def layout_of(store: Store, name: str) -> Layout | None:
    """None for a variable whose axes are not known."""
    shape, points = store.variables[name].shape, store.numbers("nPoints")
    if name == _ECHOES_APART and len(shape) == 4:
        return Layout(shape, (2,), 0)
    if len(shape) == 4 and shape[:0:-1] == tuple(points):  # the repeats, before their average
        return Layout(shape, (0,), 0)
    if len(shape) != 3:
        return None
    echoes = store.variables[_ECHOES_APART].shape[2:3] if _ECHOES_APART in store.variables else ()
    if name == IMAGE and echoes and shape[0] % echoes[0] == 0:
        return Layout((shape[0] // echoes[0], *echoes, *shape[1:]), (1,), 0)
    return Layout(shape, (), 0) if name == IMAGE or shape[::-1] == tuple(points) else None


def voxel_mm(store: Store) -> Array | None:
    """[slice, phase, readout]."""
    fov_cm, points, axes = map(store.numbers, ("fov", "nPoints", "axesOrientation"))
    if not (len(fov_cm) == len(points) == 3 and points.all() and sorted(axes) == [0, 1, 2]):
        return None
    return np.flip(10 * fov_cm[axes.astype(int)] / points)
