"""Parallel-beam projection and filtered back-projection, by the Fourier slice theorem."""

from functools import lru_cache
from typing import Any

import finufft
import numpy as np
from scipy import fft

from ..core.types import Array, Image, Spacing

_VIEWS_PER_PIXEL = 1.125
"""576 over half a turn for a 512 matrix, as clinical scanners take."""
_FEWEST_VIEWS = 128


class Projector:
    """Sinograms are [view, detector], over half a turn, centred on the middle of the slice.

    The detectors are fine enough to reach the corners of the slice's spectrum. `tolerance` is the
    relative error allowed; single precision gives no better than 1e-3 on the largest slices.
    """

    def __init__(
        self, shape: tuple[int, int], spacing_mm: Spacing, tolerance: float = 1e-3
    ) -> None:
        self.shape, self.pixel_mm2 = shape, spacing_mm[0] * spacing_mm[1]
        self.pitch_mm = float(1 / np.hypot(*np.reciprocal(spacing_mm, dtype=float)))
        self.views = max(round(_VIEWS_PER_PIXEL * max(shape)), _FEWEST_VIEWS)
        diagonal = np.hypot(*np.multiply(shape, spacing_mm)) / self.pitch_mm
        self.detectors = 2 * fft.next_fast_len(int(diagonal / 2) + 8, real=True)
        self.offset_mm = (np.arange(self.detectors) - self.detectors // 2) * self.pitch_mm
        self.cycles_per_mm = fft.rfftfreq(self.detectors, self.pitch_mm)

        angles = np.arange(self.views)[:, None] * np.pi / self.views
        down, across = (
            (2 * np.pi * step * direction * self.cycles_per_mm).astype("f4")
            for step, direction in zip(spacing_mm, (np.sin(angles), np.cos(angles)), strict=True)
        )
        self._in_band = np.maximum(abs(down), abs(across)) <= np.pi
        self._points = down[self._in_band], across[self._in_band]
        self._options: dict[str, Any] = {"eps": tolerance, "nthreads": 1}

    def project(self, image: Image) -> Array:
        """Line integrals, in the image's unit times mm."""
        pixels = np.ascontiguousarray(image, np.complex64)
        spectra = np.zeros(self._in_band.shape, np.complex64)
        spectra[self._in_band] = finufft.nufft2d2(*self._points, pixels, **self._options)
        return fft.fftshift(fft.irfft(spectra), axes=1) * (self.pixel_mm2 / self.pitch_mm)

    def reconstruct(self, sinogram: Array, kernel: Array | float = 1.0) -> Image:
        """Back-project under a ramp filter times `kernel`, given at `cycles_per_mm`."""
        step = self.cycles_per_mm[1]
        ramp = np.maximum(2 * self.cycles_per_mm, step / 4)
        weights = ramp * kernel * (step * self.pitch_mm * np.pi / self.views)
        centred = fft.ifftshift(sinogram.astype(np.float32, copy=False), axes=1)
        strengths = (fft.rfft(centred) * weights.astype(np.float32))[self._in_band]
        image = finufft.nufft2d1(*self._points, strengths, self.shape, **self._options)
        return np.ascontiguousarray(image.real)


projector_for = lru_cache(maxsize=4)(Projector)
