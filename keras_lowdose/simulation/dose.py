"""The noise that a CT slice would gain at a lower dose, calibrated on the slice itself.

Headers rarely say how many photons made an image, and NIfTI has none. So the slice is projected,
which tells how its noise varies with place and direction; its flat soft tissue then gives the
level (the photon count) and the spectrum (the reconstruction kernel).
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..core.types import Array
from ..scans.hounsfield import PADDING_BELOW_HU
from .projection import Projector, projector_for

_WATER_PER_MM = 0.0192
_BOWTIE_MM = 170.0
_BOWTIE_DEPTH = 1.6
_MODULATION = 0.5
"""Tube current follows each view's greatest attenuation to this power."""
_ELECTRONIC_PHOTONS = 15.5
_FEWEST_PHOTONS = 200.0
_LOWEST_12_BIT_HU = -1024.0
_BLOCK_MM = 14.0
_LOWEST_CYCLES_PER_MM = 0.17
"""Below this, anatomy outweighs the noise of a normal-dose scan."""
_FLATTEST_SHARE = 0.4
_QUIETEST_HU = 0.7


@dataclass(frozen=True, eq=False)
class Calibration:
    """The tube's output at the scan's own dose, and the kernel's gain at `cycles_per_mm`."""

    photons: float
    cycles_per_mm: Array
    kernel: Array

    def draw(
        self, hu: Array, spacing_mm: tuple[float, float], dose: float, rng: np.random.Generator
    ) -> Array:
        """Noise in HU that takes the slice to `dose`, a share of its own, from 0 to 1."""
        if dose == 1:
            return np.zeros_like(hu)
        projector = projector_for(hu.shape, spacing_mm)
        # Scanners smooth starved rays, so the count has a floor.
        detected = np.clip(self.photons * _relative_fluence(hu, projector), _FEWEST_PHOTONS, 1e9)
        # The slice holds its own noise already; these supply the variance that is missing.
        expected = detected * (dose / (1 - dose))
        electronic = _ELECTRONIC_PHOTONS * np.sqrt((1 + dose) / (1 - dose))
        counts = rng.poisson(expected) + electronic * rng.standard_normal(expected.shape)
        kernel = np.interp(projector.cycles_per_mm, self.cycles_per_mm, self.kernel)
        # The logarithm to first order, which cannot shift mean HU.
        return _to_hu(projector.reconstruct(1 - counts / expected, kernel))


def add_noise(hu: Array, noise_hu: Array) -> Array:
    """A scan that was clipped at the bottom of the 12-bit range stays clipped there."""
    floor = hu.min()
    return np.maximum(hu + noise_hu, floor if floor >= _LOWEST_12_BIT_HU else PADDING_BELOW_HU + 1)


def measure_noise(hu: Array, spacing_mm: tuple[float, float]) -> Calibration | None:
    """None where the slice has no soft tissue to measure in, or no noise."""
    size = int(np.clip(round(_BLOCK_MM / max(spacing_mm)), 8, 48))
    if min(hu.shape) < size:
        return None
    projector = projector_for(hu.shape, spacing_mm)
    fluence = _relative_fluence(hu, projector)
    white = np.random.default_rng(0).standard_normal(fluence.shape)
    probe = _to_hu(projector.reconstruct(white / np.sqrt(fluence)))

    smooth = _blocks(ndimage.uniform_filter(hu, 5), size)
    tissue = (smooth.min(axis=(2, 3)) > -250) & (smooth.max(axis=(2, 3)) < 300)
    if tissue.sum() < 4:
        return None
    variance = _blocks(ndimage.uniform_filter(probe**2, 2 * size), size)[tissue].mean(axis=(1, 2))
    bands, actual = _band_power(_blocks(hu, size)[tissue], projector.pitch_mm, spacing_mm)
    _, nominal = _band_power(_blocks(probe, size)[tissue], projector.pitch_mm, spacing_mm)
    actual, nominal = actual / variance[:, None], nominal / variance[:, None]

    usable = bands >= min(_LOWEST_CYCLES_PER_MM, bands[len(bands) // 2])
    anatomy = actual[:, ~usable].sum(axis=1)
    flat = anatomy <= np.quantile(anatomy, _FLATTEST_SHARE)
    if np.median(_blocks(hu, size)[tissue][flat].std(axis=(1, 2))) < _QUIETEST_HU:
        return None
    gain = (np.median(actual[flat], axis=0) / np.median(nominal, axis=0))[usable]
    return Calibration(1 / gain[0], bands[usable], np.sqrt(gain / gain[0]))


def _to_hu(attenuation_per_mm: Array) -> Array:
    return attenuation_per_mm * np.float32(1000 / _WATER_PER_MM)


def _relative_fluence(hu: Array, projector: Projector) -> Array:
    """Transmission through bowtie filter and patient, under tube current modulation."""
    path = projector.project(np.maximum(hu / 1000 + 1, 0) * _WATER_PER_MM).clip(0, 20)
    bowtie = _BOWTIE_DEPTH * np.minimum((projector.offset_mm / _BOWTIE_MM) ** 2, 2.0)
    return np.exp(_MODULATION * path.max(axis=1, keepdims=True) - path - bowtie)


def _blocks(image: Array, size: int) -> Array:
    return sliding_window_view(image, (size, size))[:: size // 2, :: size // 2]


def _band_power(
    blocks: Array, pitch_mm: float, spacing_mm: tuple[float, float]
) -> tuple[Array, Array]:
    """Ring frequencies in cycles per mm, and each block's mean power in each ring."""
    size = blocks.shape[-1]
    taper = np.hanning(size + 2)[1:-1]
    centred = blocks - blocks.mean(axis=(1, 2), keepdims=True)
    power = np.abs(fft.fft2(centred * np.outer(taper, taper))) ** 2
    down, across = (fft.fftfreq(size, step) for step in spacing_mm)
    ring = np.rint(np.hypot(down[:, None], across) * size * pitch_mm).ravel()
    rings = np.arange(1, size // 2 + 1)
    member = ring[:, None] == rings
    return rings / (size * pitch_mm), power.reshape(len(blocks), -1) @ (member / member.sum(axis=0))
