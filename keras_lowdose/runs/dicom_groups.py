"""Which DICOM folders and files make one scan, told from a glance at a few headers.

Reading every header first would cost a cohort's memory, and let one bad file stop the rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pydicom

from ..core.errors import InputError
from ..scans.discover import series_among
from ..scans.files import on_disk
from ..scans.formats.dicom.header import SOP_CLASSES, starts_like_dicom
from ..scans.formats.names import is_dicom_name
from .parts import SECOND_PART
from .plan import Item, Member


@dataclass(frozen=True)
class Glance:
    """What one file says of its series. That of a damaged file is blank."""

    modality: str = ""
    study_uid: str = ""
    series_uid: str = ""
    series_number: int = 0
    instance_number: int = 0
    is_multi_frame: bool = False
    parts: tuple[str, ...] = ()


def glance_at(path: Path) -> Glance | None:
    """None for a file that is no CT or MR image."""
    is_dicom = False
    try:
        with path.open("rb") as stream:
            is_dicom = starts_like_dicom(stream.read(132))
        if not is_dicom:
            return Glance() if is_dicom_name(path.name) else None
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if sop_class not in SOP_CLASSES:
            return None if sop_class else Glance()
        modality = SOP_CLASSES[sop_class]
        return Glance(
            modality,
            str(header.get("StudyInstanceUID", "")),
            str(header.get("SeriesInstanceUID", "")),
            int(header.get("SeriesNumber") or 0),
            int(header.get("InstanceNumber") or 0),
            int(header.get("NumberOfFrames") or 1) > 1,
            _parts_of(path) if modality == "MR" else (),
        )
    except Exception:  # pydicom has many kinds; reading the scan itself names the fault
        return Glance() if is_dicom or is_dicom_name(path.name) else None


def _parts_of(path: Path) -> tuple[str, ...]:
    try:
        found = series_among([on_disk(path, path.parent)], path.parent, "MR")
    except InputError:
        return ()
    return tuple(part for series in found.series for part in series.parts)


def dicom_in(folder: Path, relative: PurePosixPath, files: list[Path]) -> dict[Member, Glance]:
    """A folder's own DICOM: one member, or one a file where each file is a whole series."""
    first = next(filter(None, map(glance_at, files)), None)
    if first is None:
        return {}
    if first.is_multi_frame or not first.modality:
        glances = {file: glance for file in files if (glance := glance_at(file))}
        readable = [glance for glance in glances.values() if glance.modality]
        series = Counter(glance.series_uid for glance in readable)
        if all(g.is_multi_frame for g in readable) and set(series.values()) == {1}:
            places = {file: relative / file.name for file in glances}
            return {Member("dicom file", places[f], places[f]): glances[f] for f in glances}
    return {Member("dicom folder", relative, relative, (folder,)): first}


def join_pieces(members: dict[Member, Glance]) -> dict[Member, Glance]:
    """A series that was dealt into sibling folders becomes one scan, in the folder above them.

    Copies of a series, and UIDs that an anonymiser made equal, repeat their instance numbers.
    """
    siblings = defaultdict(list)
    for member, glance in members.items():
        if member.folders and member.source.name and glance.series_uid:
            siblings[member.source.parent, glance.series_uid].append(member)
    joined = dict(members)
    for (parent, _), pieces in siblings.items():
        if 1 < len(pieces) == len({members[piece].instance_number for piece in pieces}):
            own = [member for member in joined if member.source == parent]
            folders = tuple(folder for piece in (*own, *pieces) for folder in piece.folders)
            joined = {member: joined[member] for member in joined.keys() - {*own, *pieces}}
            joined[Member("dicom folder", parent, parent, folders)] = members[pieces[0]]
    return joined


def pair_series(members: dict[Member, Glance]) -> list[Item]:
    """A phase or imaginary series goes with the nearest first part before it, in its study."""
    studies = defaultdict(list)
    for member in sorted(members, key=lambda one: (members[one].series_number, one.source)):
        studies[member.source.parent, members[member].study_uid].append(member)
    items: list[list[Member]] = []
    for study in studies.values():
        waiting: dict[tuple[str, ...], list[Member]] = {}
        for member in study:
            parts = members[member].parts
            if parts in waiting:
                waiting.pop(parts).append(member)
                continue
            items.append([member])
            if len(parts) == 1 and parts[0] in SECOND_PART:
                waiting[SECOND_PART[parts[0]],] = items[-1]
    return list(map(tuple, items))
