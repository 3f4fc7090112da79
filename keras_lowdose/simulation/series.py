"""Add noise to the slices of one series, on every core."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import numpy as np

from ..core.errors import InputError
from ..core.threads import map_ahead, usable_cores
from ..core.types import Image, Spacing
from ..scans.hounsfield import as_seen, measured
from ..scans.series import Slice
from .dose import Calibration, add_noise, measure_noise

_PIXELS_AT_ONCE = 2**23
"""Bounds the memory: 32 threads at 512 x 512, and two at 2048 x 2048."""


def lower_dose(
    read: Callable[[int], Slice],
    spacings_mm: Sequence[Spacing],
    dose: float,
    seed: Sequence[int],
    name: str,
) -> Iterator[Image]:
    """Each slice draws from `seed` and its own index, so the threads' order changes nothing.

    A slice with nothing to measure in, such as air above the head, takes the calibration of the
    slice before it, or else that of the first slice that has one.
    """
    if dose == 1:
        yield from (read(index).values for index in range(len(spacings_mm)))
        return
    first, calibration, pixels = _first_calibration(read, spacings_mm, name)

    def tasks() -> Iterator[tuple[int, Slice, Future[Calibration], Future[Calibration]]]:
        before = Future[Calibration]()
        before.set_result(calibration)
        for index in range(len(spacings_mm)):
            own = Future[Calibration]()
            yield index, read(index), before, own
            before = own

    def work(task: tuple[int, Slice, Future[Calibration], Future[Calibration]]) -> Image:
        index, piece, before, own = task
        try:
            seen = as_seen(piece)
            found = measure_noise(seen, spacings_mm[index]) if index > first else None
            own.set_result(found or before.result())
        finally:
            own.cancel()  # after a failure, the next slice must not wait for ever
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[index]))
        noisy = add_noise(seen, own.result().draw(seen, spacings_mm[index], dose, rng))
        return piece.values + (noisy - seen) * measured(piece)

    yield from map_ahead(work, tasks(), min(usable_cores(), math.ceil(_PIXELS_AT_ONCE / pixels)))


def _first_calibration(
    read: Callable[[int], Slice], spacings_mm: Sequence[Spacing], name: str
) -> tuple[int, Calibration, int]:
    """The first slice that can be measured: its index, its calibration and its size."""
    for index, spacing_mm in enumerate(spacings_mm):
        seen = as_seen(read(index))
        if calibration := measure_noise(seen, spacing_mm):
            return index, calibration, seen.size
    raise InputError(
        f"{name} has no noisy soft tissue or water, so its own dose cannot be measured."
    )
