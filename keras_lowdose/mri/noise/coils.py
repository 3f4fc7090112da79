"""Whether a magnitude shows a noise floor beyond doubt, and of how many coils.

Two things count: a background that frames the body, and dark tissue that lies on the floor of one
coil. Near its floor a magnitude varies less than in bright tissue, and is skewed, so either must
also explain both better than no floor does.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...core.types import Array
from .blocks import Blocks, dct_basis
from .cells import Cells, weighted_means
from .correlation import Correlations
from .field import EVEN, Field, Smoother
from .floor import MOST_COILS, coils_with_level, floor_of
from .model import UNPROVEN_FLOOR, Correlation
from .skew import Skew

_MARGIN = 1.5
"""The evidence, as a log likelihood, that a floor takes to be believed."""
_UNEVEN_COST = 1.0
_REACHED = 2.6
"""Mean over deviation in tissue whose signal is 1.8 σ. With none at all, it is 1.9."""
_NEARLY_ONE = 1.2
_CAUTION = 0.92
"""Near the floor of one coil, σ reads some per cent high unless a background gives it."""
_FADING = (0.1, 0.45)
"""Blocks just above the background for each one in it: at a sharp outline, and at none."""
_DOUBT_OF_RISE = 0.1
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

    def floor_over(self, sigma: Array, blocks: Blocks) -> Array | float:
        """The floor's σ over the `field`'s `sigma`. A rise that no background shows errs low."""
        scale = self.floor_scale * float(np.exp(self.field.dark_offset))
        if self.background is None or self.field.is_even or not self.background.any():
            return scale
        shown = np.median(self.field.at_blocks(blocks)[self.background])
        return scale * np.minimum(shown / sigma, 1) ** _DOUBT_OF_RISE

    @property
    def source(self) -> str:
        if self.coils is None:
            return UNPROVEN_FLOOR
        return "the dark tissue" if self.background is None else "the background"


class FloorSearch:
    def __init__(self, blocks: Blocks, cells: Cells, found: Correlations) -> None:
        self.blocks, self.cells, self.smoother = blocks, cells, Smoother(cells.readings)
        self.no_floor = Fit(self.smoother.fit(cells.log_deviation))
        self.even = Smoother(cells.readings, shapes=(EVEN,))
        is_dark = cells.readings.is_dark[cells.group]
        self.skews = [
            Skew.of(blocks, cells, found.background, is_dark),
            Skew.of(blocks, cells, found.tissue, ~is_dark),
        ]
        self.block_noise = _noise_of_mean(blocks.side, found.background)

    def best(self) -> Fit:
        one, several = self._one_coil(), self._several_coils()
        plain, single = self._evidence(self.no_floor), self._evidence(one)
        is_framed, coils = several.background is not None, several.coils or 1
        if is_framed and _NEARLY_ONE < coils < MOST_COILS:
            # The flat surround of a map varies less than its bright parts too, but is not skewed.
            of_frame = self.skews[0]
            is_skewed = of_frame.evidence(self._skews(several)) > of_frame.evidence(0) - _MARGIN
            if is_skewed and self._evidence(several) > max(plain, single) + _MARGIN:
                return self._on_background(several)
        if single < plain + _MARGIN:
            return self.no_floor
        if is_framed and coils < 1.1 * _NEARLY_ONE:
            return self._on_background(replace(one, background=several.background))
        is_reached = self.cells.mean < _REACHED * np.exp(self.cells.log_deviation)
        if is_reached[self.cells.group].mean() < 0.02:
            return self.no_floor
        return replace(one, floor_scale=one.floor_scale * _CAUTION)

    def _evidence(self, fit: Fit) -> float:
        return fit.field.evidence + sum(skew.evidence(self._skews(fit)) for skew in self.skews)

    def _skews(self, fit: Fit) -> Array | float:
        """What each block's would be."""
        if fit.coils is None:
            return 0.0
        sigma = np.exp(fit.field.of_floor)[self.cells.group]
        return floor_of(fit.coils).skew_at(self.blocks.mean / sigma)

    def _log_sigma(self, coils: float, field: Field, lift: float = 0.0) -> Array:
        """Each cell's reading, made up for how much less a magnitude varies near this floor."""
        variance = floor_of(coils).variance_at(self.cells.mean / np.exp(field.of_floor + lift))
        return self.cells.log_deviation - np.log(variance) / 2

    def _one_coil(self) -> Fit:
        field = self.no_floor.field
        # From below, σ would stall at the floor. So it starts no lower than that of the tissue.
        for lift in (max(0.3, -field.dark_offset), *[0] * _ROUNDS):
            field = self.smoother.fit(self._log_sigma(1.0, field, lift))
        darkest, _ = self._darkest(field)
        return Fit(field, 1.0, float(np.clip(darkest / floor_of(1.0).level, 0.01, 1)))

    def _several_coils(self) -> Fit:
        """Near the floor, a map that follows the brightness confirms itself. So an even one, which
        would not be reached from there, is tried too."""
        fits = []
        for smoother in (self.even, self.smoother):
            field = smoother.fit(self.cells.log_deviation)
            for _ in range(_ROUNDS):
                coils = coils_with_level(self._darkest(field)[0])
                field = smoother.fit(self._log_sigma(coils, field))
            darkest, background = self._darkest(field)
            fits.append(Fit(field, coils_with_level(darkest), background=background))
        even, free = fits
        return even if even.field.evidence > free.field.evidence - _UNEVEN_COST else free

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
        if means.min() < plateau - 3 * width:  # something is darker, so this holds signal
            return min(plateau, np.quantile(means, 0.01)), None
        has_body = np.mean(means > plateau + 2 * width) > 0.02
        return plateau, on_plateau if has_body and self.blocks.frames(on_plateau) else None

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
        # Where the body fades into the background, some of that is dim tissue: err low.
        width = 2 * self.block_noise
        above = np.histogram(excess, [-width, width, 3 * width])[0]
        fading = above[1] / max(above[0], 1)
        if fading > _FADING[1] and fit.coils > 1:
            return self.no_floor
        hidden = width * np.interp(fading, _FADING, (0, 1))
        return Fit(field, fit.coils, float(1 - hidden / level), background)


def _noise_of_mean(side: int, correlation: Correlation) -> float:
    """Of a square of voxels at the floor, where each has a variance of about half σ²."""
    gains = [correlation.variances(axis, dct_basis(side))[0] / side for axis in (1, 2)]
    return float(np.sqrt(0.5 * np.prod(gains)))
