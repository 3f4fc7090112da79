"""Match low-dose scans to their full-dose twins, slice by slice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.types import Array, StrPath
from .array_series import ArraySeries
from .bids import source_name
from .hounsfield import AIR_HU, measured
from .in_memory import as_scan, ct_slices
from .series import Scan, Series, Slice
from .trees import find_ct_tree

Source = StrPath | Scan | Array
Sources = Source | Sequence[Source]


@dataclass(frozen=True, eq=False)
class Pair:
    """Slice i of `low` lies where slice i of `full` does. Without `low`, noise is simulated."""

    low: Series | None
    full: Series

    def read(self, index: int) -> tuple[Slice | None, Slice]:
        full = self.full.read(index)
        if self.low is None:
            return None, full
        low = self.low.read(index)
        if fault := misalignment(low, full):
            raise InputError(
                f"Slice {index + 1} of {self.low.name} does not line up with {self.full.name}: "
                f"{fault}. A pair must be one scan at two doses."
            )
        if self._is_swapped:
            raise InputError(
                f"{self.full.name} is noisier than its twin {self.low.name}. "
                "Swap `low=` and `full=`."
            )
        return low, full

    @cached_property
    def _is_swapped(self) -> bool:
        """Judged once, on slices from all along the scan, since some may hold only air."""
        assert self.low is not None
        indices = {int(share * len(self.full)) for share in (0.2, 0.5, 0.8)}
        noise = sum(_fine_variances(self.low.read(at), self.full.read(at)) for at in indices)
        low, full, difference = np.asarray(noise)
        # Noise added to a scan raises its variance by all of the difference's; a second scan at
        # half the dose, by a third of it.
        return bool(full - low > 0.25 * difference + 0.03 * low)

    def release(self) -> None:
        for series in filter(None, (self.low, self.full)):
            series.release()


def as_list(sources: Sources | None) -> list[Source]:
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]  # type: ignore[list-item]


def paths_of(*sides: Sources | None) -> list[Path]:
    return [Path(s) for side in sides for s in as_list(side) if isinstance(s, str | PathLike)]


def find_pairs(
    low: Sources | None, full: Sources, *, assume_hu: bool = False, progress: Progress = silent
) -> list[Pair]:
    """The n-th `low` belongs to the n-th `full`; a `full` past the last `low` has no twin."""
    lows, fulls = as_list(low), as_list(full)
    if len(lows) > len(fulls) or not fulls:
        raise InputError(f"Each `low=` needs its own `full=`; got {len(lows)} and {len(fulls)}.")
    pairs: list[Pair] = []
    for place, source in enumerate(fulls):
        references = _open(source, f"full-dose array {place + 1}", assume_hu, progress)
        if place < len(lows):
            noisy = _open(lows[place], f"low-dose array {place + 1}", assume_hu, progress)
            pairs += _match(noisy, references)
        else:
            pairs += [Pair(None, series) for series in references]
    return pairs


def find_results(
    name: str,
    sources: Sources,
    pairs: Sequence[Pair],
    *,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> list[Series]:
    """What a tool made of each pair's low-dose scan. Its pixels may differ in any way.

    One source for each pair goes by order. In a tree, a result lies at its scan's path or, since
    tools rename files, is the only one at its scan's position in the patient.
    """
    opened = [
        _open(source, f"The array of {name}", assume_hu, progress) for source in as_list(sources)
    ]
    unused = [series for found in opened for series in found]
    by_order = len(opened) == len(unused) == len(pairs)
    results = []
    for pair in pairs:
        scan = pair.low or pair.full
        matches = unused if by_order else [s for s in unused if _place(s) == _place(scan)]
        if not matches and sum(not _difference(other.full, scan) for other in pairs) == 1:
            matches = [series for series in unused if not _difference(series, scan)]
            matches = matches if len(matches) == 1 else []
        if not matches:
            raise InputError(
                f"{name} has no result that clearly belongs to {scan.name}. "
                f"Put one at {scan.relative} in its folder."
            )
        if fault := _difference(matches[0], scan):
            raise InputError(
                f"{matches[0].name} does not match {scan.name}: {fault}. "
                "Save the result with that scan's size and geometry."
            )
        results.append(matches[0])
        unused.remove(matches[0])
    return results


def _place(series: Series) -> str:
    """Where a scan lies in its tree, which its twin and its results share."""
    return source_name(str(series.relative))


def _open(source: Source, name: str, assume_hu: bool, progress: Progress) -> list[Series]:
    if isinstance(source, str | PathLike):
        series = find_ct_tree(Path(source), assume_hu=assume_hu, progress=progress).series
        series[0].release()
        return series
    scan = as_scan(source)
    like = scan.source if isinstance(scan, Scan) else None
    return [ArraySeries(ct_slices(scan, assume_hu), name, like)]


def _match(lows: list[Series], fulls: list[Series]) -> Iterator[Pair]:
    places: dict[str, tuple[list[Series], list[Series]]] = defaultdict(lambda: ([], []))
    for side, tree in enumerate((lows, fulls)):
        for series in tree:
            places["" if len(lows) == len(fulls) == 1 else _place(series)][side].append(series)
    for low, full in places.values():
        if len(low) > 1 or len(full) > 1:
            names = " and ".join(series.name for series in max(low, full, key=len)[:2])
            raise InputError(f"{names} share a path, so pairs are unclear. Give each a folder.")
        if not (low and full):
            (alone,), other = low or full, (fulls if low else lows)[0].root
            raise InputError(f"{alone.name} has no twin at {other / alone.relative}.")
        if fault := _difference(low[0], full[0]):
            raise InputError(f"{low[0].name} and {full[0].name} are not a pair: {fault}.")
        yield Pair(low[0], full[0])


def _difference(first: Series, second: Series) -> str | None:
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


def misalignment(low: Slice, full: Slice) -> str | None:
    """Why the difference of two slices is not just noise, if it is not.

    Noise is much the same at an edge as beside it, and is fine-grained. A shift or another kernel
    shows at the edges, another slice in coarse shapes, and another calibration in the mean.
    """
    inside = measured(low) & measured(full)
    reference = np.where(inside, full.values, 0).astype(np.float32)
    difference = np.where(inside, low.values, 0).astype(np.float32) - reference
    body = ndimage.minimum_filter(inside, 7) & (ndimage.uniform_filter(reference, 5) > -800)
    if body.sum() < 1000:
        return None
    mean, spread = difference[body].mean(), difference[body].std()
    if abs(mean) > 5 + 0.25 * spread:
        return f"their values differ by {mean:.0f} HU on average"
    middle = ndimage.uniform_filter(reference + difference / 2, 3)
    steepness = np.hypot(*np.gradient(middle))[body]
    power = ndimage.uniform_filter(difference, 3)[body] ** 2
    gentle, steep = np.quantile(steepness, [0.5, 0.95])
    at_edges, elsewhere = power[steepness >= steep].mean(), power[steepness <= gentle].mean()
    coarse = ndimage.uniform_filter(difference, 11)[body].std()
    if at_edges > 4 * elsewhere + 4 or coarse > 10 + 0.4 * spread:
        return "their difference shows anatomy"
    return None


def _fine_variances(low: Slice, full: Slice) -> Array:
    """The fine detail's variance in the flatter half of the tissue: low, full, their difference."""
    inside = measured(low) & measured(full)
    images = np.where(inside, [low.values, full.values], AIR_HU).astype(np.float32)
    smooth = ndimage.uniform_filter(images, 7, axes=(1, 2))
    middle = smooth.mean(axis=0)
    tissue = ndimage.minimum_filter(middle, 7) > -300
    if tissue.sum() < 400:
        return np.zeros(3)
    relief = ndimage.morphological_gradient(middle, 7)
    flat = tissue & (relief <= np.median(relief[tissue]))
    fine_low, fine_full = (images - smooth)[:, flat]
    return np.var([fine_low, fine_full, fine_low - fine_full], axis=1)
