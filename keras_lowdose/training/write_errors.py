"""A full disk or a file-size limit as one line, whichever library ran into it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.backend import tf
from ..core.errors import InputError
from ..inference.runtime import onnxruntime

_NO_ROOM = [os.strerror(code) for code in (errno.EFBIG, errno.ENOSPC, errno.EDQUOT)]
_UNEXPLAINED = ("Protobuf serialization failed", "requested and")
"""How ONNX Runtime and NumPy report a write that fell short."""
_KINDS = (OSError, tf.errors.OpError, onnxruntime.capi.onnxruntime_pybind11_state.InvalidProtobuf)


@contextmanager
def room_explained(out: Path) -> Iterator[None]:
    try:
        yield
    except _KINDS as error:
        if not any(phrase in str(error) for phrase in (*_NO_ROOM, *_UNEXPLAINED)):
            raise
        raise InputError(
            f"{out} was not written: a disk is full, or a file-size limit was reached. Free some "
            "space there and in the temporary folder, or raise the limit (ulimit -f)."
        ) from error
