"""Measure a volume's noise: in its background where it has one, and otherwise in flat tissue."""

import numpy as np
from scipy import ndimage

from ...core.types import Array
from ..phase import smooth_phase
from .model import LAGS, Correlation, Noise

_WINDOW = (1, 9, 9)
_FEWEST_VOXELS = 400
_QUIET = 1.5
"""Local energy up to this multiple of the fitted level counts as noise alone."""
_BACKGROUND_DETAIL, _TISSUE_DETAIL = 1 / 40, 1 / 12
"""The smoothing of σ's profiles, as a share of the axis. Tissue is the less reliable."""
_WIDEST_RATIO = 2.5


def estimate_noise(volume: Array, valid: Array) -> Noise | None:
    """`volume` is [slice, row, column], complex or real, scaled to about 1, and 0 off `valid`."""
    # Lone zeros are rounded noise; only areas of them are a mask.
    usable = ~ndimage.maximum_filter(ndimage.minimum_filter(~valid, (1, 2, 2)), (1, 5, 5))
    usable &= ~ndimage.maximum_filter(~valid, (1, 3, 3)) if np.iscomplexobj(volume) else True
    tissue = _from_tissue(volume, usable)
    if tissue is None:
        return None
    if np.iscomplexobj(volume):
        background, most = _from_complex_background(volume, usable), 1.25
    else:  # a Rayleigh background spreads by only 0.66 σ, which is what `tissue` then finds
        background, most = _from_rayleigh_background(volume, usable), 2.2
    # Dark, textured tissue can pass for background, but is stronger than the finest detail.
    if background and np.median((background.sigma / tissue.sigma)[usable]) <= most:
        return background
    if np.iscomplexobj(volume):
        # Under a smooth phase the quadrature holds no anatomy at all, however fine the detail.
        quadrature = _from_tissue((volume * smooth_phase(volume).conj()).imag, usable)
        if quadrature and np.median((quadrature.sigma / tissue.sigma)[usable]) < 0.85:
            return quadrature
    return tissue


def _fit_background(power: Array, dark: Array, usable: Array) -> tuple[Array, Array] | None:
    fitted = _fit_level(power / 2, dark, _BACKGROUND_DETAIL)
    return fitted if fitted and fitted[1].sum() > 0.05 * usable.sum() else None


def _from_complex_background(volume: Array, usable: Array) -> Noise | None:
    dark = _rayleigh_like(np.abs(volume) ** 2, usable)
    # Ghosts and offsets are smooth, and are not noise.
    share = ndimage.uniform_filter(dark.astype(np.float32), (1, 21, 21))
    noise = volume - ndimage.uniform_filter(volume * dark, (1, 21, 21)) / share.clip(0.05)
    # Noise is the same in every direction, so an excess in phase with the scan is faint signal.
    turned = noise * smooth_phase(volume).conj()
    if np.sum(turned.imag[dark] ** 2) < 0.85 * np.sum(turned.real[dark] ** 2):
        noise = turned.imag * np.float32(np.sqrt(2))
    if not (fitted := _fit_background(np.abs(noise) ** 2, dark, usable)):
        return None
    sigma = np.sqrt(fitted[0])
    lags = tuple(_lags(noise / sigma, fitted[1], axis) for axis in range(3))
    return Noise(sigma, Correlation(lags), "the background")


def _from_rayleigh_background(volume: Array, usable: Array) -> Noise | None:
    power = volume**2
    if volume.min() < 0 or not (
        fitted := _fit_background(power, _rayleigh_like(power, usable), usable)
    ):
        return None
    variance, background = fitted
    # The power of Rayleigh noise has the squared correlation; bright tissue supplies the sign.
    tissue = _from_tissue(volume, usable & (_local_mean(power, usable) > 10 * variance))
    signs = Correlation.mean([tissue.correlation if tissue else Correlation()]).by_axis
    lags = []
    for axis in range(3):
        squared = np.array(_lags(power / variance - 2, background, axis))
        squared[squared < max(5 / np.sqrt(background.sum()), 0.02)] = 0
        signed = np.copysign(np.sqrt(squared), signs[axis][: len(squared)])
        lags.append((*np.sqrt(squared[:1]).tolist(), *signed[1:].tolist()))
    return Noise(np.sqrt(variance), Correlation(tuple(lags)), "the Rayleigh background")


def _local_mean(values: Array, mask: Array) -> Array:
    weight = ndimage.uniform_filter(mask.astype(np.float32), _WINDOW)
    return ndimage.uniform_filter(values * mask, _WINDOW).clip(0) / np.maximum(weight, 1e-3)


def _rayleigh_like(power: Array, usable: Array) -> Array:
    """Where the magnitude is dark and varies as much as noise does: mean² / mean power = π/4."""
    local = _local_mean(power, usable)
    ratio = _local_mean(np.sqrt(power), usable) ** 2 / np.maximum(local, 1e-30)
    like = usable & (np.abs(ratio - np.pi / 4) < 0.1)
    return like & (local < 7 * np.quantile(local[like], 0.1)) if like.any() else like


def _from_tissue(volume: Array, usable: Array) -> Noise | None:
    """A second difference along one axis removes most anatomy and, since the spectrum is
    separable, leaves the noise's correlation along the other axes as it was."""
    usable = ndimage.minimum_filter(usable, (1, 3, 3), mode="constant")
    both = _second_difference(_second_difference(volume, 1), 2)
    fitted = _fit_level(np.abs(both) ** 2, usable, _TISSUE_DETAIL)
    if fitted is None:
        return None
    level = np.sqrt(fitted[0])
    quiet, differences, energies = fitted[1], {}, {}
    for axis in (1, 2):
        differences[axis] = _second_difference(volume, axis) / level
        energies[axis] = np.abs(differences[axis]) ** 2
        local = _local_mean(energies[axis], usable)
        quiet = quiet & (local <= _QUIET * np.quantile(local[fitted[1]], 0.25))
    if quiet.sum() < _FEWEST_VOXELS / 2:
        return None
    # Each difference multiplies the variance by a gain of its own, and the gains cancel here.
    variance = energies[1][quiet].mean() * energies[2][quiet].mean()
    variance /= np.mean(np.abs(both / level)[quiet] ** 2) * (2 if np.iscomplexobj(volume) else 1)
    lags = (
        _lags(both / level, quiet, 0),
        _lags(differences[2], quiet, 1),
        _lags(differences[1], quiet, 2),
    )
    correlation = Correlation(lags)
    if max(correlation.neighbours[1:]) > 0.95:  # smooth like anatomy, not like noise
        return None
    sigma = level * np.float32(np.sqrt(variance))
    # Where little of the tissue is flat, the profiles follow its texture; trust their low end.
    trusted = np.interp(quiet.sum() / usable.sum(), [0.15, 0.35], [0.05, 1])
    sigma = np.minimum(sigma, np.float32(np.quantile(sigma[usable], trusted)))
    return Noise(sigma, correlation, "flat tissue")


def _second_difference(volume: Array, axis: int) -> Array:
    return np.roll(volume, 1, axis) - 2 * volume + np.roll(volume, -1, axis)


def _fit_level(energy: Array, mask: Array, detail: float) -> tuple[Array, Array] | None:
    """The floor of `energy` as a product of one profile an axis, and the voxels that lie on it."""
    if mask.sum() < _FEWEST_VOXELS:
        return None
    local = _local_mean(energy, mask)
    floor = np.quantile(local[mask], 0.25)
    if floor < 1e-10:
        return None
    level = np.full(energy.shape, floor, np.float32)
    for axis in (2, 1, 0):
        ratios = np.moveaxis(local / level, axis, 0)
        lines = [
            line[inside] for line, inside in zip(ratios, np.moveaxis(mask, axis, 0), strict=True)
        ]
        floors = np.array([np.quantile(line, 0.25) if line.size else 0 for line in lines])
        level *= _profile(floors, np.array([line.size for line in lines]), axis, detail)
    for _ in range(3):
        quiet = mask & (local < _QUIET * level)
        for axis in (2, 1, 0):
            others = tuple({0, 1, 2} - {axis})
            counts = quiet.sum(axis=others)
            level *= _profile(
                (energy / level * quiet).sum(axis=others) / counts.clip(1), counts, axis, detail
            )
    level = np.minimum(level, _WIDEST_RATIO**2 * np.quantile(level[mask], 0.05))
    return (level, quiet) if quiet.sum() >= _FEWEST_VOXELS else None


def _profile(values: Array, counts: Array, axis: int, detail: float) -> Array:
    """Smooth per-line values, weighted by their counts, and bridge the lines that have few."""
    width = len(values) * detail
    total, weight = (ndimage.gaussian_filter1d(x * 1.0, width) for x in (values * counts, counts))
    known = np.flatnonzero((weight > 0.1 * weight.max()) & (total > 0))
    if not known.size:
        return np.ones((), np.float32)
    profile = np.interp(np.arange(len(values)), known, total[known] / weight[known])
    return np.expand_dims(profile.astype(np.float32), tuple({0, 1, 2} - {axis}))


def _lags(sample: Array, mask: Array, axis: int) -> tuple[float, ...]:
    """The real part of the autocorrelation of a zero-mean `sample`, over pairs within `mask`."""
    sample, mask = np.moveaxis(sample * mask, axis, 0), np.moveaxis(mask, axis, 0)
    power, lags = np.abs(sample) ** 2, []
    for lag in range(1, min(LAGS[axis] + 1, len(sample))):
        pairs = mask[lag:] & mask[:-lag]
        if pairs.sum() < _FEWEST_VOXELS / 4:
            break
        scale = np.sum((power[lag:] + power[:-lag]) * pairs) / 2
        lags.append(float(np.sum((sample[lag:] * sample[:-lag].conj()).real) / scale))
    return tuple(lags)
