"""Which slices a run trains and validates on, and putting them into the store."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import groupby

import numpy as np

from ..core.errors import InputError
from ..core.progress import Progress
from ..core.types import Array
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from ..scans.hounsfield import CEILING_HU, as_seen
from ..scans.pairs import Pair
from ..scans.patients import group_patients
from ..simulation.dose import add_noise, measure_noise
from ..simulation.variation import spread_hu, vary
from .store import TARGET, SliceStore

MAX_VALIDATION_SLICES = 64
_REAL_PAIR_WEIGHT = 3
_EVERY_NTH_COPY_IS_PLAIN = 8


@dataclass(frozen=True, slots=True)
class Entry:
    """One slice of the store: copy `copy` of slice `index` of `pair`."""

    pair: Pair
    index: int
    copy: int = 0


@dataclass(frozen=True)
class Plan:
    """The store's layout: the first `validation` entries, then each training patient's."""

    entries: list[Entry]
    validation: int
    patients: list[Array]
    summary: dict[str, int]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [entry.pair.full.planes[entry.index].shape for entry in self.entries]

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.summary).encode())
        for entry in self.entries:
            series = entry.pair.full
            digest.update(
                f"{series.relative} {series.study_uid} {entry.copy}".encode(errors="replace")
            )
            digest.update(series.planes[entry.index].corners_mm.tobytes())
        return digest.hexdigest()


def plan_slices(
    pairs: list[Pair], recipe: Recipe, varied_slices: int, validate: Sequence[str], seed: int
) -> Plan:
    """Hold out whole patients, and repeat the others' slices up to about `varied_slices`."""
    for series in (pair.full for pair in pairs):
        if min(min(plane.shape) for plane in series.planes) < recipe.patch_size:
            raise InputError(f"{series.name} is smaller than a {recipe.patch_size}-pixel patch.")
    patients = group_patients(pairs)
    held_out = _hold_out(patients, recipe.validation_share, validate, seed)
    training = [patient for patient in patients if patient not in held_out]
    if not training:
        raise InputError("--validate matches every patient, which leaves none to train on.")

    checks = [pair for patient in held_out for pair in patient]
    checks = [pair for pair in checks if pair.low] or checks
    entries = [Entry(pair, index) for pair in checks for index in range(len(pair.full))]
    entries = entries[:: -(-len(entries) // MAX_VALIDATION_SLICES) or 1]
    validation = len(entries)

    flat = [pair for patient in training for pair in patient]
    real, simulated = (
        sum(len(p.full) for p in flat if bool(p.low) is kind) for kind in (True, False)
    )
    copies_per_weight = varied_slices / (_REAL_PAIR_WEIGHT * real + simulated)
    places = []
    for patient in training:
        start = len(entries)
        for pair in patient:
            copies = max(round(copies_per_weight * (_REAL_PAIR_WEIGHT if pair.low else 1)), 1)
            entries += [Entry(pair, i, c) for i in range(len(pair.full)) for c in range(copies)]
        places.append(np.arange(start, len(entries)))
    summary = {
        "training_patients": len(training),
        "real_pairs": real,
        "unpaired_slices": simulated,
        "slices_after_variation": len(entries) - validation,
        "validation_patients": len(held_out),
        "validation_slices": validation,
    }
    return Plan(entries, validation, places, summary)


def _hold_out(
    patients: list[list[Pair]], share: float, patterns: Sequence[str], seed: int
) -> list[list[Pair]]:
    def matches(patient: list[Pair], pattern: str) -> bool:
        return any(fnmatch(pair.full.name, f"*{pattern}*") for pair in patient)

    for pattern in patterns:
        if not any(matches(patient, pattern) for patient in patients):
            raise InputError(f"--validate {pattern} matches the path of no full-dose scan.")
    if patterns:
        return [p for p in patients if any(matches(p, pattern) for pattern in patterns)]
    count = min(max(round(share * len(patients)), share > 0), len(patients) - 1)
    shuffled = [patients[i] for i in np.random.default_rng(seed).permutation(len(patients))]
    # Real pairs are the better test, but the last patient who has any stays in training.
    paired = [patient for patient in shuffled if any(pair.low for pair in patient)]
    return (paired[1:] + [patient for patient in shuffled if patient not in paired])[:count]


def fill_store(
    store: SliceStore, plan: Plan, recipe: Recipe, seed: int, progress: Progress
) -> None:
    """Write every low-dose and target slice that is not there yet."""
    done = min(store.count(0), store.count(TARGET))
    for pair, of_pair in groupby(range(done, len(store)), lambda at: plan.entries[at].pair):
        for index, places in groupby(of_pair, lambda at: plan.entries[at].index):
            for place, images in _copies(pair, index, list(places), plan, recipe, seed):
                for image, values in zip((0, TARGET), images, strict=True):
                    store.put(image, place, np.minimum(values, CEILING_HU) / HU_PER_UNIT)
                progress("Preparing slices", (place + 1) / len(store))
        pair.release()


def _copies(
    pair: Pair, index: int, places: list[int], plan: Plan, recipe: Recipe, seed: int
) -> Iterator[tuple[int, tuple[Array, Array]]]:
    low_slice, full_slice = pair.read(index)
    low, full = as_seen(low_slice) if low_slice else None, as_seen(full_slice)
    if low is not None and index == 0 and spread_hu(full, 7) > 1.15 * spread_hu(low, 7):
        raise InputError(f"{pair.full.name} is noisier than its twin. Swap --low and --full.")
    spacing_mm = pair.full.planes[index].spacing_mm
    needs_simulator = low is None or plan.entries[places[-1]].copy > 0
    calibration = measure_noise(full, spacing_mm) if needs_simulator else None
    for place in places:
        rng = np.random.default_rng([seed, place])
        draw = partial(calibration.draw, full, spacing_mm, rng=rng) if calibration else None
        is_plain = plan.entries[place].copy % _EVERY_NTH_COPY_IS_PLAIN == 0
        if low is None and place >= plan.validation and recipe.varied_slices:
            is_plain = False
        if not is_plain:
            yield place, vary(full, None if low is None else low - full, draw, recipe.dose, rng)
        elif low is None:
            yield place, (add_noise(full, draw(recipe.dose)) if draw else full, full)
        else:
            yield place, (low, full)
