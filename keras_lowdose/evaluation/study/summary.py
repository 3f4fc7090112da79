"""From the samples of every trial to a study's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.types import Array
from .. import physics
from .intervals import Estimate, group_sites
from .lesions import CHANNELS, CONTRAST, CONTRASTS_HU, DIAMETERS_MM, EYE, PITCH_MM, TISSUES
from .observers import d_primes
from .results import Detection, Lesion, Row, Sampling, Transfer
from .trial import EDGE_CONTRASTS_HU, INPUT, Arm, Blocks, Trial

FEWEST_SITES = 40
_ORIGINAL = (1.0, INPUT)


@dataclass(frozen=True, eq=False)
class Sites:
    """Some of a study's sites: which of all they are, and their groups, which are of `unit`."""

    chosen: Array
    unit: str
    groups: Array

    @classmethod
    def of(cls, is_chosen: Array, places: Array) -> "Sites | None":
        """None where they are too few, or too close together."""
        chosen = np.flatnonzero(is_chosen)
        grouping = group_sites(places[chosen]) if len(chosen) >= FEWEST_SITES else None
        return cls(chosen, *grouping) if grouping else None


@dataclass(frozen=True, eq=False)
class Tissue:
    """One of `TISSUES` with its sites, and those among them whose whole window lies in it."""

    place: int
    sites: Sites
    clear: Sites | None

    @property
    def sampling(self) -> Sampling:
        groups = self.sites.groups
        return Sampling(TISSUES[self.place], len(groups), int(groups.max()) + 1, self.sites.unit)


def usable_tissues(trials: Sequence[Trial], slabs: Sequence[tuple[int, int]]) -> list[Tissue]:
    """Those with enough sites, and none unless soft tissue has.

    `slabs` gives each trial's patient and slab.
    """
    tissues = np.concatenate([trial.tissues for trial in trials])
    is_clear = np.concatenate([trial.is_clear for trial in trials])
    regions = np.concatenate([trial.sites_mm for trial in trials]) // PITCH_MM
    places = np.hstack([np.repeat(slabs, [len(t.tissues) for t in trials], axis=0), regions])
    usable = [
        Tissue(place, sites, Sites.of((tissues == place) & is_clear, places))
        for place in range(len(TISSUES))
        if (sites := Sites.of(tissues == place, places))
    ]
    has_noise_blocks = any(trial.readings[_ORIGINAL].image.sd_hu.size for trial in trials)
    return usable if has_noise_blocks and usable and usable[0].place == 0 else []


def rows_of(trials: Sequence[Trial], usable: Sequence[Tissue]) -> list[Row]:
    """`usable` starts with soft tissue, whose middle lesion gives a row's headline."""
    tasks = [(tissue, size) for tissue in usable for size in range(len(DIAMETERS_MM))]
    scores = {arm: _scores(trials, arm, tasks) for arm in trials[0].readings}
    nyquist = min(0.5 / max(trial.spacing_mm) for trial in trials)

    rows = []
    for (dose, method), own in scores.items():
        readings = [trial.readings[dose, method] for trial in trials]
        lesions = list(map(_lesion, tasks, own, scores[_ORIGINAL], scores[dose, INPUT]))
        headline = lesions[len(DIAMETERS_MM) // 2].cho.d_prime
        noise_hu, spectrum = _noise([reading.image for reading in readings])
        twin_noise_hu, twin_spectrum = _noise([reading.twin_noise for reading in readings])
        edges = zip(EDGE_CONTRASTS_HU, zip(*(r.edges for r in readings), strict=True), strict=True)
        rows.append(
            Row(
                dose=dose,
                method=method,
                noise_hu=noise_hu,
                twin_noise_hu=twin_noise_hu,
                d_prime=headline.value,
                d_prime_low=headline.low,
                d_prime_high=headline.high,
                nps=physics.Spectrum.of(spectrum),
                twin_nps=physics.Spectrum.of(twin_spectrum),
                nps_mean_per_mm=physics.mean_frequency(spectrum),
                ttf=[_transfer(hu, np.hstack(samples), nyquist) for hu, samples in edges],
                lesions=lesions,
            )
        )
    return rows


def _noise(of_trials: Sequence[Blocks]) -> tuple[float, Array]:
    """The median SD, and the mean spectrum: NaN at frequencies that a scan does not reach."""
    sd_hu = np.concatenate([blocks.sd_hu for blocks in of_trials])
    power_sum = np.sum([blocks.power_sum for blocks in of_trials], axis=0)
    return float(np.median(sd_hu)), power_sum / len(sd_hu)


@dataclass(frozen=True, eq=False)
class _Score:
    """One arm on one lesion. The arrays are replicates, as from `d_primes`."""

    contrast_hu: float
    cho: Array
    npwe: Array
    cho_between_sites: Array | None


def _scores(trials: Sequence[Trial], arm: Arm, tasks: list[tuple[Tissue, int]]) -> list[_Score]:
    # [site, diameter, absent or present, twin, output]
    outputs = np.concatenate([trial.readings[arm].outputs for trial in trials])
    signal = (outputs[:, :, 1] - outputs[:, :, 0]).mean(axis=2)
    noise = (outputs[..., 1, :] - outputs[..., 0, :]) * trials[0].readings[arm].noise_scale
    scores = []
    for tissue, size in tasks:
        at, groups = tissue.sites.chosen, tissue.sites.groups
        cho, npwe = (
            d_primes(signal[at, size, part], noise[at, size, :, part], groups)
            for part in (CHANNELS, EYE)
        )
        between_sites = None
        if clear := tissue.clear:
            seen = outputs[clear.chosen, size, :, 0, CHANNELS]
            added = signal[clear.chosen, size, CHANNELS]
            between_sites = d_primes(added, seen - seen.mean(axis=0), clear.groups)
        scores.append(_Score(signal[at, size, CONTRAST].mean(), cho, npwe, between_sites))
    return scores


def _lesion(task: tuple[Tissue, int], own: _Score, original: _Score, same_dose: _Score) -> Lesion:
    def detection(d_prime: Array, of_original: Array, of_input: Array) -> Detection:
        return Detection(*map(Estimate.of, (d_prime, d_prime / of_original, d_prime / of_input)))

    tissue, size = task
    between_sites = own.cho_between_sites
    contrast_hu = int(CONTRASTS_HU[tissue.place, size])
    return Lesion(
        tissue=TISSUES[tissue.place],
        diameter_mm=DIAMETERS_MM[size],
        contrast_hu=contrast_hu,
        contrast_kept=float(own.contrast_hu / contrast_hu),
        cho=detection(own.cho, original.cho, same_dose.cho),
        npwe=detection(own.npwe, original.npwe, same_dose.npwe),
        cho_between_sites=None if between_sites is None else Estimate.of(between_sites),
    )


def _transfer(contrast_hu: float, edge_samples: Array, nyquist: float) -> Transfer:
    if not edge_samples.size:
        return Transfer(contrast_hu, None, [], [])
    per_mm = physics.FREQUENCIES[nyquist >= physics.FREQUENCIES]
    curve = physics.edge_transfer(edge_samples, per_mm)
    half = physics.ttf50(edge_samples, nyquist)
    return Transfer(contrast_hu, half, per_mm.tolist(), curve.tolist())
