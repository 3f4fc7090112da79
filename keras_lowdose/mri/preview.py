"""The middle slice of an MR result: before, after and the removed noise."""

import numpy as np
from PIL import Image

from ..scans.preview import side_by_side
from .denoise import Result
from .phase import smooth_phase


def mri_preview(result: Result, spacing_mm: tuple[float, float]) -> Image.Image:
    """What was removed is the part in phase with the signal, which is where anatomy would show."""
    before, after = (volumes[0, volumes.shape[1] // 2] for volumes in (result.before, result.after))
    removed = before - after
    if np.iscomplexobj(removed):
        removed = (removed * smooth_phase(np.nan_to_num(after[None]))[0].conj()).real
    window = (0.0, float(np.quantile(np.nan_to_num(np.abs(after)), 0.998)))
    reach = 4 * result.noise[0].sigma
    panels = [
        ("Before", np.abs(before), window),
        ("After", np.abs(after), window),
        ("Removed (-4 to 4 sigma)", removed, (-reach, reach)),
    ]
    return side_by_side(panels, spacing_mm)
