"""What every file of named arrays can do."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....core.types import Array


class Variable(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.shape))} {self.dtype.name}"


class Store(ABC):
    """Opening one reads only the headers of its variables."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.variables: dict[str, Variable] = {}
        """The arrays of numbers, a struct's as NAME.FIELD. All else is only ever copied."""
        self._list()

    def numbers(self, name: str) -> Array:
        """The few real numbers of a parameter; none where it is missing or something else."""
        variable = self.variables.get(name)
        if not variable or variable.dtype.kind == "c" or math.prod(variable.shape) > 16:
            return np.zeros(0)
        return self.read(name).ravel().astype(float)

    @abstractmethod
    def _list(self) -> None: ...

    @abstractmethod
    def read(self, name: str) -> Array: ...

    @abstractmethod
    def copy_with(self, name: str, values: Array, out: Path) -> None:
        """Write the whole file again, with new values for one variable."""
