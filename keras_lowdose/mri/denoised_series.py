"""The new slices of several series, each computed only when it is about to be written."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core.errors import InputError, Unavailable
from ..core.types import Array, Image, Volume
from ..scans.mr.pairing import Group
from ..scans.mr.stacks import Stack
from ..scans.series import Series
from .preview import mri_preview
from .run import Run

Slices = dict[Series, dict[int, Image]]


class CannotDenoiseError(InputError):
    """A scan was read whole, but holds nothing to learn from, such as measurable noise."""


class DenoisedSeries:
    """A study is never in memory whole: only the partners of the series at hand wait here.

    `picture` gets a preview of the largest scan, unless one is there already.
    """

    def __init__(
        self,
        groups: list[Group],
        run: Run,
        *,
        picture: Path | None = None,
        keep_sigma: bool = False,
        load: Callable[[Stack], tuple[Volume, Volume]] = Stack.load,
    ) -> None:
        self._waiting, self._run, self._load = list(groups), run, load
        self._picture, self._keep_sigma = picture, keep_sigma
        self._faults: dict[Series, InputError] = {}
        self._new: Slices = defaultdict(dict)
        self._sigma: Slices = defaultdict(dict)

    def slices(self, series: Series) -> list[Image]:
        """To be asked once for each series. An average has the slices of one volume."""
        for group in [group for group in self._waiting if series in group.series]:
            self._waiting.remove(group)
            self._denoise(group)
        if fault := self._faults.get(series):
            self._new.pop(series, None)
            raise CannotDenoiseError(str(fault)) from fault
        return [image for _, image in sorted(self._new.pop(series).items())]

    def sigma(self, series: Series) -> list[Image]:
        """The noise map of a leading series whose `slices` have been taken."""
        return [image for _, image in sorted(self._sigma.pop(series).items())]

    def _denoise(self, group: Group) -> None:
        stacks = {part: [volume[part] for volume in group.volumes] for part in group.volumes[0]}
        parts, fills = {}, {}
        for part, own in stacks.items():
            parts[part], fills[part] = self._without_padding(own)
        for series in group.series:
            series.release()

        first = group.leads[0]
        try:
            denoised = self._run.denoise(
                parts,
                group.name,
                [(lead.series.name, lead.number + 1) for lead in group.leads],
                map_of=first.label.map_of,
                may_be_repeats=not group.why_not_repeats(),
            )
        except Unavailable:
            raise
        except InputError as fault:
            self._faults |= dict.fromkeys(group.series, fault)
            return
        for part, own in stacks.items():
            for stack, new, (padding, fill) in zip(
                own, denoised.parts[part], fills[part], strict=False
            ):
                new[padding] = fill
                self._new[stack.series].update(zip(stack.indices, new, strict=True))
        if self._keep_sigma:
            for stack, sigma in zip(group.leads, denoised.main.sigma, strict=False):
                self._sigma[stack.series].update(zip(stack.indices, sigma, strict=True))
        if self._picture and not self._picture.exists() and not self._is_outdone(group):
            spacing_mm = first.series.planes[first.indices[0]].spacing_mm
            mri_preview(denoised.main, spacing_mm).save(self._picture, "PNG")

    def _is_outdone(self, group: Group) -> bool:
        size = math.prod(group.leads[0].shape)
        return any(math.prod(other.leads[0].shape) > size for other in self._waiting)

    def _without_padding(self, stacks: list[Stack]) -> tuple[Array, list[tuple[Volume, Array]]]:
        """The volumes with NaN for padding, and for each where that was and what it held."""
        volumes, fills = [], []
        for values, padding in map(self._load, stacks):
            padding = padding & (values != 0)
            volumes.append(np.where(padding, np.nan, values))
            fills.append((padding, values[padding]))
        return np.stack(volumes), fills
