"""The one matcher: which scan a result, or a lower-dose twin, belongs to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np

from .bids import source_name
from .formats.dicom.series import DicomSeries
from .series import Series

Fit = TypeVar("Fit")

_DERIVED_NUMBER_OFFSET = 1000
"""What our DICOM output adds to the Series Number."""


def hints(source: Series | None, result: Series | None) -> tuple[bool, bool]:
    """What speaks for a match beside the geometry, the weightiest first. An array is None."""
    if source is None or result is None:
        return False, False
    is_derived = (
        isinstance(source, DicomSeries)
        and isinstance(result, DicomSeries)
        and result.number - source.number == _DERIVED_NUMBER_OFFSET
    )
    return is_derived, is_at_same_path(source, result)


def likeliest(hinted: Sequence[tuple[bool, ...]], fit: Callable[[int], Fit | None]) -> list[Fit]:
    """Of the candidates that fit, those with the best `hints`. `fit` takes a candidate's index.

    It is asked only until some do, since comparing geometry is what takes time.
    """
    ranks = defaultdict(list)
    for index, rank in enumerate(hinted):
        ranks[rank].append(index)
    for rank in sorted(ranks, reverse=True):
        if fitting := [found for found in map(fit, ranks[rank]) if found is not None]:
            return fitting
    return []


def sure_matches(sources: Sequence[Series], results: Sequence[Series]) -> dict[Series, Series]:
    """Each source's result, where they share all slices and each is the other's only likeliest."""

    def only(pairs: list[tuple[Series, Series]]) -> tuple[Series, Series] | None:
        hinted = [hints(*pair) for pair in pairs]
        best = likeliest(
            hinted, lambda index: None if geometry_difference(*pairs[index]) else pairs[index]
        )
        return best[0] if len(best) == 1 else None

    matches = {}
    for source in sources:
        pair = only([(source, result) for result in results])
        if pair and only([(other, pair[1]) for other in sources]) == pair:
            matches[source] = pair[1]
    return matches


def is_at_same_path(source: Series, result: Series) -> bool:
    return _place(source.relative) == _place(result.relative)


@lru_cache(maxsize=2**16)
def _place(relative: PurePosixPath) -> str:
    return source_name(str(relative))


def geometry_difference(first: Series, second: Series) -> str | None:
    """How two scans differ in size or position, if they do."""
    if len(first) != len(second):
        return f"they have {len(first)} and {len(second)} slices"
    for number, (a, b) in enumerate(zip(first.planes, second.planes, strict=True), start=1):
        if a.shape != b.shape:
            return f"their slices have the sizes {a.shape} and {b.shape}"
        if first.has_geometry and second.has_geometry and not a.coincides_with(b):
            apart = np.linalg.norm(a.corners_mm - b.corners_mm, axis=1).max()
            return f"slice {number} lies at positions up to {apart:.2f} mm apart"
    return None
