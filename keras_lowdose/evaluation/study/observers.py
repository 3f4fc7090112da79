"""Two linear model observers, and their detectability index d'."""

import numpy as np
from scipy import fft

from ...core.types import Array, Image, Spacing

_CHANNEL_SIGMAS_MM = 0.6 * 1.4 ** np.arange(7)
"""Neighbours make six bands that peak from 0.36 down to 0.07 cycles per mm."""
_EYE_EXPONENT = 1.3
EYE_PEAK_PER_MM = 4 / (500 * np.tan(np.radians(1)))
"""Four cycles a degree, for a life-size image at 500 mm."""


def hotelling_channels(radius_mm: Image) -> Array:
    """[channel, row, column]: differences of Gaussians. None sees the background's level."""
    gaussians = np.exp(-0.5 * (radius_mm / _CHANNEL_SIGMAS_MM[:, None, None]) ** 2)
    return -np.diff(gaussians / gaussians.sum(axis=(1, 2), keepdims=True), axis=0)


def eye_template(lesion: Image, spacing_mm: Spacing) -> Image:
    """The non-prewhitening observer's template: the lesion, twice through the eye filter.

    The lesion itself scores 1, so that scans with different pixels can be pooled.
    """
    down, across = map(fft.fftfreq, lesion.shape, spacing_mm)
    relative = np.hypot(down[:, None], across) / EYE_PEAK_PER_MM
    eye = relative**_EYE_EXPONENT * np.exp(-_EYE_EXPONENT / 2 * relative**2)
    template = fft.ifft2(fft.fft2(lesion) * eye**2).real
    return np.asarray(template / np.vdot(template, lesion))


def d_primes(signal: Array, noise: Array, groups: Array) -> Array:
    """The Hotelling observer's d' on all groups, then without each group in turn.

    `signal` [site, channel] is what the lesion adds, and `noise` [site, case, channel] has zero
    mean, with the lesion absent and present as its cases. `groups` [site] counts from 0. Each
    group is scored by a template that was trained on the others. With one channel there is
    nothing to weigh, and that channel is the observer.
    """
    member = np.eye(groups.max() + 1)[groups].T  # [group, site]
    counts, signals = member.sum(axis=1), member @ signal
    squares = np.einsum("gs,ski,skj->gij", member, noise, noise, optimize=True) / noise.shape[1]
    everyone = np.ones(len(member), bool)
    choices = [everyone, *~np.diag(everyone)]
    return np.array([_held_out(counts[kept], signals[kept], squares[kept]) for kept in choices])


def _held_out(counts: Array, signals: Array, squares: Array) -> float:
    """d' from each group's number of sites, summed signal and summed outer product of noise."""
    others = (counts.sum() - counts)[:, None]
    mean = (signals.sum(axis=0) - signals) / others
    covariance = (squares.sum(axis=0) - squares) / others[..., None]
    templates = np.einsum("gij,gj->gi", np.linalg.pinv(covariance, 1e-9, hermitian=True), mean)
    # Scaled to unit variance, so that the scores of different templates can be pooled.
    templates /= np.sqrt(np.sum(templates * mean, axis=1, keepdims=True).clip(1e-30))
    variance = np.einsum("gi,gij,gj->", templates, squares, templates) / counts.sum()
    return (
        float(np.vdot(templates, signals) / counts.sum() / np.sqrt(variance)) if variance else 0.0
    )
