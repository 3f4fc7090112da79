"""MR series with known truth: two real diffusion scans, and made-up ones of 3 to 100 volumes."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from mri_cases import anatomy, load, resample
from scipy import ndimage

B_VALUE = 1000.0


@dataclass(frozen=True)
class Series:
    """`truth` is [volume, slice, row, column]. `change` is a part of it that must survive.

    `axis` has a row for each volume: its echo time in ms, or its gradient's direction.
    """

    truth: np.ndarray
    body: np.ndarray
    sigma: float
    is_complex: bool = False
    change: np.ndarray | None = None
    axis: np.ndarray = field(default_factory=lambda: np.zeros(0))
    coupling: float = 0.0

    def noisy(self, seed: int = 0) -> np.ndarray:
        """`coupling` is the correlation of the noise between any two volumes, as between coils."""
        rng = np.random.default_rng(seed)
        shape = (len(self.truth) + 1, *self.truth.shape[1:], 2)
        white = rng.standard_normal(shape, np.float32).view(np.complex64)[..., 0]
        noise = (1 - self.coupling) ** 0.5 * white[1:] + self.coupling**0.5 * white[0]
        scan = (self.truth + self.sigma * noise).astype(np.complex64)
        return scan if self.is_complex else np.abs(scan)

    def with_change(self, where: np.ndarray, course: np.ndarray) -> "Series":
        change = self.sigma * course[:, None, None, None] * where
        return replace(self, truth=self.truth + change, change=change)

    def as_complex(self, drift: float = 1.0) -> "Series":
        """Each volume gets a smooth phase, which differs between them by about `drift` radians."""
        rng, shape = np.random.default_rng(1), self.truth.shape[1:]
        fields = [_smooth(rng, shape, 14) for _ in self.truth]
        phase = np.exp(1j * (_smooth(rng, shape, 14) + drift * np.array(fields)))
        return replace(self, truth=self.truth * phase, is_complex=True)


def _smooth(rng: np.random.Generator, shape: tuple[int, ...], width: float) -> np.ndarray:
    values = ndimage.gaussian_filter(rng.normal(size=shape), width, mode="wrap")
    return (values - values.mean()) / values.std()


@cache
def brain(name: str, slices: int = 8, side: int = 72) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its brightness, with a mean of 1; its rank from dark (0) to bright (1); and its extent."""
    volume, body = anatomy(name)
    step = -(-max(volume.shape[1:]) // side)
    first = (len(volume) - slices) // 2
    box = np.s_[first : first + slices, ::step, ::step]
    volume, body = ndimage.uniform_filter(volume, (1, step, step))[box], body[box]
    rank = np.searchsorted(np.sort(volume[body]), volume) / body.sum()
    return volume / volume[body].mean() * body, rank, body


def diffusion(name: str, count: int, snr: float, slices: int = 8, side: int = 72) -> Series:
    """Dark tissue has fibres with an FA of up to 0.75, and the brightest is free water."""
    (b0, rank, body), rng = brain(name, slices, side), np.random.default_rng(count)
    fibres = np.array([_smooth(rng, b0.shape, 2.5) for _ in range(3)])
    fibres /= np.linalg.norm(fibres, axis=0)
    turns, height = np.arange(count - 1) * 2.4, (np.arange(count - 1) + 0.5) / (count - 1)
    across = np.sqrt(1 - height**2)
    axis = np.vstack([[0, 0, 0], np.c_[across * np.cos(turns), across * np.sin(turns), height]])
    mean = np.interp(rank, [0.8, 1], [0.8e-3, 2.5e-3])
    stretch = np.interp(rank, [0.3, 0.7], [0.55, 0.05])
    rate = mean * (1 + stretch * (3 * np.tensordot(axis, fibres, 1) ** 2 - 1))
    rate[0] = 0
    return Series(b0 * np.exp(-B_VALUE * rate), body, 1 / snr, axis=axis)


def echoes(name: str, count: int, snr: float) -> Series:
    density, rank, body = brain(name)
    t2_ms = 45 * 5**rank**2 * np.exp(0.1 * _smooth(np.random.default_rng(2), rank.shape, 2))
    times_ms = np.linspace(10, 150, count)
    truth = np.sqrt(density) * np.exp(-times_ms[:, None, None, None] / t2_ms)
    return Series(truth, body, 1 / snr, axis=times_ms)


def inversions(name: str, count: int, snr: float) -> Series:
    density, rank, body = brain(name)
    times_ms = np.geomspace(50, 3000, count)[:, None, None, None]
    truth = np.sqrt(density) * (1 - 2 * np.exp(-times_ms / (600 * 5**rank**2)))
    return Series(np.abs(truth), body, 1 / snr)


def coils(name: str, count: int, snr: float, coupling: float = 0.0) -> Series:
    image, _, body = brain(name)
    down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in image.shape[1:]), indexing="ij")
    offsets = (
        down + 1j * across - 1.3 * np.exp(2j * np.pi * np.arange(count) / count)[:, None, None]
    )
    return Series(image / offsets[:, None], body, 1 / snr, is_complex=True, coupling=coupling)


def time_points(name: str, count: int, snr: float, motion_px: float = 0.0) -> Series:
    """With `motion_px`, the head drifts by that much and jerks as far for one volume."""
    image, _, body = brain(name)
    truth = np.stack([image] * count)
    if motion_px:
        moves = motion_px * (np.linspace(0, 1, count) - (np.arange(count) == count // 3))
        truth = np.stack([resample(image, move, np.array([move, -move / 2]), 3) for move in moves])
    return Series(np.abs(truth), body, 1 / snr)


def real(name: str, snr: float) -> Series:
    """`snr` is that of the weighted volumes."""
    truth = load(f"series/{name}_dwi").T[:, 4:12].astype(float)
    weighted = truth[1:].mean(axis=0)
    body = ndimage.binary_fill_holes(weighted > 0.3 * weighted.max() / 2, np.ones((1, 3, 3)))
    return Series(truth, body, weighted[body].mean() / snr)


def spots(body: np.ndarray, size: tuple[int, int, int]) -> np.ndarray:
    """Four boxes inside the body."""
    where, centre = np.zeros(body.shape), np.array(ndimage.center_of_mass(body), int)
    for offset in ((0, -9, -8), (0, 10, -9), (-1, -8, 9), (-1, 9, 8)):
        corner = centre + offset - np.array(size) // 2
        where[*(slice(at, at + side) for at, side in zip(corner, size, strict=True))] = 1
    return where


def activation(name: str) -> Series:
    series = time_points(name, 60, 20)
    return series.with_change(spots(series.body, (3, 5, 5)), np.arange(60) // 10 % 2 - 0.5)


def spin_labels(name: str) -> Series:
    """Label and control differ by half a σ in the brighter half of the brain."""
    _, rank, body = brain(name)
    return time_points(name, 40, 30).with_change(body * (rank > 0.5), (np.arange(40) % 2 - 0.5) / 2)


def lesion(series: Series) -> Series:
    course = 3.0 * (np.arange(len(series.truth)) == 5)
    return series.with_change(spots(series.body, (2, 4, 4)), course)


def with_unrelated_spots(
    series: Series, size: tuple[int, int, int], height: float, *, once: bool
) -> Series:
    """Each is `height` σ brighter in one volume of its own, or else in a random half of them."""
    rng, count = np.random.default_rng(0), len(series.truth)
    course = np.arange(count) == 0 if once else np.arange(count) % 2 - 0.5
    labels, found = ndimage.label(spots(series.body, size))
    change = sum(
        np.multiply.outer(height * series.sigma * rng.permutation(course), labels == label + 1)
        for label in range(found)
    )
    return replace(series, truth=series.truth + change, change=change)


def cases(name: str) -> dict[str, Series]:
    """`name` is the clean volume that the made-up series start from."""
    return {
        "Canon diffusion, 13, SNR 5": real("canon", 5),
        "Canon diffusion, 13, SNR 10": real("canon", 10),
        "Toshiba diffusion, 13, SNR 5": real("toshiba", 5),
        "Toshiba diffusion, 13, SNR 10": real("toshiba", 10),
        "Diffusion, 7": diffusion(name, 7, 20),
        "Diffusion, 33": diffusion(name, 33, 15),
        "Diffusion, 33, complex": diffusion(name, 33, 15).as_complex(),
        "Diffusion, 33, SNR 60": diffusion(name, 33, 60),
        "Diffusion, 100": diffusion(name, 100, 15),
        "Echoes, 3": echoes(name, 3, 20),
        "Echoes, 12": echoes(name, 12, 20),
        "Echoes, 12, complex": echoes(name, 12, 20).as_complex(0.3),
        "Echoes, 12, SNR 100": echoes(name, 12, 100),
        "Inversion times, 8": inversions(name, 8, 20),
        "Coils, 8, complex": coils(name, 8, 15),
        "Coils, 8, coupled": coils(name, 8, 15, coupling=0.3),
        "Motion of 1 pixel, 20": time_points(name, 20, 20, 1),
        "Motion of 4 pixels, 6": time_points(name, 6, 20, 4),
        "Activation, 60": activation(name),
        "Spin labels, 40": spin_labels(name),
        "Lesion in one of 33": lesion(diffusion(name, 33, 15)),
        "Lesion in one of 13, Canon": lesion(real("canon", 10)),
    }
