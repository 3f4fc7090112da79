"""Whether a magnitude has a noise floor, and of how many coils.

Near its floor a magnitude varies less than in bright tissue, and is skewed. Each candidate floor
is judged by how well it explains both, against the case of no floor at all.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...core.types import Array
from .blocks import Blocks, dct_basis
from .cells import Cells, weighted_means
from .correlation import Correlations
from .field import BROAD, EVEN, Field, Smoother
from .floor import MOST_COILS, coils_with_level, floor_of
from .model import Correlation, Noise
from .skew import Skew

_DIMMEST = np.array([0.0, 0.25, 0.4, 0.5, 0.6, 0.7])
"""The candidates of several coils: the darkest tissue's true signal over the typical tissue's."""
_USUAL_DIMMEST, _DIMMEST_SPREAD = 0.55, 0.15
"""The data hardly choose between them. This errs high, since too bright beats too dark."""
_ONE_COIL_COST, _BACKGROUND_COST = 1.5, 1.5
"""The evidence, as a log likelihood, that each kind of floor takes to be believed."""
_SHARES_OF_POWER, _SEVERAL_COILS_COSTS = (0.1, 0.3), (7.0, 3.0)
"""Without a background. A floor far below most tissue rests on a few dark cells, and costs more."""
_PROPORTIONAL_COST, _UNEVEN_COST = 2.0, 1.0
_AGAINST_BACKGROUND = 6.0
"""The evidence that a dark frame holds signal all the same."""
_SHADING_ERROR = 0.15
_NEARLY_ONE = 1.2
_CAUTION = 0.92
"""Near the floor of one coil, σ reads some per cent high unless a background gives it."""
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """The floor is that of `coils` at `floor_scale` times the σ of `field`.

    `background` marks the blocks that hold no signal, where they frame the body.
    """

    field: Field
    coils: float | None = None
    floor_scale: float = 1.0
    background: Array | None = None

    @property
    def source(self) -> str:
        if self.coils is None:
            return Noise.coils_source
        return "the dark tissue" if self.background is None else "the background"


class FloorSearch:
    def __init__(self, blocks: Blocks, cells: Cells, found: Correlations) -> None:
        self.blocks, self.cells, self.smoother = blocks, cells, Smoother(cells.readings)
        self.no_floor = Fit(self.smoother.fit(cells.log_deviation))
        self.even = Smoother(cells.readings, shapes=(EVEN,))
        is_dark, half = cells.readings.is_dark[cells.group], blocks.side // 2
        self.skews = [
            Skew.of(blocks, cells, found.background, is_dark),
            Skew.of(blocks, cells, found.tissue, ~is_dark),
        ]
        self.quarters = blocks.pixels.reshape(-1, 2, half, 2, half).mean(axis=(2, 4)).reshape(-1, 4)
        self.quarter_noise = _noise_of_mean(half, found.background)
        self.block_noise = _noise_of_mean(blocks.side, found.background)

    def best(self) -> Fit:
        one, several = self._one_coil(), [self._several_coils(dimmest) for dimmest in _DIMMEST]
        highest, odds = several[0], np.array([self._odds_of_several(fit) for fit in several])
        plain, single = self._evidence(self.no_floor), self._evidence(one)
        proportional = self._evidence(self._proportional()) - _PROPORTIONAL_COST

        is_framed = highest.background is not None
        on_background = is_framed and odds[0] > odds.max() - _AGAINST_BACKGROUND
        cost = _BACKGROUND_COST if on_background else self._cost_of_several(highest)
        if odds.max() > max(proportional, plain + cost, single + cost):
            if on_background:
                return self._on_background(highest)
            odds -= ((_DIMMEST - _USUAL_DIMMEST) / _DIMMEST_SPREAD) ** 2 / 2
            dimmest = float(special.softmax(odds) @ _DIMMEST)
            return replace(self._several_coils(dimmest), background=None)
        if max(plain, proportional) > single - _ONE_COIL_COST:
            return self.no_floor
        if is_framed and (highest.coils or 1) < 1.1 * _NEARLY_ONE:
            return self._on_background(replace(one, background=highest.background))
        return replace(one, floor_scale=one.floor_scale * _CAUTION)

    def _cost_of_several(self, fit: Fit) -> float:
        floor = floor_of(fit.coils).level * self._dark_sigma(fit.field)
        share_of_power = np.median(floor / np.maximum(self.blocks.mean, floor)) ** 2
        return float(np.interp(share_of_power, _SHARES_OF_POWER, _SEVERAL_COILS_COSTS))

    def _odds_of_several(self, fit: Fit) -> float:
        is_possible = _NEARLY_ONE < (fit.coils or 1) < MOST_COILS
        return self._evidence(fit) if is_possible else -np.inf

    def _evidence(self, fit: Fit) -> float:
        skews: Array | float = 0.0
        if fit.coils is not None:
            sigma = np.exp(fit.field.of_floor)[self.cells.group]
            skews = floor_of(fit.coils).skew_at(self.blocks.mean / sigma)
        below_the_floor = min((np.log(fit.floor_scale) / 0.1) ** 2 / 2, 10)
        return fit.field.evidence - below_the_floor + sum(s.evidence(skews) for s in self.skews)

    def _log_sigma(self, coils: float, field: Field, lift: float = 0.0) -> Array:
        """Each cell's reading, made up for how much less a magnitude varies near this floor."""
        variance = floor_of(coils).variance_at(self.cells.mean / np.exp(field.of_floor + lift))
        return self.cells.log_deviation - np.log(variance) / 2

    def _proportional(self) -> Fit:
        """Maps such as T1, and texture, vary more where they are bright, and have no floor.

        Only local contrast counts, because a floor follows broad changes of σ just as well.
        """
        brightness = np.log(np.maximum(self.cells.mean, np.exp(self.no_floor.field.fitted)))
        error, none = np.full_like(brightness, _SHADING_ERROR), np.zeros_like(brightness)
        loosely = replace(self.cells.readings, error=error, texture=none, may_differ=False)
        contrast = brightness - Smoother(loosely, shapes=(BROAD,)).fit(brightness).fitted
        return Fit(self.smoother.fit(self.cells.log_deviation - 0.85 * contrast))

    def _one_coil(self) -> Fit:
        field = self.no_floor.field
        for lift in (0.3, *[0] * _ROUNDS):  # from below, σ would stall at the floor
            field = self.smoother.fit(self._log_sigma(1.0, field, lift))
        darkest, _ = self._darkest(field)
        return Fit(field, 1.0, float(np.clip(darkest / floor_of(1.0).level, 0.01, 1)))

    def _several_coils(self, dimmest: float) -> Fit:
        """Near the floor, a map that follows the brightness confirms itself. So an even one, which
        would not be reached from there, is tried too."""
        fits = []
        for smoother in (self.even, self.smoother):
            field = smoother.fit(self.cells.log_deviation)
            for _ in range(_ROUNDS):
                coils = self._coils_under(field, dimmest)[0]
                field = smoother.fit(self._log_sigma(coils, field))
            coils, background = self._coils_under(field, dimmest)
            fits.append(Fit(field, coils, background=background))
        even, free = fits
        return even if even.field.evidence > free.field.evidence - _UNEVEN_COST else free

    def _coils_under(self, field: Field, dimmest: float) -> tuple[float, Array | None]:
        darkest, background = self._darkest(field)
        typical = np.median(self.blocks.mean / self._dark_sigma(field))
        signal = dimmest**2 * max(typical**2 - darkest**2, 0) / (1 - dimmest**2)
        return coils_with_level(np.sqrt(max(darkest**2 - signal, 0))), background

    def _dark_sigma(self, field: Field) -> Array:
        return field.at_blocks(self.blocks) * np.exp(field.dark_offset)

    def _darkest(self, field: Field) -> tuple[float, Array | None]:
        """The lowest true mean, over σ, and the blocks at that mean if they are a background."""
        sigma = self._dark_sigma(field)
        means = self.blocks.mean / sigma
        plateau = np.quantile(means, 0.03)
        width = 2 * self.block_noise + (0.005 if field.is_even else 0.04) * abs(plateau)
        for _ in range(4):
            on_plateau = np.abs(means - plateau) <= width
            plateau = means[on_plateau].mean() if on_plateau.any() else plateau
        lowest = np.quantile(self.quarters / sigma[:, None], 0.005)
        if on_plateau.mean() < 0.08 or lowest < plateau - 3 * self.quarter_noise - width:
            return min(plateau, lowest + 1.5 * self.quarter_noise), None
        has_body = np.mean(means > plateau + 2 * width) > 0.02
        return plateau, on_plateau if has_body and self.blocks.lines_the_edge(on_plateau) else None

    def _on_background(self, fit: Fit) -> Fit:
        """A background's mean gives σ far more exactly than any variance does."""
        assert fit.background is not None and fit.coils is not None
        blocks, group, old = self.blocks, self.cells.group, self.cells.readings
        level, background = floor_of(fit.coils).level, fit.background
        from_variance = self._log_sigma(fit.coils, fit.field)
        for _ in range(2):
            count = np.bincount(group, background)
            has = count >= np.maximum(0.3 * np.bincount(group), 2)
            mean = weighted_means(group, blocks.mean, background)
            position = [weighted_means(group, along, background) for along in blocks.position.T]
            error = self.block_noise / level / np.sqrt((count / blocks.overlap).clip(1)) + 0.006
            readings = replace(
                old,
                position=np.where(has[:, None], np.transpose(position), old.position),
                error=np.where(has, error, old.error),
                texture=old.texture * ~has,
            )
            from_mean = np.log(mean.clip(1e-30) / level)
            field = Smoother(readings).fit(np.where(has, from_mean, from_variance))
            excess = blocks.mean / self._dark_sigma(field) - level
            background = np.abs(excess) < 2 * self.block_noise + 0.01 * level
        return Fit(field, fit.coils, background=background)


def _noise_of_mean(side: int, correlation: Correlation) -> float:
    """Of a square of voxels at the floor, where each has a variance of about half σ²."""
    gains = [correlation.variances(axis, dct_basis(side))[0] / side for axis in (1, 2)]
    return float(np.sqrt(0.5 * np.prod(gains)))
