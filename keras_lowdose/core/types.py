"""Names for the values that pass between the parts. An array's name says its axes."""

from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

StrPath: TypeAlias = str | PathLike[str]

Array: TypeAlias = NDArray[Any]
"""Any shape; the docstring beside it gives the axes."""
Image: TypeAlias = NDArray[Any]
"""[row, column]."""
Volume: TypeAlias = NDArray[Any]
"""[slice, row, column]."""
Spacing: TypeAlias = tuple[float, float]
"""Millimetres between rows, then between columns."""
