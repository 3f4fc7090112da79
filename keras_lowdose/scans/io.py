"""Whole scans in and out, and the streams of slices that commands write."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ..core.errors import InputError
from ..core.staging import check_output, staged
from ..core.types import Array, StrPath
from .dicom.create import create_ct
from .dicom.derive import NewSeries
from .dicom.series import DicomSeries
from .dicom.write import write_derived
from .discover import Found, find_series, is_nifti_name, only_series
from .series import Derivation, Scan, Series


def read(path: StrPath) -> Scan:
    """Load the one CT or MR scan in a DICOM folder, zip or file, or a NIfTI file."""
    root = Path(path)
    return Scan.load(only_series(find_series(root), root, "`read` returns one. Name its folder"))


def write(
    scan: Scan | Array, out: StrPath, *, like: Scan | None = None, overwrite: bool = False
) -> None:
    """Save a scan, or an array with the shape and geometry of `like`.

    `out` is NIfTI where it ends in .nii or .nii.gz, and otherwise a DICOM folder.
    """
    if not isinstance(scan, Scan):
        if like is None:
            raise InputError("An array has no geometry. Pass like=<the scan it came from>.")
        scan = Scan(scan, like.padding, like.source)
    averaged = scan.source.volumes > 1 and is_nifti_name(Path(out).name)
    if scan.values.shape not in (scan.source.shape, scan.source.shape[averaged:]):
        raise InputError(f"The values have shape {scan.values.shape}, not {scan.source.shape}.")
    derivation = scan.derivation or Derivation("processed", "Written by keras-lowdose.")
    found, values = Found([scan.source], []), [piece.values for piece in scan.slices()]
    check_scan_output(found, Path(out), overwrite)
    with staged(Path(out)) as draft:
        write_all(found, draft, lambda _: values, derivation)


def check_scan_output(
    found: Found, out: Path, overwrite: bool, inputs: Iterable[Path] = ()
) -> None:
    root, nifti = found.series[0].root, is_nifti_name(out.name)
    if nifti:
        only_series(found, root, "a NIfTI file holds one. Name one of them, or make OUT a folder")
    check_output(out, overwrite=overwrite, inputs=[root, *inputs], folder=not nifti)


def write_all(
    found: Found,
    draft: Path,
    new_values: Callable[[Series], Iterable[Array]],
    derivation: Derivation,
) -> None:
    """Write every series at `draft`; several go into subfolders named by numbers alone."""
    for count, source in enumerate(found.series, start=1):
        if is_nifti_name(draft.name):
            from .nifti.write import write_nifti

            write_nifti(new_values(source), source, draft, derivation)
            continue
        number = f"_series{source.number}" if isinstance(source, DicomSeries) else ""
        folder = draft / f"{count:03d}{number}" if len(found.series) > 1 else draft
        folder.mkdir(parents=True)
        if isinstance(source, DicomSeries):
            write_derived(new_values(source), source, folder, NewSeries(derivation))
        else:
            create_ct(new_values(source), source, folder, NewSeries(derivation))
