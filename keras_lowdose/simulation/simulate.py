"""A lower-dose twin of a CT scan: in memory, or files to files."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..core.defaults import DEFAULT_DOSE
from ..core.errors import InputError
from ..core.progress import Progress, silent, tracked
from ..core.results import Result
from ..core.staging import claim
from ..core.types import Image, Spacing, StrPath
from ..runs import Cohort, Job, is_cohort, run_cohort
from ..scans.array_series import ASSUMED_PIXEL_MM
from ..scans.discover import Found, find_ct
from ..scans.in_memory import as_scan, ct_slices, gather
from ..scans.io import claim_scans, fit_to_output, write_all
from ..scans.series import Derivation, Scan, Series
from .series import lower_dose

_SOFT_TISSUE_HU = (-150, 250)


@dataclass(frozen=True)
class SimulatedSeries(Result):
    """`noise_added_hu` is in the middle slice's soft tissue, and None where that has none."""

    name: str
    slices: int
    noise_added_hu: float | None

    @property
    def summary(self) -> str:
        amount = "" if self.noise_added_hu is None else f"{self.noise_added_hu:.1f} HU of "
        return f"{amount}noise added"


@dataclass(frozen=True)
class Simulated(Result):
    series: list[SimulatedSeries]
    skipped: list[tuple[str, str]]


def simulate(
    scan: Any,
    dose: float = DEFAULT_DOSE,
    *,
    seed: int = 0,
    spacing_mm: Spacing = (ASSUMED_PIXEL_MM, ASSUMED_PIXEL_MM),
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Any:
    """The scan at `dose`, a share of its own. It takes and gives the same kinds as `denoise`.

    `spacing_mm` is for arrays; a scan has its own.
    """
    derivation = _derivation(dose, seed)
    given: Any = as_scan(scan)
    slices = ct_slices(given, assume_hu)
    spacings = [given.spacing_mm if isinstance(given, Scan) else spacing_mm] * len(slices)
    noisy = lower_dose(slices.__getitem__, spacings, dose, [seed, 0], "The scan")
    return gather(tracked(noisy, len(slices), "Simulating", progress), given, derivation)


def simulate_files(
    source: StrPath,
    out: StrPath,
    dose: float = DEFAULT_DOSE,
    *,
    seed: int = 0,
    mirror: bool = False,
    overwrite: bool = False,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Simulated | Cohort:
    """`lowdose simulate`: every CT series under `source` goes to `out`.

    With `mirror`, or for a folder that holds no DICOM, each scan keeps its path and its format.
    """
    source, out, derivation = Path(source), Path(out), _derivation(dose, seed)

    def write(found: Found, draft: Path, key: list[int], report: Progress) -> list[SimulatedSeries]:
        rows: list[SimulatedSeries] = []

        def new_values(series: Series) -> Iterator[Image]:
            count = found.series.index(series)
            task = f"Simulating {count + 1} of {len(found.series)}"
            noisy = _lower_series(series, dose, [seed, count, *key], rows)
            return tracked(noisy, len(series), task, report)

        write_all(found, draft, new_values, derivation)
        return rows

    def work(job: Job) -> list[SimulatedSeries]:
        # By its name, so that a scan's noise is its own and stays when others join the cohort.
        key = int.from_bytes(hashlib.sha256(os.fsencode(job.name)).digest()[:8])
        ((draft, found),) = job.outputs.items()
        return write(found, draft, [key], job.progress)

    if is_cohort(source, out, mirror, "CT"):
        return run_cohort(
            source,
            out,
            work,
            modality="CT",
            label="simulated",
            settings={"dose": dose, "seed": seed},
            overwrite=overwrite,
            assume_hu=assume_hu,
            progress=progress,
        )
    found = fit_to_output(find_ct(source, assume_hu=assume_hu, progress=progress), out)
    with claim(inputs=[source], overwrite=overwrite) as outputs:
        rows = write(found, claim_scans(outputs, found, out), [], progress)
    return Simulated(rows, found.skipped)


def _lower_series(
    series: Series, dose: float, seed: list[int], rows: list[SimulatedSeries]
) -> Iterator[Image]:
    """The noisy slices; the series' row joins `rows` on the way."""
    spacings = [plane.spacing_mm for plane in series.planes]
    for index, noisy in enumerate(lower_dose(series.read, spacings, dose, seed, series.name)):
        if index == len(series) // series.volumes // 2:
            before = series.read(index).values
            low, high = _SOFT_TISSUE_HU
            added = (noisy - before)[(before > low) & (before < high)]
            added_hu = round(float(np.std(added)), 2) if added.size else None
            rows.append(SimulatedSeries(series.name, len(series), added_hu))
        yield noisy
    series.release()


def _derivation(dose: float, seed: int) -> Derivation:
    if not (isinstance(dose, Real) and 0.01 <= dose <= 1):
        raise InputError(f"`dose=` is a share of the scan's own, from 0.01 to 1; got {dose!r}.")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"`seed=` is a whole number from 0 up; got {seed!r}.")
    return Derivation(
        f"simulated {dose:.0%} dose",
        f"Noise added by keras-lowdose {__version__} to simulate {dose:g} of the dose, "
        f"seed {seed}. Research use only.",
    )
