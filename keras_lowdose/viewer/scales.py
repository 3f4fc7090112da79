"""The unit, the precision and the first windows of what one volume can show."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.errors import InputError
from ..core.types import Array, Volume
from ..scans.mr.phase_units import PhaseScale, masked_phase
from ..scans.windows import (
    CT_WINDOWS_HU,
    Window,
    ct_window_name,
    full_window,
    inside_ct,
    removed_window,
)

_CT_STEP_HU = 0.1
_DIGITS = 5
TISSUE_SHARE = 0.1
"""Of the brightest MR values: what is darker is taken for background."""
_LEAST_COHERENCE = 0.8
"""Nine random phases hardly ever reach it, and tissue does from an SNR of about 2."""


@dataclass(frozen=True)
class Scale:
    name: str
    unit: str
    step: float
    """A power of ten, to which values are rounded."""
    window: Window
    removed: Window
    turn: float = 0.0
    """For a phase, the span after which it repeats."""


def ct_scale(before_hu: Volume, after_hu: Volume) -> Scale:
    window = CT_WINDOWS_HU[ct_window_name(before_hu)]
    removed = removed_window(before_hu - after_hu, inside_ct(before_hu))
    return Scale("CT", "HU", _CT_STEP_HU, window, removed)


def other_scales(before: Volume, after: Volume, part: str) -> list[Scale]:
    """`part` is what the file says that real values are."""
    magnitude = np.abs(after)
    tissue = magnitude > TISSUE_SHARE * full_window(magnitude)[1]
    if np.iscomplexobj(before):
        whole = _linear_scale("Magnitude", np.abs(before), magnitude, tissue)
        phase = _phase_scale(np.angle(before), np.angle(after), tissue, (-math.pi, math.pi), "rad")
        signed = (-whole.window[1], whole.window[1])
        channels = [replace(whole, name=name, window=signed) for name in ("Real", "Imaginary")]
        return [whole, phase, *channels]
    if part == "phase" and np.isfinite(before).any():
        with suppress(InputError):  # a phase of unknown unit does not wrap, so is like any image
            stored = PhaseScale.of(before, np.ones_like(before), part)
            span = stored.lowest, stored.lowest + stored.turn
            return [_phase_scale(before, after, _coherent(before, stored), span, "")]
    return [_linear_scale(part.capitalize(), before, after, tissue)]


def _linear_scale(name: str, before: Volume, after: Volume, tissue: Array) -> Scale:
    window = full_window(after)
    return Scale(name, "", _step_for(window), window, removed_window(before - after, tissue))


def _phase_scale(before: Volume, after: Volume, tissue: Array, span: Window, unit: str) -> Scale:
    turn = span[1] - span[0]
    removed = (before - after + turn / 2) % turn - turn / 2
    return Scale("Phase", unit, _step_for(span), span, removed_window(removed, tissue), turn)


def _coherent(phase: Volume, stored: PhaseScale) -> Array:
    """Tissue, where no magnitude shows it: neighbours agree there, yet are not a constant mask.

    They also agree somewhat at its rim and in ghosts, so only the steadier half counts.
    """
    unit = np.nan_to_num(stored.to_unit(phase))
    agreement = np.abs(ndimage.uniform_filter(unit, 3, axes=(-2, -1))) * ~masked_phase(phase)
    is_steady = agreement > _LEAST_COHERENCE
    return agreement >= np.median(agreement[is_steady]) if is_steady.any() else is_steady


def _step_for(window: Window) -> float:
    return 10.0 ** (math.floor(math.log10(max(map(abs, window)))) + 1 - _DIGITS)
