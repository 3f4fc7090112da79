"""Whether volumes show the same thing but for their noise, as repeats do and echoes do not."""

import numpy as np
from scipy import ndimage

from ..core.types import Array, Volume

_MOST_BRIGHTNESS, _MOST_CONTRAST = 0.05, 0.08
"""Shares of the signal. Repeats of a pulsing spinal cord reach 0.02 and 0.05."""
_MOST_SHIFT_PX = 0.9
_LEAST_COHERENCE = 0.85
_MOST_ZERO_FILLING = 5.0
_STANDARD_ERRORS = 4.0
"""Noise alone must not refuse a scan, however small it is."""


def why_not_repeats(volumes: Array, valid: Array, sigma: Array) -> str | None:
    """How a volume differs from the first by more than noise, if one does.

    All are [volume, slice, row, column]. `volumes` are 0 off `valid`, and free of phase drift.
    """
    first, *others = np.flatnonzero(valid.any(axis=(1, 2, 3)))
    for other in others:
        pair = [first, other]
        both = valid[first] & valid[other]
        if difference := _difference(volumes[pair] * both, both, sigma[pair]):
            return f"volume {other + 1} {difference} volume {first + 1}"
    return None


def in_tissue(level: Volume) -> Volume:
    """Where a smoothed magnitude is at least a third as bright as the bulk of its signal."""
    return level >= np.average(level, weights=level) / 3


def _difference(pair: Array, valid: Volume, sigma: Array) -> str | None:
    if not valid.any():
        return "shares no voxel with"
    width_px = max(2, max(valid.shape[1:]) / 64)  # zero filling widens noise and matrix alike
    first, other = np.abs(pair).astype(np.float64)
    change = other - first
    level = ndimage.gaussian_filter((first + other) / 2, width_px, axes=(1, 2))
    tissue = valid & in_tissue(level)
    if not change[tissue].any():
        return None
    smooth_change = ndimage.gaussian_filter(change, width_px, axes=(1, 2))[tissue]
    powers = np.array([np.mean(volume[tissue] ** 2) for volume in (first, other)])
    variances = np.mean(sigma[:, tissue].astype(np.float64) ** 2, axis=1)

    # The noise's power at low frequencies, and so in a mean over many pixels.
    noise = min(change[tissue].var(), 2 * variances.sum()) * _grain_px(change, tissue)
    mean_error = _STANDARD_ERRORS * np.sqrt(noise / tissue.sum())

    # A noisier magnitude is brighter by its floor alone, so either reading may clear the pair.
    extra_floor = np.minimum(2 * (variances - variances.min()), 0.9 * powers)
    ratios = [np.sqrt(power[1] / power[0]) - 1 for power in (powers, powers - extra_floor)]
    most = max(_MOST_BRIGHTNESS, mean_error / np.sqrt(powers.mean()))
    if min(ratios) > most or max(ratios) < -most:
        return f"is {abs(ratios[0]):.0%} {'brighter' if ratios[0] > 0 else 'darker'} than"

    slopes = np.column_stack([slope[tissue] for slope in np.gradient(level, axis=(1, 2))])
    shift_px = np.linalg.lstsq(slopes, smooth_change)[0]
    if np.linalg.norm(shift_px) > _MOST_SHIFT_PX and np.std(slopes @ shift_px) > mean_error:
        return "has moved by a pixel or more from"

    smoothed_px = 4 * np.pi * width_px**2
    margin = 1 + _STANDARD_ERRORS * np.sqrt(2 * smoothed_px / tissue.sum())
    by_floor = np.var(extra_floor.max() / (2 * level[tissue]))
    beyond_noise = smooth_change.var() - margin * noise / smoothed_px - by_floor
    contrast = np.sqrt(max(beyond_noise, 0) / powers.mean())
    if contrast > _MOST_CONTRAST:
        return f"differs in contrast by {contrast:.0%} from"

    clear = tissue & (level > 4 * sigma.max(axis=0))
    in_phase = np.vdot(pair[0][clear], pair[1][clear]).real
    if in_phase < _LEAST_COHERENCE * np.sum(first[clear] * other[clear]):
        return "differs in phase, by more than a smooth drift, from"
    return None


def _grain_px(noise: Volume, where: Volume) -> float:
    """About how many pixels share one sample of noise, erring high."""
    grain = 1.5  # taking the magnitude piles noise up at low frequencies
    for axis in (1, 2):
        step = (noise - np.roll(noise, 1, axis))[where].std()
        # Noise that fills 1/n of the band changes by 1.8/n of its spread from pixel to pixel.
        grain *= min(1.8 * noise[where].std() / step, _MOST_ZERO_FILLING) if step else 1
    return grain
