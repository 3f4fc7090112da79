"""Confidence intervals from samples that are not independent: a jackknife over whole groups."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ...core.results import Result
from ...core.types import Array

UNITS = ("patients", "slabs", "regions")
"""What may be left out whole, largest first."""
FEWEST_GROUPS = 8
_MOST_GROUPS = 20


@dataclass(frozen=True)
class Estimate(Result):
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, replicates: Array) -> "Estimate":
        """From the value on all groups, followed by that without each group in turn."""
        value, without = float(replicates[0]), replicates[1:]
        freedom = len(without) - 1
        reach = float(special.stdtrit(freedom, 0.975) * np.sqrt(freedom * without.var()))
        return cls(value, value - reach, value + reach)

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def group_sites(places: Array) -> tuple[str, Array] | None:
    """The largest of `UNITS` of which there are enough, and each site's group.

    `places` is [site, 4]: the patient, the slab of slices, and the region's row and column. Sites
    in one unit share anatomy and the scan's own noise, so no unit is split between groups.
    """
    for unit, columns in zip(UNITS, (1, 2, 4), strict=True):
        _, units, sizes = np.unique(
            places[:, :columns], axis=0, return_inverse=True, return_counts=True
        )
        sites_before = np.cumsum(sizes) - sizes
        _, merged = np.unique(sites_before * _MOST_GROUPS // len(places), return_inverse=True)
        if merged.max() + 1 >= FEWEST_GROUPS:
            return unit, merged[units.ravel()]
    return None
