"""The check that every artifact passes before it is put in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.backend import keras
from ..core.errors import InputError
from ..core.types import Array
from ..models.layout import Layout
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


def in_layout(cascade: keras.Model, hu: Any, layout: Layout) -> list[Any]:
    """The outputs of `cascade` for a tensor, all in `layout`."""
    if layout == Layout.NHWC:
        return list(keras.tree.flatten(cascade(hu)))
    outputs = keras.tree.flatten(cascade(keras.ops.transpose(hu, layout.to_keras)))
    return [keras.ops.transpose(output, layout.from_keras) for output in outputs]


def check_agreement(
    cascade: keras.Model,
    run: Callable[[Array], list[Array]],
    size: Size,
    layout: Layout = Layout.NHWC,
) -> float:
    """Compare each output of an artifact with the Keras model's, and return the largest gap."""
    batch = sample_batch(size)
    with keras.device("cpu"):  # a GPU's reduced-precision products are not a reference
        expected = keras.tree.flatten(cascade(batch))
    pairs = zip(run(layout.arrange(batch)), expected, strict=True)
    gaps = [np.abs(given - layout.arrange(wanted.numpy())).max() for given, wanted in pairs]
    error_hu = float(np.max(gaps))
    if not error_hu <= TOLERANCE_HU:
        raise InputError(
            f"The export differs from the Keras model by {error_hu:.3g} HU, over the "
            f"{TOLERANCE_HU} HU allowed, so nothing was written."
        )
    return error_hu
