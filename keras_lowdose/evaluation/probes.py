"""The physical checks of one method, gathered over slices."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.results import Result
from ..core.types import Array, Spacing
from . import physics
from .physics import DISCS, EDGE_DISC, FREQUENCIES, Disc


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the checks look in one slice. Each list in `rounds` is inserted for one extra run."""

    spacing_mm: Spacing
    tissues: dict[str, Array]
    body: Array
    rounds: list[list[Disc]]

    @classmethod
    def of(cls, reference: Array, inside: Array, spacing_mm: Spacing, insert: bool) -> "Layout":
        smooth = ndimage.gaussian_filter(reference, 2)
        body = inside & (smooth > -150) & (smooth < 250)
        sites = physics.disc_sites(reference, inside, spacing_mm, 9.0) if insert else []
        radii = [physics.radius_mm(reference.shape, site, spacing_mm) for site in sites]
        rounds = []
        if radii:
            # The edge disc takes the roomiest site. Few sites take more rounds, up to a limit.
            kinds = [EDGE_DISC, *DISCS]
            for first in range(0, len(kinds), len(radii))[:4]:
                turn = enumerate(radii, start=first)
                rounds.append([Disc(*kinds[at % len(kinds)], radius) for at, radius in turn])
        return cls(spacing_mm, physics.tissue_masks(reference, inside), body, rounds)


@dataclass(frozen=True)
class Kept(Result):
    """The share of their contrast that so many `discs` of one kind kept."""

    diameter_mm: float
    contrast_hu: float
    share: float
    discs: int


@dataclass
class Probes:
    _errors: dict[str, Array] = field(default_factory=lambda: defaultdict(lambda: np.zeros(2)))
    _power: Array = field(default_factory=lambda: np.zeros((2, len(FREQUENCIES))))
    _kept: dict[tuple[float, float], list[float]] = field(default_factory=lambda: defaultdict(list))
    _edges: list[Array] = field(default_factory=list)
    _nyquist: float = np.inf

    def add_error(self, error: Array, layout: Layout) -> None:
        """`error` is the result minus the full-dose slice."""
        for name, mask in layout.tissues.items():
            self._errors[name] += error[mask].sum(), mask.sum()
        spectra = physics.noise_spectra(error, layout.body, layout.spacing_mm)
        self._power += np.nansum(spectra, axis=0), np.isfinite(spectra).sum(axis=0)

    def add_response(self, response: Array, discs: list[Disc], layout: Layout) -> None:
        self._nyquist = min(self._nyquist, 0.5 / max(layout.spacing_mm))
        for disc in discs:
            if (disc.diameter_mm, disc.contrast_hu) == EDGE_DISC:
                self._edges.append(disc.edge_samples(response))
            else:
                self._kept[disc.diameter_mm, disc.contrast_hu].append(disc.contrast_kept(response))

    def fields(self) -> dict[str, Any]:
        """A check that the slices gave no place for is None or left out."""
        reached = self._power[1] > 0
        spectrum = np.where(reached, self._power[0] / self._power[1].clip(1), np.nan)
        edges = np.concatenate(self._edges, axis=1) if self._edges else None
        return {
            "bias_hu": {
                name: float(total / n) if n else None for name, (total, n) in self._errors.items()
            },
            "contrast_kept": [
                Kept(size, hu, float(np.mean(kept)), len(kept))
                for (size, hu), kept in sorted(self._kept.items())
            ],
            "ttf50_per_mm": None if edges is None else physics.ttf50(edges, self._nyquist),
            "ttf_limit_per_mm": None if edges is None else self._nyquist,
            "nps": physics.Spectrum.of(spectrum),
            "nps_mean_per_mm": physics.mean_frequency(spectrum),
        }
