"""A dose study from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ... import __version__
from ...core.errors import InputError
from ...core.progress import Progress, silent, tracked
from ...core.threads import map_ahead, usable_cores
from ...core.types import Spacing, StrPath
from ...inference.noise import flat_boxes
from ...scans.hounsfield import as_seen
from ...scans.pairs import Pair, Sources, as_list, find_pairs, paths_of
from ...scans.patients import group_patients
from ...scans.series import Slice
from ..methods import Loaded, Model, load
from ..outputs import saving
from .calibration import calibrate
from .results import Study
from .summary import rows_of, usable_tissues
from .trial import Bench, Specimen, Trial
from .verdict import judge

DEFAULT_DOSES = (0.5, 0.25)
DEFAULT_SLICES = 24

_LOWEST_DOSE = 0.01
_FEWEST_PIXELS, _COARSEST_PIXEL_MM, _FINEST_PIXEL_MM = 48, 2.0, 0.1
_SLAB_MM = 10.0
"""Noise and anatomy are much alike in slices that lie closer than this."""
_MOST_SLICES, _MOST_ROUNDS = 500, 16


@dataclass(frozen=True, eq=False)
class _Pick:
    """A slice to study, with its scan, its patient and its slab, each by number."""

    piece: Slice
    spacing_mm: Spacing
    scan: int
    patient: int
    slab: int


def study(
    scans: Sources,
    *,
    doses: Sequence[float] = DEFAULT_DOSES,
    model: Model = None,
    blend: float | None = None,
    slices: int = DEFAULT_SLICES,
    seed: int = 0,
    json_path: StrPath | None = None,
    report: StrPath | None = None,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Study:
    """`lowdose study`: how well lesions are detected at lower doses, without and with the model.

    `scans` are paths, scans or arrays, of patients or phantoms. `doses` are shares of their own
    dose, which is always studied too. `model` is as for `denoise`, or a function or Keras model as
    for `evaluate`. At most `slices` slices are used, spread evenly; fewer are used repeatedly.
    """
    doses = _check_doses(doses)
    if not 1 <= slices <= _MOST_SLICES:
        raise InputError(f"`slices=` is from 1 to {_MOST_SLICES}; got {slices}.")
    if seed < 0:
        raise InputError(f"`seed=` is 0 or more; got {seed}.")
    if not as_list(scans):
        raise InputError("A study needs at least one scan.")
    with saving(json_path, report, paths_of(scans), [model]) as save:
        method = load(model, blend)
        pairs = find_pairs(None, scans, assume_hu=assume_hu, progress=progress)
        name = pairs[0].full.name if len(pairs) == 1 else "The set of scans"
        specimens = _specimens(list(_pick_slices(pairs, slices)), progress)
        if not specimens:
            raise InputError(f"{name} has no noisy soft tissue or water to measure its dose in.")

        picks = list(specimens) * min(slices // len(specimens), _MOST_ROUNDS)
        trials = _run_trials([specimens[pick] for pick in picks], doses, method, seed, progress)
        usable = usable_tissues(trials, [(pick.patient, pick.slab) for pick in picks])
        if not usable:
            raise InputError(
                f"{name} has too little soft tissue or water for lesions. "
                "Give more slices, or a wider view."
            )

        rows = rows_of(trials, usable)
        result = Study(
            version=__version__,
            model=method.name,
            blend=method.blend,
            seed=seed,
            scans=len({pick.scan for pick in picks}),
            slices=len(specimens),
            verdict=judge(rows),
            sampling=[tissue.sampling for tissue in usable],
            rows=rows,
        )
        save(result, partial(_page, result, trials))
    return result


def _page(result: Study, trials: list[Trial]) -> str:
    from .report import render  # Matplotlib takes a second to load

    return render(result, trials)


def _check_doses(doses: Sequence[float]) -> list[float]:
    """From the scan's own down to the lowest."""
    levels = sorted({1.0, *map(float, np.ravel(doses))}, reverse=True)
    if len(levels) < 2 or not all(_LOWEST_DOSE <= dose <= 1 for dose in levels):
        raise InputError(
            f"`doses=` takes shares of the scan's own dose, from {_LOWEST_DOSE} to 1, and one must "
            f"be below 1; got {', '.join(f'{dose:g}' for dose in np.ravel(doses)) or 'none'}."
        )
    return levels


def _pick_slices(pairs: list[Pair], count: int) -> Iterator[_Pick]:
    """Up to `count` slices, spread evenly over all scans."""
    for series in (pair.full for pair in pairs):
        for plane in series.planes:
            fine, coarse = sorted(plane.spacing_mm)
            in_range = fine >= _FINEST_PIXEL_MM and coarse <= _COARSEST_PIXEL_MM
            if min(plane.shape) < _FEWEST_PIXELS or not in_range:
                raise InputError(
                    f"{series.name} has {plane.shape[0]} x {plane.shape[1]} pixels of {coarse:.3g} "
                    f"mm. A study needs {_FEWEST_PIXELS} or more a side, of {_FINEST_PIXEL_MM:g} "
                    f"to {_COARSEST_PIXEL_MM:g} mm. Leave that scan out."
                )
    patients = {pair: n for n, members in enumerate(group_patients(pairs)) for pair in members}
    total = sum(len(pair.full) for pair in pairs)
    count = min(count, total)
    chosen, first = ((np.arange(count) + 0.5) * total / count).astype(int), 0
    for scan, pair in enumerate(pairs):
        for index in chosen[(chosen >= first) & (chosen < first + len(pair.full))] - first:
            plane = pair.full.planes[index]
            slab = int(plane.origin_mm @ plane.normal // _SLAB_MM)
            yield _Pick(pair.full.read(int(index)), plane.spacing_mm, scan, patients[pair], slab)
        first += len(pair.full)
        pair.release()


def _specimens(picks: list[_Pick], progress: Progress) -> dict[_Pick, Specimen]:
    """The slices whose noise can be measured."""
    found = map_ahead(lambda p: calibrate(as_seen(p.piece), p.spacing_mm), picks, usable_cores())
    calibrations = list(tracked(found, len(picks), "Measuring noise", progress))
    noisy = {pick: one for pick, one in zip(picks, calibrations, strict=True) if one}
    boxes = flat_boxes([pick.piece for pick in noisy], [pick.spacing_mm for pick in noisy])
    return {
        pick: Specimen(pick.piece, pick.spacing_mm, noisy[pick], own)
        for pick, own in zip(noisy, boxes, strict=True)
    }


def _run_trials(
    specimens: list[Specimen], doses: list[float], method: Loaded, seed: int, progress: Progress
) -> list[Trial]:
    rngs = np.random.default_rng(seed).spawn(len(specimens))

    def run(number: int) -> Trial:
        return Bench(specimens[number]).run(doses, method.run, rngs[number])

    running = map_ahead(run, range(len(specimens)), method.workers)
    return list(tracked(running, len(specimens), "Studying", progress))
