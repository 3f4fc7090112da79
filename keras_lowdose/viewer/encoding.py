"""One image as compact text, which volume.js unpacks.

Values become whole multiples of a step, counted from 1 at the lowest; 0 stands for no value. Each
is replaced by its difference from the neighbours above and to the left, with the sign in the
lowest bit. The differences are deflated one byte plane after another, and written as base64.
"""

import base64
import zlib
from dataclasses import dataclass

import numpy as np

from ..core.types import Image

_MOST_STEPS = 2**27
"""Either side of zero, so that the differences fit 31 bits."""


@dataclass(frozen=True)
class Packed:
    lowest: int
    """In steps."""
    step: float
    base64: str


def pack(image: Image, step: float) -> Packed:
    """Round to `step`. Whole numbers need no finer step than 1."""
    has_value = np.isfinite(image)
    values = np.where(has_value, image, 0).astype(np.float64)
    if step < 1 and np.array_equal(values, np.rint(values)):
        step = 1.0
    steps = np.rint(values.clip(-_MOST_STEPS * step, _MOST_STEPS * step) / step).astype(np.int32)
    lowest = int(steps.min())
    codes = np.where(has_value, steps - lowest + 1, 0)

    zero = np.int32(0)
    rises = np.diff(np.diff(codes, axis=0, prepend=zero), axis=1, prepend=zero)
    zigzag = np.ascontiguousarray((rises << 1) ^ (rises >> 31), "<i4")
    byte_count = (int(zigzag.max()).bit_length() + 7) // 8
    byte_planes = zigzag.view(np.uint8).reshape(-1, 4).T[:byte_count]

    deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no repeats worth searching for
    deflated = deflate.compress(byte_planes.tobytes()) + deflate.flush()
    return Packed(lowest, step, base64.b64encode(deflated).decode())
