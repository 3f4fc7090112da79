"""The check that every artifact passes before it is put in place."""

from collections.abc import Callable

import numpy as np

from ..core.backend import keras
from ..core.errors import InputError
from ..core.types import Array
from ..simulation.phantoms import random_phantom

Size = tuple[int, int] | None

TOLERANCE_HU = 0.05
_ODD_SIZE = (67, 53)


def sample_batch(size: Size, count: int = 2) -> Array:
    """Noisy phantoms with a corner of padding and a pixel of metal."""
    rng, shape = np.random.default_rng(0), size or _ODD_SIZE
    hu = np.stack([random_phantom(shape, rng) + rng.normal(0, 30, shape) for _ in range(count)])
    hu[:, :3, :3], hu[:, -1, -1] = -3024, 20_000
    return np.rint(hu[..., None]).astype(np.float32)


def check_agreement(cascade: keras.Model, run: Callable[[Array], list[Array]], size: Size) -> float:
    """Compare each output of an artifact with the Keras model's, and return the largest gap."""
    batch = sample_batch(size)
    with keras.device("cpu"):  # a GPU's reduced-precision products are not a reference
        expected = keras.tree.flatten(cascade(batch))
    gaps = [np.abs(a - b.numpy()).max() for a, b in zip(run(batch), expected, strict=True)]
    error_hu = float(np.max(gaps))
    if not error_hu <= TOLERANCE_HU:
        raise InputError(
            f"The export differs from the Keras model by {error_hu:.3g} HU, over the "
            f"{TOLERANCE_HU} HU allowed, so nothing was written."
        )
    return error_hu
