"""How noisy each ray through a slice is, and the image noise that this makes."""

import numpy as np
from scipy import ndimage

from ..core.types import Array, Image, Spacing
from .projection import projector_for

_WATER_PER_MM = 0.0192
_BOWTIE_MM = 170.0
_BOWTIE_DEPTH = 1.6
_MODULATION = 0.5
"""Tube current follows each view's greatest attenuation to this power."""
_ELECTRONIC_SHARE = 0.045
"""Electronic over quantum variance in a typical view's darkest ray, at the scan's own dose."""
_MOST_STARVED = 8.0
"""Scanners smooth starved rays, so none has more than this times that ray's variance."""
_COARSE_PIXELS = 160
"""Attenuation varies slowly, so it is projected from a slice shrunk to about this size."""
_NOISE_TOLERANCE = 0.02


class Rays:
    """`quantum` and `electronic` are variances for a unit tube, on a coarse [view, detector].

    The beam passes a bowtie filter and the patient, under tube current modulation.
    """

    def __init__(self, hu: Image, spacing_mm: Spacing) -> None:
        step = max(round(max(hu.shape) / _COARSE_PIXELS), 1)
        attenuation = np.maximum(hu / 1000 + 1, 0) * _WATER_PER_MM
        shrunk = ndimage.uniform_filter(attenuation, step)[::step, ::step]
        self._coarse = projector_for(shrunk.shape, (step * spacing_mm[0], step * spacing_mm[1]))
        self._fine = projector_for(hu.shape, spacing_mm, _NOISE_TOLERANCE)
        self.cycles_per_mm = self._fine.cycles_per_mm

        path = self._coarse.project(shrunk).clip(0, 20)
        bowtie = _BOWTIE_DEPTH * np.minimum((self._coarse.offset_mm / _BOWTIE_MM) ** 2, 2.0)
        quantum = np.exp(path + bowtie - _MODULATION * path.max(axis=1, keepdims=True))
        darkest = np.median(quantum.max(axis=1))
        self.quantum = np.minimum(quantum, _MOST_STARVED * darkest)
        self.electronic = _ELECTRONIC_SHARE * self.quantum**2 / darkest

    def draw(self, variance: Array, kernel: Array | float, rng: np.random.Generator) -> Image:
        """Image noise in HU from rays of `variance`, under `kernel` at `cycles_per_mm`.

        Back-projection sums hundreds of rays, so Gaussian counts serve as well as Poisson ones.
        """
        coarse, fine = self._coarse, self._fine
        views = np.arange(fine.views) * coarse.views // fine.views
        nearest = np.rint(fine.offset_mm / coarse.pitch_mm).astype(int) + coarse.detectors // 2
        spread = np.sqrt(variance, dtype=np.float32).take(nearest, axis=1, mode="clip")[views]
        sinogram = spread * rng.standard_normal(spread.shape, np.float32)
        return fine.reconstruct(sinogram, kernel) * np.float32(1000 / _WATER_PER_MM)
