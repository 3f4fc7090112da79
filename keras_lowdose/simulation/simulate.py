"""A lower-dose twin of a CT scan: in memory, or files to files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from .. import __version__
from ..core.defaults import DEFAULT_DOSE
from ..core.errors import InputError
from ..core.progress import Progress, silent, tracked
from ..core.staging import staged
from ..core.types import Array, StrPath
from ..scans.array_series import ASSUMED_PIXEL_MM
from ..scans.discover import Found, find_ct
from ..scans.hounsfield import as_seen, measured
from ..scans.in_memory import ScanOrArray, ct_slices, gather
from ..scans.io import check_scan_output, write_all
from ..scans.series import Derivation, Scan, Series, Slice
from .dose import add_noise, measure_noise


def simulate(
    scan: ScanOrArray,
    dose: float = DEFAULT_DOSE,
    *,
    seed: int = 0,
    spacing_mm: tuple[float, float] = (ASSUMED_PIXEL_MM, ASSUMED_PIXEL_MM),
    assume_hu: bool = False,
) -> ScanOrArray:
    """The scan at `dose`, a share of its own. `spacing_mm` is for arrays; a `Scan` has its own."""
    derivation, slices = _derivation(dose, seed), ct_slices(scan, assume_hu)
    spacings = [scan.spacing_mm if isinstance(scan, Scan) else spacing_mm] * len(slices)
    noisy = _lower(slices.__getitem__, spacings, dose, np.random.default_rng(seed), "The scan")
    return gather(noisy, scan, derivation)


def simulate_files(
    source: StrPath,
    out: StrPath,
    dose: float = DEFAULT_DOSE,
    *,
    seed: int = 0,
    overwrite: bool = False,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Found:
    """`lowdose simulate`: every CT series under `source` goes to `out`."""
    derivation, rng = _derivation(dose, seed), np.random.default_rng(abs(seed))
    found = find_ct(Path(source), assume_hu=assume_hu, progress=progress)
    check_scan_output(found, Path(out), overwrite)

    def new_values(series: Series) -> Iterable[Array]:
        spacings = [plane.spacing_mm for plane in series.planes]
        task = f"Simulating {found.series.index(series) + 1} of {len(found.series)}"
        noisy = _lower(series.read, spacings, dose, rng, series.name)
        yield from tracked(noisy, len(series), task, progress)
        series.release()

    with staged(Path(out)) as draft:
        write_all(found, draft, new_values, derivation)
    return found


def _derivation(dose: float, seed: int) -> Derivation:
    if not 0.01 <= dose <= 1:
        raise InputError(f"The dose is a share of the scan's own, from 0.01 to 1; got {dose}.")
    return Derivation(
        f"simulated {dose:.0%} dose",
        f"Noise added by keras-lowdose {__version__} to simulate {dose:g} of the dose, "
        f"seed {seed}. Research use only.",
    )


def _lower(
    read: Callable[[int], Slice],
    spacings_mm: Sequence[tuple[float, float]],
    dose: float,
    rng: np.random.Generator,
    name: str,
) -> Iterator[Array]:
    """A slice with nothing to measure in, such as air above the head, borrows the tube's output."""
    calibration = None
    for index, spacing_mm in enumerate(spacings_mm):
        piece = read(index)
        seen = as_seen(piece)
        calibration = measure_noise(seen, spacing_mm) or calibration
        for later in range(index + 1, len(spacings_mm)):
            if calibration:
                break
            calibration = measure_noise(as_seen(read(later)), spacings_mm[later])
        if calibration is None:
            raise InputError(
                f"{name} has no noisy soft tissue or water, so its own dose cannot be measured."
            )
        noisy = add_noise(seen, calibration.draw(seen, spacing_mm, dose, rng))
        yield piece.values + (noisy - seen) * measured(piece)
