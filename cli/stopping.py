"""Leaving on Ctrl-C, SIGTERM or SIGHUP through the code that removes unfinished output."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.05


@contextmanager
def stoppable() -> Iterator[None]:
    """After a signal the block ends quietly, with 128 + its number, whatever is raised.

    TensorFlow, while it traces or loads, turns the interruption into errors of its own.
    """
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        # A closing terminal sends SIGHUP twice, and the second would cut the clean-up short.
        if signal.Signals(number).name == "SIGHUP" and received:
            return
        received.append(number)
        raise KeyboardInterrupt

    def retry_if_swallowed(unraisable: Any) -> None:
        """Python drops an exception that is raised inside a finaliser or a weak reference."""
        if received and issubclass(unraisable.exc_type, KeyboardInterrupt):
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [received.pop()]).start()
        elif not received:
            report(unraisable)

    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    report, sys.unraisablehook = sys.unraisablehook, retry_if_swallowed
    try:
        yield
    except BaseException as error:
        finished = isinstance(error, SystemExit) and not error.code
        if received and not finished:
            sys.exit(128 + received[0])
        raise
    finally:
        sys.unraisablehook = report
