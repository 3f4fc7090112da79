"""Which files of a cohort's tree are scans, and such a tree read all at once to be paired."""

from pathlib import Path

from ..core.earlier import is_litter
from ..core.errors import InputError
from ..core.progress import Progress, silent
from . import bids, masks
from .discover import ARRAY_REASON, Found, find_ct, in_hu, series_among
from .files import File, list_files
from .formats.names import is_array_name, is_volume_name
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


def is_hidden(name: str) -> bool:
    return name.startswith(".") or is_litter(name)


def reason_to_skip(volume: Path, modality: str | None) -> str | None:
    """Why a volume file in a tree is no scan of `modality`, where its name tells."""
    if masks.is_label_name(volume):
        return masks.REASON
    if modality == "CT" and is_array_name(volume.name):
        return ARRAY_REASON
    name = bids.name_of(volume)
    return bids.reason_to_skip(name, modality) if name else None


def _may_be_ct(file: File, root: Path) -> bool:
    if any(map(is_hidden, file.relative.parts)) or bids.is_set_apart(root, file.relative.parent):
        return False
    if not is_volume_name(file.relative.name):
        return True
    path = root / file.relative
    is_other = modality_of(sidecars_of(path, path.name)) not in ("", "CT")
    return not (is_other or reason_to_skip(path, "CT"))
