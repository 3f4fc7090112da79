"""What several volumes of one anatomy tell of their noise."""

import numpy as np

from ...core.types import Array
from .blocks import Blocks, without_slopes
from .cells import find_tissue, weighted_means
from .level import Detail
from .model import Correlation

_ALIKE = 0.04
"""Volumes whose log noise differs by less than this, beyond chance, have one level."""
_PLAIN = 1.2
"""An activity below which anatomy adds next to nothing to a reading."""
_BY_FLOOR = 0.45
"""On its floor a magnitude's log deviation is lower by this much."""
_SAME_LOOK = 0.15
"""Of the logarithms of brightness and of contrast."""
_BACKGROUND_SHARE = 0.1
_CLUSTER = 1.15
_MOST_PROBES = 8
_COPIES, _FOLLOWS_ANATOMY, _WHITE = 1e-4, 0.4, 1.25


def levels_of_volumes(blocks: Blocks, is_complex: bool) -> Array:
    """Each volume's noise over that of the usual one.

    Anatomy adds to a reading, as in a b = 0 volume. So a difference is believed only where both
    readings are plainly of noise alone, or between volumes that look alike.
    """
    count, volume = blocks.shape[0], blocks.volume
    sizes = np.bincount(volume, minlength=count)
    if np.count_nonzero(sizes) < 2:
        return np.ones(count)
    detail = Detail.of(blocks, Correlation())
    is_empty = ~find_tissue(blocks)
    has_background = np.all(np.bincount(volume, is_empty, count) >= _BACKGROUND_SHARE * sizes)
    # Tissue then goes to a group of its own, which is not looked at.
    levels = detail.levels(np.where(is_empty | ~has_background, volume, count), count)
    # A quiet spot in one volume sways the reading. A comparison place by place is steadier.
    place = np.unique(blocks.place[:, 1:], axis=0, return_inverse=True)[1]
    local = np.log(detail.power.mean(axis=1) + 1e-20) / 2
    local -= weighted_means(place, local, np.ones(len(place)))[place]
    steady = np.array([np.median(local[volume == k]) if sizes[k] else 0 for k in range(count)])
    brightness, power = (np.bincount(volume, blocks.mean**k, count) / sizes.clip(1) for k in (1, 2))
    deviation, error, activity = (
        x[:count] for x in (levels.deviation, levels.error, levels.activity)
    )
    squares = np.array([deviation**2, power, power - brightness**2])
    by_reading = np.flatnonzero(sizes)[np.argsort(deviation[sizes > 0])]
    usual = by_reading[(len(by_reading) - 1) // 2]
    logs = np.log(squares.clip(1e-30)) / 2
    reading, *anatomy = logs - logs[:, [usual]]
    is_plain = np.maximum(activity, activity[usual]) < _PLAIN
    is_plain &= is_complex | (np.abs(reading) > _BY_FLOOR)
    agreed = np.median([np.zeros(count), reading, steady - steady[usual]], axis=0)
    looks_alike = np.abs(anatomy).max(axis=0) < _SAME_LOOK
    excess = np.where(is_plain, reading, agreed * looks_alike)
    chance = 2.5 * np.hypot(error, error[usual])
    return np.exp(excess * ((np.abs(excess) > _ALIKE + chance) & (sizes > 0)))


def without_shared_anatomy(images: Array, usable: Array) -> tuple[Array, Array, Array] | None:
    """The indices of some volumes, the part of each that lies in the series' weakest components,
    and where those are usable. The parts have the noise of one volume, and little else.

    Both arrays are real, [volume, slice, row, column], and the volumes have one level of noise.
    """
    areas = usable.sum(axis=(1, 2, 3))
    filled = np.flatnonzero(areas > 0.5 * areas.max())
    everywhere = usable[filled].min(axis=0)
    voxels = images[filled][:, everywhere].astype(float)
    if len(filled) < 2 or voxels.shape[1] < 10 * len(filled):
        return None
    variances, components = np.linalg.eigh(voxels @ voxels.T)
    # A volume that was computed from the others, such as a trace, makes one with no noise.
    least = variances[variances >= variances[len(filled) // 8] / 2].min(initial=variances[-1])
    by_chance = ((1 + (ratio := (len(voxels) / voxels.shape[1]) ** 0.5)) / (1 - ratio)) ** 2
    weakest = components[:, (variances >= least) & (variances <= _CLUSTER * by_chance * least)]
    shares = np.sum(weakest**2, axis=1)
    candidates = np.flatnonzero(shares >= shares.max() / 2)
    count = min(weakest.shape[1], len(candidates), _MOST_PROBES)
    chosen = candidates[np.linspace(0, len(candidates) - 1, count).round().astype(int)]
    mixes = (weakest[chosen] @ weakest.T / np.sqrt(shares[chosen, None])).astype(np.float32)
    return filled[chosen], np.tensordot(mixes, images[filled], 1), everywhere


def off_the_outline(blocks: Blocks) -> Blocks:
    """Without those that are part background, and so vary less than their mean suggests.

    In one volume their edge shuts them out. The weakest components do not show it.
    """
    dim = np.quantile(blocks.pixels, 0.15, axis=(1, 2))
    is_mixed = blocks.pixels.std(axis=(1, 2)) > 2 * without_slopes(blocks.probe).std(axis=(1, 2))
    is_mixed &= dim < np.quantile(blocks.mean, 0.03)
    return blocks.only(~is_mixed) if is_mixed.mean() < 0.8 else blocks


def is_noise_alone(blocks: Blocks) -> bool:
    """Whether the `probe` of the weakest components can stand for the noise of the `pixels`.

    After motion it still has anatomy, and so is not white, and is strong where they vary most.
    Copies share their noise, and leave next to none.
    """
    blocks = blocks.only(find_tissue(blocks))
    own = blocks.pixels.var(axis=(1, 2)) + 1e-30
    left = np.mean(blocks.probe.reshape(len(own), blocks.side**2)[:, 1:] ** 2, axis=1)
    if len(own) < 4 or np.median(left / own) < _COPIES:
        return False
    plain, busy = np.quantile(own, [0.2, 0.7])
    rise, own_rise = (np.median(x[own >= busy]) / np.median(x[own <= plain]) for x in (left, own))
    spectrum = (
        np.mean(blocks.probe**2, axis=0).reshape(2, blocks.side // 2, 2, -1).mean(axis=(1, 3))
    )
    is_white = spectrum.max() < _WHITE * spectrum.min()
    return bool(is_white or rise < own_rise**_FOLLOWS_ANATOMY)
