"""Denoise CT: files to files."""

from collections.abc import Iterator
from pathlib import Path

from ..core.progress import Progress, silent, tracked
from ..core.staging import staged
from ..core.threads import map_ahead
from ..core.types import Array, StrPath
from ..scans.discover import Found, find_ct
from ..scans.io import check_scan_output, write_all
from ..scans.preview import check_preview, ct_preview, save_beside
from ..scans.series import Series
from .denoise import derivation_of
from .denoiser import Denoiser


def denoise_files(
    source: StrPath,
    out: StrPath,
    model: StrPath | None = None,
    *,
    blend: float | None = None,
    stages: int | None = None,
    preview: StrPath | None = None,
    overwrite: bool = False,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> Found:
    """`lowdose denoise`: every CT series under `source` goes to `out`, a few slices at a time."""
    out, picture = Path(out), None if preview is None else Path(preview)
    denoiser = Denoiser(model, blend, stages)
    found = find_ct(Path(source), assume_hu=assume_hu, progress=progress)
    check_scan_output(found, out, overwrite)
    check_preview(picture, [Path(source)], out)

    def new_values(series: Series) -> Iterator[Array]:
        task = f"Denoising {found.series.index(series) + 1} of {len(found.series)}"
        slices = map_ahead(denoiser, series.slices(), denoiser.workers)
        return tracked(slices, len(series), task, progress)

    with staged(out) as draft:
        if picture:
            longest = max(found.series, key=len)
            middle = longest.read(len(longest) // longest.volumes // 2)
            image = ct_preview(middle.values, denoiser(middle), longest.planes[0].spacing_mm)
        write_all(found, draft, new_values, derivation_of(denoiser))
        if picture:
            save_beside(image, picture, out, draft)
    return found
