"""Denoise MRI in memory, from the scan alone."""

import math
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from scipy import ndimage

from .. import __version__
from ..core import limits
from ..core.defaults import check_blend
from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.types import Array
from ..scans.in_memory import ScanOrArray
from ..scans.series import Derivation, Scan
from .noise.estimate import estimate_noise
from .noise.model import Correlation, Noise
from .noise.rician import remove_floor

DEFAULT_METHOD = "gated-dct"
_MODULE_OF_METHOD = {DEFAULT_METHOD: "recorrupted", "noisier2noise": "noisier2noise"}
SMALLEST_SIDE = 16
MAX_VOXELS = 2**26


@dataclass(frozen=True)
class Settings:
    """`sigma` is the noise of one real channel of one repeat, in the scan's own units.

    `blend` is the share of the denoised image. Without `remove_floor` the means are kept, as
    they must be in a quantitative map such as ADC or T1.
    """

    method: str = DEFAULT_METHOD
    sigma: float | None = None
    average: bool = False
    seed: int = 0
    blend: float = 1.0
    remove_floor: bool = True

    def __post_init__(self) -> None:
        check_blend(self.blend)
        if self.method not in _MODULE_OF_METHOD:
            raise InputError(
                f"The method is {' or '.join(_MODULE_OF_METHOD)}; got {self.method!r}."
            )
        if self.sigma is not None and not 0 < self.sigma < math.inf:
            raise InputError(f"`sigma=` must be above 0; got {self.sigma}.")

    @property
    def derivation(self) -> Derivation:
        done = "Averaged and denoised" if self.average else "Denoised"
        how = f"method {self.method}, blend {self.blend:g}"
        text = f"{done} by keras-lowdose {__version__}, {how}. Research use only."
        return Derivation("denoised", text)


@dataclass(frozen=True)
class NoiseFound:
    """What was measured in one volume. `snr` is the mean signal in the object over `sigma`.

    `neighbours` is the correlation across slices, rows and columns. `coils` is the number whose
    noise floor was removed, or None if none was. `source` and `coils_source` say how σ and the
    coils were found, and follow the word "from".
    """

    sigma: float
    sigma_range: tuple[float, float]
    snr: float
    neighbours: list[float]
    source: str
    coils: float | None = None
    coils_source: str = "no sign of a noise floor"


@dataclass(frozen=True, eq=False)
class Result:
    """[volume, slice, row, column]. `before` is the input or, after averaging, its mean.

    `sigma` is the noise of one real channel of `before`, in its units, and 0 where it is
    masked. `with_floor` is `after` before the noise floor was removed, and so is what another
    repeat of a magnitude can judge. `noise` has an entry for each volume that went in.
    """

    before: Array
    after: Array
    noise: list[NoiseFound]
    sigma: Array
    with_floor: Array


def denoise_mri(
    scan: ScanOrArray,
    *,
    sigma: float | None = None,
    method: str = DEFAULT_METHOD,
    average: bool = False,
    seed: int = 0,
    blend: float = 1.0,
    remove_floor: bool = True,
    progress: Progress = silent,
) -> ScanOrArray:
    """Denoise a `Scan`, or a complex or magnitude array of 2 to 4 axes.

    An array's repeats lie on its first or last axis, whichever is shorter, and its slices on the
    shortest of the others. `average` combines the repeats, and so removes that axis.
    """
    settings = Settings(method, sigma, average, seed, blend, remove_floor)
    if not isinstance(scan, Scan):
        return denoise_array(np.asarray(scan), settings, "The array", progress)[0]
    if scan.source.modality == "CT":
        raise InputError(f"{scan.source.name} is CT. Use `denoise`.")
    if scan.source.components != {"magnitude"}:
        raise InputError(f"{scan.source.name} is not a magnitude. Use `denoise_mri_files`.")
    volumes = scan.values.reshape(-1, *scan.values.shape[-3:])
    after = denoise_volumes(volumes, settings, scan.source.name, progress).after
    values = after[0] if len(after) == 1 else after
    padding = np.zeros(values.shape, bool)
    return replace(scan, values=values, padding=padding, derivation=settings.derivation)


def denoise_array(
    array: Array, settings: Settings, name: str, progress: Progress = silent
) -> tuple[Array, Result]:
    """The denoised array with its axes as they came, and the same as volumes."""
    if not 2 <= array.ndim <= 4 or array.dtype.kind not in "iufc":
        raise InputError(f"{name} must be numbers on 2 to 4 axes; got {array.dtype} {array.shape}.")
    grid: Array = array.reshape(array.shape + (1,) * (4 - array.ndim))
    repeats = 0 if array.ndim == 4 and grid.shape[0] < grid.shape[3] else 3
    slices = min((axis for axis in (3, 2, 1, 0) if axis != repeats), key=grid.shape.__getitem__)
    result = denoise_volumes(np.moveaxis(grid, (repeats, slices), (0, 1)), settings, name, progress)
    after = np.moveaxis(result.after, (0, 1), (repeats, slices))
    if settings.average and array.ndim == 4:
        return after.squeeze(repeats), result
    return after.reshape(array.shape), result


def check_size(shape: tuple[int, ...], name: str) -> None:
    limits.check_count(name, "voxels", math.prod(shape), MAX_VOXELS)
    limits.check_matrix(name, *shape[-2:])
    if min(shape[-2:]) < SMALLEST_SIDE or min(shape) < 1:
        raise InputError(
            f"{name} has the shape {shape}; learning from it takes slices of at least "
            f"{SMALLEST_SIDE} x {SMALLEST_SIDE} pixels."
        )


def denoise_volumes(
    volumes: Array, settings: Settings, name: str, progress: Progress = silent
) -> Result:
    """`volumes` are [volume, slice, row, column], at any scale. Zeros and NaN stay as they are."""
    check_size(volumes.shape, name)
    volumes = volumes.astype(np.result_type(volumes.dtype, np.float32), copy=False)
    valid = np.isfinite(volumes) & (volumes != 0)
    if not valid.any():
        raise InputError(f"{name} holds nothing but zeros and NaN.")
    unit = np.quantile(np.abs(volumes[valid]), 0.99)
    is_complex = np.iscomplexobj(volumes)
    scaled = (np.where(valid, volumes, 0) / unit).astype("c8" if is_complex else "f4", order="C")
    is_magnitude = not is_complex and scaled.min() >= 0

    given = settings.sigma and settings.sigma / unit
    noises = [_noise_of(*pair, given, name) for pair in zip(scaled, valid, strict=True)]
    found = [_summary(*trio, unit) for trio in zip(noises, scaled, valid, strict=True)]
    sigma = floor_sigma = np.stack([noise.sigma for noise in noises])
    if settings.average and len(volumes) > 1:
        scaled, sigma, floor_sigma = average_repeats(scaled, valid, sigma, name)
        valid = valid.any(axis=0, keepdims=True)
        volumes = np.where(valid, scaled * unit, volumes[:1])

    _fill_holes(scaled, ~np.isfinite(volumes))
    method = import_module(f".methods.{_MODULE_OF_METHOD[settings.method]}", __package__)
    correlation = Correlation.mean([noise.correlation for noise in noises])
    after = method.denoise(scaled / sigma, valid, correlation, settings.seed, progress) * sigma
    with_floor = after
    if is_magnitude and settings.remove_floor:
        after = remove_floor(after, floor_sigma)

    def finished(denoised: Array) -> Array:
        return np.where(valid, (scaled + settings.blend * (denoised - scaled)) * unit, volumes)

    return Result(volumes, finished(after), found, sigma * unit * valid, finished(with_floor))


def _noise_of(volume: Array, valid: Array, given: float | None, name: str) -> Noise:
    noise = estimate_noise(volume, valid)
    if noise and given:
        level = np.sqrt(np.mean(noise.sigma[valid] ** 2))
        return Noise(noise.sigma * np.float32(given / level), noise.correlation, "--sigma")
    if noise:
        return noise
    if given or not valid.any():
        return Noise(np.full(volume.shape, given or 1, np.float32), Correlation(), "--sigma")
    raise InputError(
        f"{name} has no noisy background or flat tissue, so its noise cannot be measured. "
        "Give the standard deviation with --sigma."
    )


def _summary(noise: Noise, volume: Array, valid: Array, unit: float) -> NoiseFound:
    if not valid.any():
        return NoiseFound(0.0, (0.0, 0.0), 0.0, [0.0] * 3, "an empty volume")
    sigmas, magnitude = noise.sigma[valid], np.abs(volume)
    sigma = float(np.sqrt(np.mean(sigmas**2)))
    smooth = ndimage.uniform_filter(magnitude, (1, 5, 5))[valid]
    signal = magnitude[valid][smooth >= min(max(2 * sigma, 0.15), np.quantile(smooth, 0.95))].mean()
    low, high = np.quantile(sigmas, [0.02, 0.98]) * unit
    neighbours = noise.correlation.neighbours
    return NoiseFound(sigma * unit, (low, high), float(signal) / sigma, neighbours, noise.source)


def average_repeats(
    volumes: Array, valid: Array, sigma: Array, name: str
) -> tuple[Array, Array, Array]:
    """The mean with the quieter repeats counting more, its σ, and the σ of its Rician floor."""
    if np.iscomplexobj(volumes):  # repeats drift in phase, and would cancel
        drift = np.angle([np.vdot(volumes[0], volume) for volume in volumes])
        volumes = volumes * np.exp(-1j * drift).astype(np.complex64)[:, None, None, None]
    weights = (valid | ~valid.any(axis=0)) / sigma**2
    total = weights.sum(axis=0, keepdims=True)
    mean, floor_sigma = (np.sum(weights * x, axis=0) / total for x in (volumes, sigma))
    return mean, total**-0.5, floor_sigma


def _fill_holes(volumes: Array, holes: Array) -> None:
    """Give each NaN its neighbours' mean, so that it does not darken them."""
    if holes.any():
        share = ndimage.uniform_filter((~holes).astype(np.float32), (1, 1, 3, 3))[holes]
        volumes[holes] = ndimage.uniform_filter(volumes, (1, 1, 3, 3))[holes] / share.clip(0.1)
