"""Which DICOM folders and files make one member, told from a few tags of a few headers.

Reading every header first would cost a cohort's time, and let one bad file stop the rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pydicom

from ..scans.formats.dicom.header import SOP_CLASSES, starts_like_dicom
from ..scans.formats.names import is_dicom_name
from .members import Member

_OWNER_TAGS = ("StudyInstanceUID", "PatientID", "PatientName")


@dataclass(frozen=True)
class Tags:
    """What one file says of itself. Those of a damaged file are blank."""

    path: Path
    modality: str = ""
    owner: tuple[str, ...] = ()
    """The study and the patient."""
    series_uid: str = ""
    instance_number: int = 0
    position: str = ""
    is_multi_frame: bool = False


def peek_at(path: Path) -> Tags | None:
    """None for a file that is no CT or MR image."""
    is_dicom = False
    try:
        with path.open("rb") as stream:
            is_dicom = starts_like_dicom(stream.read(132))
        if not is_dicom:
            return Tags(path) if is_dicom_name(path.name) else None
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if sop_class not in SOP_CLASSES:
            return None if sop_class else Tags(path)
        return Tags(
            path,
            modality=SOP_CLASSES[sop_class],
            owner=tuple(str(header.get(keyword) or "") for keyword in _OWNER_TAGS),
            series_uid=str(header.get("SeriesInstanceUID") or ""),
            instance_number=int(header.get("InstanceNumber") or 0),
            position=str(header.get("ImagePositionPatient")),
            is_multi_frame=int(header.get("NumberOfFrames") or 1) > 1,
        )
    except Exception:  # pydicom has many kinds; reading the scan itself names the fault
        return Tags(path) if is_dicom or is_dicom_name(path.name) else None


def dicom_in(folder: PurePosixPath, files: list[Path]) -> dict[Member, Tags]:
    """A folder's own DICOM: one member, or one a file where each file is a whole series."""
    first = next(filter(None, map(peek_at, files)), None)
    if first is None:
        return {}
    if first.is_multi_frame or not first.modality:
        images = list(filter(None, map(peek_at, files)))
        readable = [tags for tags in images if tags.modality]
        files_per_series = Counter(tags.series_uid for tags in readable).values()
        if all(tags.is_multi_frame for tags in readable) and set(files_per_series) == {1}:
            places = {folder / tags.path.name: tags for tags in images}
            return {Member("dicom file", place, place): tags for place, tags in places.items()}
    return {Member("dicom folder", folder, folder, (folder,)): first}


def join_pieces(members: dict[Member, Tags]) -> dict[Member, Tags]:
    """A series that was dealt into sibling folders becomes one scan, in the folder above them."""
    siblings = defaultdict(list)
    for member, tags in members.items():
        if member.folders and member.source.name and tags.series_uid:
            siblings[member.source.parent, tags.owner, tags.series_uid].append(member)
    joined = dict(members)
    for (parent, *_), pieces in siblings.items():
        if len(pieces) > 1 and _are_one_series([members[piece] for piece in pieces]):
            taken = [member for member in joined if member.source == parent] + pieces
            folders = tuple(folder for member in taken for folder in member.folders)
            joined = {member: tags for member, tags in joined.items() if member not in taken}
            joined[Member("dicom folder", parent, parent, folders)] = members[pieces[0]]
    return joined


def _are_one_series(firsts: list[Tags]) -> bool:
    """An anonymiser may give all patients one UID, so the images must also complete each other.

    Pieces that stay apart lose little, whereas patients that are joined lose their names.
    """
    if len({tags.instance_number for tags in firsts}) < len(firsts):
        return False
    files = [file for first in firsts for file in first.path.parent.glob("[!.]*")]
    readable = filter(None, map(peek_at, files))
    images = [tags for tags in readable if tags.series_uid == firsts[0].series_uid]
    numbers = sorted(tags.instance_number for tags in images)
    is_unbroken = numbers == list(range(numbers[0], numbers[0] + len(images)))
    has_repeated_position = len({tags.position for tags in images}) < len(images)
    return is_unbroken and not (firsts[0].modality == "CT" and has_repeated_position)
