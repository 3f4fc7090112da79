"""Which slices a run trains and validates on."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from ..models.recipe import Recipe
from ..scans.hounsfield import as_seen
from ..scans.pairs import Pair
from ..scans.patients import Rule, group_patients
from ..simulation.dose import Calibration, measure_noise
from ..simulation.recorruption import TILE_PX

log = logging.getLogger(__name__)

MAX_VALIDATION_SLICES = 64
_PATIENTS_LISTED = 40
_SLICES_TRIED = 16
_REAL_PAIR_WEIGHT = 3
_EVERY_NTH_COPY_IS_PLAIN = 8


@dataclass(frozen=True, slots=True)
class Entry:
    """One slice of the store: copy `copy` of slice `index` of `pair`."""

    pair: Pair
    index: int
    shape: tuple[int, int]
    copy: int = 0
    is_varied: bool = False


@dataclass(frozen=True)
class Plan:
    """The store's layout: the first `validation` entries, then each training patient's.

    `spare` has a calibration for each unpaired scan, for those of its slices that give none.
    `groups` has each patient's scans, the held-out patients first.
    """

    entries: list[Entry]
    validation: int
    patients: list[Array]
    summary: dict[str, int]
    spare: dict[Pair, Calibration]
    groups: list[list[Pair]]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [entry.shape for entry in self.entries]

    @property
    def smallest_px(self) -> int:
        """The shortest side of any slice that is trained on."""
        return min(min(shape) for shape in self.shapes[self.validation :])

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

    def describe(self) -> Iterator[str]:
        """Which scans count as one patient, so that the user can see that none is on both sides."""
        held_out = self.summary["validation_patients"]
        for number, patient in enumerate(self.groups[:_PATIENTS_LISTED]):
            side = "validation" if number < held_out else "training"
            yield f"Patient {number + 1} ({side}): {', '.join(pair.full.name for pair in patient)}"
        if len(self.groups) > _PATIENTS_LISTED:
            yield f"And {len(self.groups) - _PATIENTS_LISTED} more patients."
        validation = "No patient is held out, so there are no validation scores."
        if held_out:
            validation = (
                "Validating on {validation_slices} slices of {validation_patients} other(s)."
            )
        training = (
            "Training on {real_pairs} real pairs and {unpaired_slices} unpaired slices of "
            "{training_patients} patient(s). "
        )
        yield (training + validation).format(**self.summary)


def plan_slices(
    pairs: list[Pair],
    recipe: Recipe,
    varied_slices: int,
    validate: Sequence[str],
    seed: int,
    group: Rule = group_patients,
) -> Plan:
    """Hold out whole patients, and repeat the others' slices up to about `varied_slices`."""
    for series in (pair.full for pair in pairs):
        if min(min(plane.shape) for plane in series.planes) < recipe.patch_size:
            raise InputError(f"{series.name} is smaller than a {recipe.patch_size}-pixel patch.")
    spare = {pair: found for pair in pairs if not pair.low and (found := _calibration(pair))}
    usable = [pair for pair in pairs if pair.low or pair in spare]
    unusable = ", ".join(pair.full.name for pair in pairs if pair not in usable)
    cause = "no twin, and no noisy soft tissue or water to measure its dose in"
    if not usable:
        raise InputError(f"{unusable}: {cause}. Give it a twin with `low=`.")
    if unusable:
        log.info(f"Left out {unusable}: {cause}.")
    patients = group(usable)
    held_out = _hold_out(patients, recipe.validation_share, validate, seed)
    training = [patient for patient in patients if patient not in held_out]
    if not training:
        raise InputError("`validate=` matches every patient, which leaves none to train on.")

    checks = [pair for patient in held_out for pair in patient]
    checks = [pair for pair in checks if pair.low] or checks
    entries = [
        Entry(pair, i, plane.shape) for pair in checks for i, plane in enumerate(pair.full.planes)
    ]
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
            entries += [
                _copy(pair, i, c, recipe) for i in range(len(pair.full)) for c in range(copies)
            ]
        places.append(np.arange(start, len(entries)))
    summary = {
        "training_patients": len(training),
        "real_pairs": real,
        "unpaired_slices": simulated,
        "slices_after_variation": len(entries) - validation,
        "validation_patients": len(held_out),
        "validation_slices": validation,
    }
    return Plan(entries, validation, places, summary, spare, held_out + training)


def _copy(pair: Pair, index: int, copy: int, recipe: Recipe) -> Entry:
    shape = pair.full.planes[index].shape
    if recipe.target == "noise_free" and recipe.varied_slices:
        side = max(TILE_PX, 2 * recipe.patch_size, recipe.joint_patch_size)
        return Entry(pair, index, (min(shape[0], side), min(shape[1], side)), copy, True)
    is_varied = copy % _EVERY_NTH_COPY_IS_PLAIN > 0 if pair.low else recipe.varied_slices > 0
    return Entry(pair, index, shape, copy, is_varied)


def _calibration(pair: Pair) -> Calibration | None:
    """That of a slice near the middle of the scan, or of any of a few others."""
    series, found = pair.full, None
    spread = np.unique(np.linspace(0, len(series) - 1, _SLICES_TRIED).astype(int))
    for index in sorted(spread, key=lambda index: abs(index - len(series) / 2)):
        found = found or measure_noise(as_seen(series.read(index)), series.planes[index].spacing_mm)
    series.release()
    return found


def _hold_out(
    patients: list[list[Pair]], share: float, patterns: Sequence[str], seed: int
) -> list[list[Pair]]:
    def matches(patient: list[Pair], pattern: str) -> bool:
        return any(fnmatch(pair.full.name, f"*{pattern}*") for pair in patient)

    for pattern in patterns:
        if not any(matches(patient, pattern) for patient in patients):
            raise InputError(f"`validate=` {pattern} matches the path of no full-dose scan.")
    if patterns:
        return [p for p in patients if any(matches(p, pattern) for pattern in patterns)]
    count = min(max(round(share * len(patients)), share > 0), len(patients) - 1)
    shuffled = [patients[i] for i in np.random.default_rng(seed).permutation(len(patients))]
    # Real pairs are the better test, but the last patient who has any stays in training.
    paired = [patient for patient in shuffled if any(pair.low for pair in patient)]
    return (paired[1:] + [patient for patient in shuffled if patient not in paired])[:count]
