"""A cohort's tree read all at once, to be paired with another."""

from pathlib import Path

from ..core.errors import InputError
from ..core.progress import Progress, silent
from . import bids, masks
from .discover import Found, find_ct, in_hu, series_among
from .files import File, list_files
from .formats.names import is_volume_name
from .sidecars import modality_of, sidecars_of


def find_ct_tree(root: Path, *, assume_hu: bool = False, progress: Progress = silent) -> Found:
    """The CT scans that `simulate` would take from a tree: no masks, and no BIDS derivatives."""
    if not root.is_dir():
        return find_ct(root, mixed=True, assume_hu=assume_hu, progress=progress)
    files = [file for file in list_files(root) if _may_be_ct(file, root)]
    found = series_among(files, root, "CT", mixed=True, progress=progress)
    scans = []
    for series in found.series:
        if not masks.is_label_image(series):
            scans.append(series)
        series.release()
    if not scans:
        # Where there is no scan of any kind, this raises with what the folder does hold.
        find_ct(root, mixed=True, assume_hu=assume_hu)
        raise InputError(f"{root} holds only masks and derived scans. Name the scans' own folder.")
    return in_hu(Found(scans, found.skipped), assume_hu)


def _may_be_ct(file: File, root: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative.parts)
    if is_hidden or bids.is_set_apart(root, file.relative.parent):
        return False
    if not is_volume_name(file.relative.name):
        return True
    path = root / file.relative
    name = bids.name_of(path)
    is_other = modality_of(sidecars_of(path, path.name)) not in ("", "CT")
    return not (is_other or masks.is_label_name(path) or (name and bids.reason_to_skip(name, "CT")))
