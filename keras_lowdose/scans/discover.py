"""Find the scans under a path, by content."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError, first_line
from ..core.progress import Progress, silent, tracked
from .dicom.header import Instance, damaged, read_instance, starts_like_dicom
from .dicom.series import group_series, without_copies
from .files import File, list_files
from .hounsfield import check_series_hounsfield
from .series import Series

log = logging.getLogger(__name__)

_OTHER_COMMAND = {"CT": "lowdose denoise", "MR": "lowdose denoise-mri"}


@dataclass(frozen=True)
class Found:
    """The scans to work on, and each file left out with the reason."""

    series: list[Series]
    skipped: list[tuple[str, str]]


def is_nifti_name(name: str) -> bool:
    return name.lower().endswith((".nii", ".nii.gz"))


def find_series(
    root: Path, modality: str | None = None, *, mixed: bool = False, progress: Progress = silent
) -> Found:
    """Every series of `modality` ("CT", "MR" or either) in a folder, a zip or one file.

    NIfTI files that lie among DICOM are usually its conversions and masks, so they count only
    where `mixed` is set or there is no DICOM.
    """
    files = list_files(root)
    instances, niftis, skipped = [], [], []
    for file in tracked(files, len(files), "Reading headers", progress):
        verdict = _identify(file)
        if verdict is None:
            niftis.append(file)
        elif isinstance(verdict, str):
            skipped.append((file.name, verdict))
        elif modality not in (None, verdict.modality):
            other = verdict.modality
            skipped.append((file.name, f"{other} image: use `{_OTHER_COMMAND[other]}`"))
        elif verdict.is_localizer and file.path != root:
            skipped.append((file.name, "localizer (scout)"))
        else:
            instances.append(verdict)
            if verdict.is_localizer:
                log.info("%s is a scout, which is taken only because it was named.", root)

    instances, copies = without_copies(instances)
    skipped += [(file.name, "exact copy of another file") for file in copies]
    series: list[Series] = [*group_series(instances, root)]
    if series and not mixed:
        skipped += [(file.name, "NIfTI among DICOM: name it on its own") for file in niftis]
    elif niftis:
        from .nifti.series import NiftiSeries

        series += [NiftiSeries(Path(file.name), root, file.relative) for file in niftis]
    if not series:
        reasons = Counter(reason for _, reason in skipped).most_common(3)
        held = "; ".join(f"{count} x {reason}" for reason, count in reasons) or "no files"
        raise InputError(f"{root} holds no {modality or 'CT or MR'} scan ({held}).")
    return Found(series, skipped)


def find_ct(
    root: Path, *, mixed: bool = False, assume_hu: bool = False, progress: Progress = silent
) -> Found:
    """`find_series` for CT, which also refuses values that cannot be in HU."""
    found = find_series(root, "CT", mixed=mixed, progress=progress)
    for series in found.series:
        if not (assume_hu or series.has_rescale):
            check_series_hounsfield(series)
            if len(found.series) > 1:
                series.release()
    return found


def only_series(found: Found, root: Path, why: str) -> Series:
    if len(found.series) > 1:
        names = "; ".join(series.name for series in found.series[:4])
        raise InputError(f"{root} holds {len(found.series)} scans ({names}), but {why}.")
    return found.series[0]


def _identify(file: File) -> Instance | str | None:
    """A DICOM instance, a reason to skip the file, or None for a NIfTI file."""
    name = file.relative.name
    if name.startswith("._") or name == ".DS_Store" or "__MACOSX" in file.relative.parts:
        return "macOS metadata"
    try:
        with file.open() as stream:
            head = stream.read(132)
    except Exception as error:  # zipfile, zlib and the system each have their own kinds
        raise damaged(file, f"cannot be read ({first_line(error)})") from error
    if starts_like_dicom(head):
        return read_instance(file)
    if is_nifti_name(name):
        return None if file.path else "NIfTI in a zip: unpack it first"
    # A slice cut off inside its preamble has no content to be known by.
    if name.lower().endswith((".dcm", ".ima")):
        raise damaged(file, f"is named like DICOM but is not ({file.size:,} bytes, no DICM prefix)")
    numbered = file.relative.suffix[1:].isdigit() or name[-1:].isdigit()
    if numbered and not any(head):
        raise damaged(file, "is empty or cut short")
    return "zip: name it on its own, or unpack it" if head[:2] == b"PK" else "not DICOM or NIfTI"
