"""Leaving on Ctrl-C, SIGTERM or SIGHUP through the code that removes unfinished output."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEAT_SECONDS = 0.2


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal raises KeyboardInterrupt, and the block ends quietly with 128 + its number.

    While TensorFlow loads or traces, it swallows that exception or turns it into its own. So the
    signal is repeated until the block has ended, and any error that follows counts as the stop.
    """
    received: list[int] = []
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(_REPEAT_SECONDS):
            _thread.interrupt_main(received[0])  # type: ignore[arg-type]

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            threading.Thread(target=repeat, daemon=True).start()
        cleaning_up = sys.exception() is not None
        if not (cleaning_up or ended.is_set() or _is_importing(frame)):
            raise KeyboardInterrupt

    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    report = sys.unraisablehook
    sys.unraisablehook = lambda dropped: None if received else report(dropped)
    try:
        yield
    except BaseException as error:
        succeeded = isinstance(error, SystemExit) and not error.code
        if received and not succeeded:
            sys.exit(128 + received[0])
        raise
    finally:
        ended.set()
        sys.unraisablehook = report


def _is_importing(frame: FrameType | None) -> bool:
    """A native module that is left half made crashes the process."""
    return any(caller.f_code.co_name == "_find_and_load" for caller, _ in walk_stack(frame))
