"""pydicom and pynetdicom quote a header's values in their warnings and in their logs."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_LIBRARIES = ("pydicom", "pynetdicom")
_mutex, _undo = threading.Lock(), ExitStack()
_nodes = 0


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Keep both from the program's log, from the first node's start to the last one's end.

    Python has no such switch for some threads only. A handler on their own loggers still hears.
    """
    global _nodes
    with _mutex:
        if not _nodes:
            _undo.enter_context(warnings.catch_warnings())
            for name in _LIBRARIES:
                warnings.filterwarnings("ignore", module=rf"{name}\b")
                logger = logging.getLogger(name)
                _undo.callback(setattr, logger, "propagate", logger.propagate)
                logger.propagate = False
        _nodes += 1
    try:
        yield
    finally:
        with _mutex:
            _nodes -= 1
            if not _nodes:
                _undo.close()
