"""Denoise a series as one: echoes, directions, time points and coils share their anatomy.

The volumes are turned into their principal components. The turn is orthonormal, so each has the
noise of one volume, while the anatomy gathers in a few.
"""

from collections.abc import Callable

import numpy as np

from ...core.types import Array
from ..noise.model import Correlation
from .channels import from_channels, to_channels
from .patches import by_patches, dct_of, window_for
from .put_back import lost_signal

_ABOVE_NOISE = 1.02
"""A component within this factor of the variance that noise reaches by chance is dropped."""
_FEWEST_WEAK = 3
"""Fewer than these make no cluster that shows them to be noise."""
_MOST_REFINED = 16
"""Real channels. The cost grows with their cube, and weaker ones have little to gain."""
_SCAN_IN_GUIDE, _GUIDE_ERROR, _REFINED_SHARE = 0.3, 1.3, 0.75
_FAINTEST, _MOST_SHRINKAGE = 0.3, 0.12
"""A signal's power, in that of the noise, from which its shrinkage is made up; and by how much."""


def denoise_joined(
    volumes: Array, noisy: Array, correlation: Correlation, denoise: Callable[[Array, Array], Array]
) -> Array:
    """`volumes` are [volume, part, slice, row, column] in units of σ, with noise where `noisy`.

    The parts are the images interleaved in an enlarged scan. `denoise` takes and gives those axes.
    """
    anywhere = noisy.max(axis=0)
    turn = _strong_components(volumes, anywhere)
    components = np.tensordot(turn.T, volumes, 1)
    denoised = denoise(components, np.broadcast_to(anywhere, components.shape))
    result = np.empty_like(volumes)
    for part in range(volumes.shape[1]):
        refined = _refined(components[:, part], denoised[:, part], correlation)
        refined *= _against_shrinkage(components[:, part], refined)[:, None, None, None]
        result[:, part] = np.tensordot(turn, refined, 1)
        removed = (volumes[:, part] - result[:, part]) * noisy[:, part]
        result[:, part] += lost_signal(removed, correlation)
    return result


def _strong_components(volumes: Array, anywhere: Array) -> Array:
    """[volume, component], the strongest first."""
    count, step = len(volumes), anywhere.sum() * len(volumes) // 2**23 + 1
    voxels = volumes.reshape(count, -1)[:, np.flatnonzero(anywhere)[::step]]
    channels = to_channels(voxels).astype(float)
    samples = channels.size / count
    variances, components = np.linalg.eigh(np.sum(channels @ channels.mT, axis=0) / samples)
    # Noise alone makes a cluster of least variances. It lies below 1 where there is a floor.
    chance = np.sqrt(min(count / samples, 0.5))
    noise = min(variances[count // 8] / (1 - chance / 2) ** 2, 1)
    weak = np.count_nonzero(variances < _ABOVE_NOISE * noise * (1 + chance) ** 2)
    strong = count if weak < _FEWEST_WEAK else max(count - weak, 1)
    return components[:, ::-1][:, :strong].astype(np.float32)


def _refined(noisy: Array, denoised: Array, correlation: Correlation) -> Array:
    """Within one patch the components are related again, since it holds few kinds of tissue.

    So each patch is turned once more, and filtered by Wiener's rule with `denoised` as the guide.
    """
    window, shape = window_for(noisy.shape[1]), noisy.shape[1:]
    basis, variances = dct_of(window), correlation.dct_variances(window).astype(np.float32)

    def wiener(scan: Array, guide: Array) -> tuple[Array, Array]:
        scan, guide = scan @ basis.T, guide @ basis.T
        detail = (guide + _SCAN_IN_GUIDE * (scan - guide))[..., 1:]
        turn = np.linalg.eigh(detail @ detail.mT)[1]
        power = (turn.mT @ guide) ** 2
        gains = power / (power + _GUIDE_ERROR * variances)
        weight = 1 / (1 + np.sum(gains**2, axis=(1, 2)))
        return turn @ (gains * (turn.mT @ scan)) @ basis, weight

    most = _MOST_REFINED // (1 + np.iscomplexobj(noisy))
    scan, guide = (to_channels(x[:most]) for x in (noisy, denoised))
    filtered = by_patches(wiener, scan.reshape(-1, *shape), guide.reshape(-1, *shape))
    denoised[:most] += _REFINED_SHARE * from_channels(filtered.reshape(guide.shape) - guide)
    return denoised


def _against_shrinkage(noisy: Array, denoised: Array) -> Array:
    """A factor for each component. The least error shrinks a weak one, which would lower FA.

    What was removed falls short of the noise by the error, and that is the signal's lost share.
    """
    brightness = np.abs(denoised[0])
    body = brightness >= 0.3 * np.quantile(brightness, 0.98)
    scan, result = noisy.real[:, body], denoised.real[:, body]
    error, signal = 1 - np.mean((scan - result) ** 2, axis=1), np.mean(scan**2, axis=1) - 1
    lost = error.clip(0) / signal.clip(_FAINTEST)
    return 1 + np.minimum(lost, _MOST_SHRINKAGE) * (signal > _FAINTEST)
