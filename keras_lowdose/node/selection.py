"""The filter that picks the series to denoise."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.errors import InputError

_THICKNESS_SLACK_MM = 0.005  # scanners write 0.6 as 0.600000024 and 1 as 0.99999


@dataclass(frozen=True)
class Selection:
    """A pattern matches anywhere in the Series Description, in any case; * and ? are wild."""

    wanted: tuple[str, ...] = ()
    unwanted: tuple[str, ...] = ()
    min_thickness_mm: float | None = None
    max_thickness_mm: float | None = None

    def __post_init__(self) -> None:
        if not all(pattern.strip() for pattern in (*self.wanted, *self.unwanted)):
            raise InputError("`description=` and `exclude=` take a part of a description; got ''.")
        thinnest, thickest = self._range_mm
        if not (0 <= thinnest <= thickest and thickest > 0):
            raise InputError(
                f"No slice is from {thinnest:g} to {thickest:g} mm thick. "
                "Check `min_thickness_mm=` and `max_thickness_mm=`."
            )

    @property
    def limits_thickness(self) -> bool:
        return (self.min_thickness_mm, self.max_thickness_mm) != (None, None)

    def takes_description(self, description: str) -> bool:
        is_wanted = not self.wanted or _any_matches(self.wanted, description)
        return is_wanted and not _any_matches(self.unwanted, description)

    def takes_thickness(self, thicknesses_mm: Iterable[float]) -> bool:
        """One slice in range is enough, so that a series of mixed thickness stays whole."""
        thinnest, thickest = self._range_mm
        return any(
            thinnest - _THICKNESS_SLACK_MM <= one <= thickest + _THICKNESS_SLACK_MM
            for one in thicknesses_mm
        )

    @property
    def _range_mm(self) -> tuple[float, float]:
        thickest = float("inf") if self.max_thickness_mm is None else self.max_thickness_mm
        return self.min_thickness_mm or 0, thickest


def _any_matches(patterns: Iterable[str], text: str) -> bool:
    expressions = (re.escape(one).replace(r"\*", ".*").replace(r"\?", ".") for one in patterns)
    return any(re.search(one, text, re.IGNORECASE) for one in expressions)
