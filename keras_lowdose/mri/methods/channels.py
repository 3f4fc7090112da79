"""Complex or real images <-> real channels on a first axis."""

import numpy as np

from ...core.types import Array


def to_channels(image: Array) -> Array:
    """A real image is not copied."""
    channels = [image.real, image.imag] if np.iscomplexobj(image) else image[None]
    return np.asarray(channels, np.float32)


def from_channels(channels: Array) -> Array:
    return channels[0] + 1j * channels[1] if len(channels) == 2 else channels[0]
