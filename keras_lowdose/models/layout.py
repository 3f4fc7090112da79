"""Where an exported graph has its channel axis. The Keras model has it last."""

from enum import StrEnum
from typing import TypeVar

from ..core.errors import InputError
from ..core.types import Array

T = TypeVar("T")


class Layout(StrEnum):
    NHWC = "nhwc"
    NCHW = "nchw"

    @classmethod
    def named(cls, name: str) -> "Layout":
        try:
            return cls(str(name).lower())
        except ValueError:
            raise InputError(f"`layout=` is nhwc or nchw; got {name!r}.") from None

    @property
    def from_keras(self) -> tuple[int, ...]:
        """The axes for `transpose`."""
        return tuple(map(Layout.NHWC.index, self))

    @property
    def to_keras(self) -> tuple[int, ...]:
        return tuple(map(self.index, Layout.NHWC))

    def shape(self, batch: T, height: T, width: T) -> tuple[T | int, ...]:
        return tuple((batch, height, width, 1)[axis] for axis in self.from_keras)

    def arrange(self, keras_batch: Array) -> Array:
        """With one channel, the values keep their order in memory."""
        return keras_batch.reshape(self.shape(*keras_batch.shape[:3]))
