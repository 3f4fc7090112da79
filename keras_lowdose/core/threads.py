"""How many cores there are to use, and work spread over them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from threadpoolctl import threadpool_limits

from .errors import InputError

A = TypeVar("A")
B = TypeVar("B")

_chosen: int | None = None


def usable_cores() -> int:
    """How many threads may compute at once: see `set_threads`."""
    from joblib import cpu_count  # it knows the affinity mask and a container's CPU quota

    return min(_chosen, cpu_count()) if _chosen else int(cpu_count())


def cpu_device() -> str:
    """For the user, where no GPU computes."""
    return f"CPU ({usable_cores()} thread{'s' * (usable_cores() > 1)})"


def set_threads(threads: int | None) -> None:
    """Compute on at most this many threads from now on, in the whole process.

    None means every core that the process may use, within a container's CPU quota.
    TensorFlow's pools are fixed once it has run, so call this before training.
    """
    global _chosen
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"`threads=` is a whole number of 1 or more; got {threads!r}.")
    _chosen = threads and int(threads)
    if threads or "OMP_NUM_THREADS" not in os.environ:
        threadpool_limits(usable_cores())
        os.environ["OMP_NUM_THREADS"] = str(usable_cores())  # for libraries that load later


def map_ahead(work: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[B]:
    """`map` on threads, in order, with only a few items in memory.

    The caller's thread draws the items and consumes the results while the workers compute.
    """
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
