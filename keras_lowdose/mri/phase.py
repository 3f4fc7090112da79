"""Phase: the units it is stored in, and its smooth part."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ..core.errors import InputError
from ..core.types import Array

_SMOOTHING_PX = 7.0


@dataclass(frozen=True)
class PhaseScale:
    """Stored values run from `lowest` over one `turn`."""

    lowest: float
    turn: float

    @classmethod
    def of(cls, values: Array, name: str) -> "PhaseScale":
        """Radians, or any linear scale whose range is one turn, as noise or wraps make it."""
        finite = values[np.isfinite(values)]
        if np.iscomplexobj(values) or not finite.size:
            raise InputError(f"{name} is not a phase image: it is complex or all NaN.")
        low, high = float(finite.min()), float(finite.max())
        peak, slack = max(-low, high), 1.001
        whole = bool(np.all(finite == np.rint(finite)))
        if whole and peak > 7:
            # Scanners use powers of two, degrees, or thousandths of a radian.
            ends = (180, 360, 3142, 6284, *(2**bits for bits in range(7, 17)))
            end = min((end for end in ends if end >= peak), default=0)
            if peak > 0.9 * end > 0:
                return cls(-end, 2 * end) if low < 0 else cls(0, end)
        else:
            wraps = any(
                np.any(np.abs(np.diff(values, axis=a)) > 0.9 * (high - low)) for a in (-1, -2)
            )
            if wraps and high > low and not 0.9 < (high - low) / (2 * np.pi) <= slack:
                return cls(low, high - low)
            if peak <= np.pi * slack:
                return cls(-np.pi, 2 * np.pi)
            if low >= 0 and high <= 2 * np.pi * slack:
                return cls(0, 2 * np.pi)
        raise InputError(
            f"{name} runs from {low:.4g} to {high:.4g}, which is neither radians nor a scanner's "
            "whole range. Give wrapped phase in radians."
        )

    def to_unit(self, values: Array) -> Array:
        """Stored values -> complex numbers of length 1."""
        return np.exp(2j * np.pi / self.turn * values).astype(np.complex64)

    def to_stored(self, image: Array) -> Array:
        return (np.angle(image) * (self.turn / (2 * np.pi)) - self.lowest) % self.turn + self.lowest


def smooth_phase(volume: Array) -> Array:
    """The slowly varying phase of each slice, as complex numbers of length 1.

    Dividing by it moves the anatomy into the real channel and leaves the other almost pure noise.
    """
    _, rows, columns = volume.shape
    spectrum = ndimage.uniform_filter(np.sum(np.abs(fft.fft2(volume)) ** 2, axis=0), 3, mode="wrap")
    down, across = np.unravel_index(spectrum.argmax(), spectrum.shape)
    ramp = np.add.outer(down * np.arange(rows) / rows, across * np.arange(columns) / columns)
    phase = np.exp(2j * np.pi * ramp).astype(np.complex64)
    for _ in range(2):  # the second pass takes up the curvature that the first one blurs
        rest = ndimage.gaussian_filter(
            volume * phase.conj(), _SMOOTHING_PX, axes=(1, 2), truncate=3
        )
        phase = phase * np.exp(1j * np.angle(rest))
    return phase
