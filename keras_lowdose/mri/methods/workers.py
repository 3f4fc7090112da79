"""Small pieces of array work, spread over the cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from ...core.threads import usable_cores

Map = Callable[..., Iterator[Any]]


@contextmanager
def in_parallel() -> Iterator[Map]:
    """A `map` on a thread for each core. The matrices are too small for BLAS's own threads."""
    cores = usable_cores()
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        yield pool.map if cores > 1 else map
