"""Every method on every slice of an evaluation."""

import time

import numpy as np

from ..core.errors import InputError
from ..core.types import Array, Image
from ..inference.noise import sampled_indices
from ..scans.hounsfield import AIR_HU, measured
from ..scans.pairs import Pair
from ..scans.series import Series, Slice
from .methods import Run
from .pictures import Pictures
from .probes import Layout
from .tally import Noise, Tally


class Scoring:
    """Call `add` for each of `places`, in order. Each list in `tallies` is one method's blends."""

    def __init__(self, tallies: list[list[Tally]], pairs: list[Pair], disc_slices: int) -> None:
        self.tallies, self._pairs = tallies, pairs
        self.places = [
            (n, index) for n, pair in enumerate(pairs) for index in range(len(pair.full))
        ]
        self.scored: list[tuple[int, int]] = []
        self.full_dose_noise = Noise()
        count = min(disc_slices, len(self.places))
        middles = (int((k + 0.5) * len(self.places) / count) for k in range(count))
        self._with_discs = {self.places[at] for at in middles}
        self._sources: list[Run | Series] = []
        # The report shows the first method as a user would get it.
        first = next((g for g in tallies[1:] if g[0].method.quote != "never"), tallies[0])
        self._shown = first[0] if first[0].method.quote == "plain" else first[-1]
        self.pictures = Pictures(self._shown.name, pairs)

    def add(self, scan: int, index: int) -> None:
        if index == 0:
            self._start_scan(scan)
        self._score(scan, index)
        if index + 1 == len(self._pairs[scan].full):
            self._end_scan(scan)

    def _start_scan(self, scan: int) -> None:
        self._sources = []
        for group in self.tallies:
            source, setting = group[0].method.for_scan(scan, self._pairs[scan])
            self._sources.append(source)
            for tally in group:
                tally.settings.append(setting)

    def _end_scan(self, scan: int) -> None:
        self._pairs[scan].release()
        self.full_dose_noise.end_scan()
        for group, source in zip(self.tallies, self._sources, strict=True):
            if isinstance(source, Series):
                source.release()
            for tally in group:
                tally.noise.end_scan()

    def _score(self, scan: int, index: int) -> None:
        pair = self._pairs[scan]
        low, full = pair.read(index)
        assert low is not None
        inside = measured(low) & measured(full)
        if not inside[5:-5, 5:-5].any():
            return
        self.scored.append((scan, index))
        noisy, reference = (np.where(inside, piece.values, AIR_HU) for piece in (low, full))
        spacing_mm = pair.full.planes[index].spacing_mm
        layout = Layout.of(reference, inside, spacing_mm, (scan, index) in self._with_discs)
        reads_noise = index in sampled_indices(len(pair.full))
        if reads_noise:
            self.full_dose_noise.add(reference, reference, inside, spacing_mm)

        for group, source in zip(self.tallies, self._sources, strict=True):
            if isinstance(source, Series):
                change = _read_result(source, index, inside) - noisy
            else:
                change = _run(source, group, low, inside, layout)
            for tally in group:
                image = noisy + tally.blend * change
                tally.add(image, reference, inside, layout)
                if reads_noise:
                    tally.noise.add(image, reference, inside, spacing_mm)
                if tally is self._shown:
                    psnr_db = tally.scores["psnr_db"][-1]
                    self.pictures.add(scan, index, (noisy, image, reference), psnr_db)


def _run(run: Run, group: list[Tally], low: Slice, inside: Array, layout: Layout) -> Image:
    """What a method adds to the slice. Its time and its response to discs go into `group`."""
    began = time.perf_counter()
    change = np.where(inside, run(low) - low.values, 0)
    seconds = time.perf_counter() - began
    for tally in group:
        tally.seconds.append(seconds)
    for discs in layout.rounds:
        signal = np.sum([disc.signal for disc in discs], axis=0)
        marked = Slice(low.values + signal, low.padding)
        extra = np.where(inside, run(marked) - marked.values, 0) - change
        for tally in group:
            tally.probes.add_response(signal + tally.blend * extra, discs, layout)
    return change


def _read_result(series: Series, index: int, inside: Array) -> Image:
    """A result is scored on the pair's pixels, and cannot leave any out by padding them."""
    image = np.where(inside, series.read(index).values, AIR_HU)
    if not np.isfinite(image).all():
        raise InputError(f"Slice {index + 1} of {series.name} holds NaN or infinity. Repair it.")
    return image
