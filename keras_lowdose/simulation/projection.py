"""Parallel-beam projection and filtered back-projection, by the Fourier slice theorem."""

from functools import lru_cache
from typing import Any

import finufft
import numpy as np
from scipy import fft

from ..core.types import Array

VIEWS = 576
_OPTIONS: dict[str, Any] = {"eps": 1e-4, "nthreads": 1}


class Projector:
    """Sinograms are [view, detector], over half a turn, centred on the middle of the slice."""

    def __init__(self, shape: tuple[int, int], spacing_mm: tuple[float, float]) -> None:
        self.shape, self.pixel_mm2 = shape, spacing_mm[0] * spacing_mm[1]
        self.pitch_mm = max(spacing_mm)
        diagonal = np.hypot(*np.multiply(shape, spacing_mm)) / self.pitch_mm
        self.detectors = 2 * fft.next_fast_len(int(diagonal / 2) + 8)
        self.offset_mm = (np.arange(self.detectors) - self.detectors // 2) * self.pitch_mm
        self.cycles_per_mm = fft.rfftfreq(self.detectors, self.pitch_mm)
        angles = np.arange(VIEWS)[:, None] * np.pi / VIEWS
        self._down, self._across = (
            (2 * np.pi * step * direction * self.cycles_per_mm).astype("f4").ravel()
            for step, direction in zip(spacing_mm, (np.sin(angles), np.cos(angles)), strict=True)
        )

    def project(self, image: Array) -> Array:
        """Line integrals, in the image's unit times mm."""
        pixels = np.ascontiguousarray(image, np.complex64)
        spectra = finufft.nufft2d2(self._down, self._across, pixels, **_OPTIONS).reshape(VIEWS, -1)
        return fft.fftshift(fft.irfft(spectra), axes=1) * (self.pixel_mm2 / self.pitch_mm)

    def reconstruct(self, sinogram: Array, kernel: Array | float = 1.0) -> Array:
        """Back-project under a ramp filter times `kernel`, given at `cycles_per_mm`."""
        step = self.cycles_per_mm[1]
        ramp = np.maximum(2 * self.cycles_per_mm, step / 4)
        weights = ramp * kernel * (step * self.pitch_mm * np.pi / VIEWS)
        spectra = fft.rfft(fft.ifftshift(sinogram, axes=1)) * weights
        strengths = spectra.astype(np.complex64).ravel()
        return np.asarray(
            finufft.nufft2d1(self._down, self._across, strengths, self.shape, **_OPTIONS).real
        )


projector_for = lru_cache(maxsize=4)(Projector)
