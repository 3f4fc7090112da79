"""When to try again."""

from dataclasses import dataclass
from time import monotonic

from . import limits


@dataclass
class BackOff:
    """A pause that doubles with every failure, up to the longest."""

    _pause_seconds: float = 0.0
    _due_at: float = 0.0

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due_at

    def fail(self) -> None:
        doubled = 2 * self._pause_seconds or limits.FIRST_RETRY_SECONDS
        self._pause_seconds = min(doubled, limits.LONGEST_RETRY_SECONDS)
        self._due_at = monotonic() + self._pause_seconds
