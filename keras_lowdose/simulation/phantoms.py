"""Noise-free images made of ellipses."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..core.types import Array
from ..scans.hounsfield import AIR_HU


def ellipse(
    shape: tuple[int, ...], centre: ArrayLike, radii: ArrayLike, angle: float = 0, edge: float = 1
) -> tuple[tuple[slice, ...], Array]:
    """A box in an image of `shape`, and the share of each pixel in it that the ellipse covers.

    All lengths are pixels, (row, column). The share falls from 1 to 0 over a width of `edge`.
    """
    middle, axes = np.asarray(centre, float), np.asarray(radii, float)
    reach = axes.max() + edge + 1
    low, high = (np.clip(middle + side * reach, 0, shape).astype(int) for side in (-1, 1))
    box = tuple(map(slice, low, high))
    down, across = (grid - offset for grid, offset in zip(np.ogrid[box], middle, strict=True))
    cos, sin = np.cos(angle), np.sin(angle)
    radius = np.hypot((cos * down + sin * across) / axes[0], (cos * across - sin * down) / axes[1])
    return box, np.clip(0.5 + (1 - radius) * axes.min() / edge, 0, 1)


def paint(image: Array, hu: float, box: tuple[slice, ...], cover: Array | float) -> None:
    image[box] += (hu - image[box]) * cover


def random_phantom(shape: tuple[int, ...], rng: np.random.Generator, inserts: int = 70) -> Array:
    """A body with inserts from air to dense bone, with hard or soft edges."""
    size, edge = np.array(shape), rng.choice([1e-3, 1.0])
    image = np.full(shape, rng.choice([AIR_HU, -1024]), np.float32)
    body = ellipse(shape, size / 2, size * rng.uniform(0.3, 0.48, 2), 0, edge)
    paint(image, rng.uniform(-100, 120), *body)
    for radius in np.sort(np.exp(rng.uniform(np.log(1.5), np.log(70), inserts)))[::-1]:
        hu = rng.uniform(-1000, 2500) if rng.random() < 0.4 else rng.uniform(-120, 200)
        centre, radii = size * rng.uniform(0.12, 0.88, 2), radius * rng.uniform(0.5, 1.2, 2)
        box, cover = ellipse(shape, centre, radii, rng.uniform(0, np.pi), edge)
        paint(image, hu, box, 1.0 if rng.random() < 0.15 else cover)
    return ndimage.gaussian_filter(image, rng.choice([0, 0, 0.6, 1.2]))
