"""One slice at every dose, without and with the model: the raw samples of a study.

A scan holds one fixed draw of its own noise, so repeats with simulated noise vary only in the
added part, and at the scan's own dose not at all. Each dose therefore gets twins: two images with
the same anatomy and own noise, and different added noise. Their difference holds no anatomy, and
is scaled up to the whole noise of that dose. That is exact for the input and for any linear
filter. For other methods it can only overstate the noise, so it never flatters them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.types import Array, Image, Spacing
from ...scans.hounsfield import AIR_HU, as_seen, measured
from ...scans.series import Slice
from ...simulation.dose import Calibration, add_noise
from ..physics import FREQUENCIES, Disc, block_spectra
from . import lesions
from .lesions import CONTRASTS_HU, PITCH_MM, REACH_MM

INPUT, MODEL = "input", "model"
EDGE_DIAMETER_MM, EDGE_CONTRASTS_HU = 20, (25, 250)

_LESION_ROOM_MM, _EDGE_ROOM_MM, _EDGE_PITCH_MM = 5.0, 9.0, 34.0
_NUDGE_DOSE = 0.9
"""At its own dose, the scan's twin has this much: little enough noise to count as the same."""

Arm = tuple[float, str]
"""A dose, and `INPUT` or `MODEL`."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each flat block's standard deviation, and the sum of their spectra at `FREQUENCIES`."""

    sd_hu: Array
    power_sum: Array


@dataclass(frozen=True, eq=False)
class Reading:
    """What one arm showed in one trial."""

    outputs: Array
    """[site, diameter, lesion absent or present, twin, output of the window's templates]."""
    noise_scale: float
    """Takes a difference between twins to the whole noise."""
    image: Blocks
    twin_noise: Blocks
    """The same blocks in the scaled difference between the twins."""
    edges: list[Array]
    """For each of `EDGE_CONTRASTS_HU`, as from `Disc.edge_samples`."""
    example_hu: Array
    """[diameter, row, column]: the plainest site with each lesion, or empty."""


@dataclass(frozen=True, eq=False)
class Trial:
    spacing_mm: Spacing
    sites_mm: Array
    tissues: Array
    """[site], as a place in `TISSUES`."""
    is_clear: Array
    """[site]: whether its whole window lies in that tissue."""
    readings: dict[Arm, Reading]


@dataclass(frozen=True, eq=False)
class Specimen:
    """A slice to study. Noise is read in its `flat_boxes`."""

    piece: Slice
    spacing_mm: Spacing
    calibration: Calibration
    flat_boxes: list[tuple[slice, slice]]


class Bench:
    """Runs trials on one slice."""

    def __init__(self, specimen: Specimen) -> None:
        piece, spacing_mm = specimen.piece, specimen.spacing_mm
        self._piece, self._inside, self._seen = piece, measured(piece), as_seen(piece)
        self._spacing_mm, self._calibration = spacing_mm, specimen.calibration
        self._flat_boxes, self._window = specimen.flat_boxes, lesions.window_for(spacing_mm)
        self._room_mm = lesions.room_mm(self._seen, spacing_mm) * self._inside

    def run(
        self, doses: Sequence[float], model: Callable[[Slice], Array], rng: np.random.Generator
    ) -> Trial:
        allowed = self._room_mm >= _LESION_ROOM_MM
        sites = lesions.grid_sites(allowed.max(axis=0), self._spacing_mm, PITCH_MM, rng)
        tissues = allowed[:, sites[:, 0], sites[:, 1]].argmax(axis=0)
        roomy = self._room_mm[0] >= _EDGE_ROOM_MM
        edge_sites = rng.permutation(
            lesions.grid_sites(roomy, self._spacing_mm, _EDGE_PITCH_MM, rng)
        )
        edge_kinds = (rng.integers(2) + np.arange(len(edge_sites))) % 2

        def denoised(hu: Image) -> Image:
            values = np.where(self._inside, hu, self._piece.values)
            return np.where(self._inside, model(Slice(values, self._piece.padding)), AIR_HU)

        # Every arm gets the same sites and seeds, so chance largely cancels between them.
        seeds, readings = rng.integers(2**63, size=2), {}
        for dose in doses:
            twins, noise_scale = self._twins(dose, seeds)
            for name, method in ((INPUT, lambda hu: hu), (MODEL, denoised)):
                clear = [method(twin) for twin in twins]
                outputs, example = self._observe(method, twins, clear, sites, tissues)
                readings[dose, name] = Reading(
                    outputs,
                    noise_scale,
                    self._blocks(clear[0]),
                    self._blocks((clear[1] - clear[0]) * noise_scale),
                    self._edges(method, twins[0], clear[0], edge_sites, edge_kinds),
                    example,
                )
        is_clear = self._room_mm[tissues, sites[:, 0], sites[:, 1]] >= REACH_MM
        sites_mm = sites * self._spacing_mm
        return Trial(self._spacing_mm, sites_mm, tissues, is_clear, readings)

    def _twins(self, dose: float, seeds: Array) -> tuple[list[Image], float]:
        """Two images at `dose`, and the factor from their difference to its whole noise."""

        def noise_hu(share: float, seed: int) -> Image:
            rng = np.random.default_rng(seed)
            return self._calibration.draw(self._seen, self._spacing_mm, share, rng) * self._inside

        # In units of the scan's own variance, a dose d holds 1/d, of which 1/d - 1 is added.
        if dose < 1:
            twins = [add_noise(self._seen, noise_hu(dose, seed)) for seed in seeds]
            return twins, 1 / np.sqrt(2 * (1 - dose))
        first, second = (noise_hu(_NUDGE_DOSE, seed) for seed in seeds)
        nudged = add_noise(self._seen, (second - first) / np.sqrt(2))
        return [self._seen, nudged], 1 / np.sqrt(1 / _NUDGE_DOSE - 1)

    def _observe(
        self,
        method: Callable[[Image], Image],
        twins: list[Image],
        clear: list[Image],
        sites: Array,
        tissues: Array,
    ) -> tuple[Array, Array]:
        """`Reading.outputs` and `Reading.example_hu`."""
        window, outputs, example = self._window, [], []
        plainest = window.cut(self._seen, sites).std(axis=(1, 2)).argsort()[:1]
        for size, (lesion, templates) in enumerate(
            zip(window.lesions, window.templates, strict=True)
        ):
            patches = CONTRASTS_HU[tissues, size, None, None] * lesion
            signal = window.stamp(self._seen.shape, sites, patches)
            marked = [method(twin + signal) for twin in twins] if len(sites) else clear
            cuts = np.array([[window.cut(hu, sites) for hu in case] for case in (clear, marked)])
            outputs.append(np.tensordot(cuts, templates, axes=([3, 4], [1, 2])))
            example.append(cuts[1, 0, plainest])
        return np.moveaxis(np.array(outputs), 3, 0), np.concatenate(example)

    def _blocks(self, hu: Image) -> Blocks:
        if not self._flat_boxes:
            return Blocks(np.empty(0), np.zeros(len(FREQUENCIES)))
        blocks = np.array([hu[box] for box in self._flat_boxes])
        return Blocks(blocks.std(axis=(1, 2)), block_spectra(blocks, self._spacing_mm).sum(axis=0))

    def _edges(
        self, method: Callable[[Image], Image], hu: Image, clear: Image, sites: Array, kinds: Array
    ) -> list[Array]:
        window = self._window
        discs = [Disc(EDGE_DIAMETER_MM, step, window.radius_mm) for step in EDGE_CONTRASTS_HU]
        samples = [[np.empty((2, 0))] for _ in discs]
        if len(sites):
            signal = window.stamp(hu.shape, sites, np.array([disc.signal for disc in discs])[kinds])
            responses = window.cut(method(hu + signal) - clear, sites)
            for kind, response in zip(kinds, responses, strict=True):
                samples[kind].append(discs[kind].edge_samples(response))
        return [np.concatenate(of_kind, axis=1) for of_kind in samples]
