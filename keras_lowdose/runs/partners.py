"""Which members of an MR cohort are one job. How their volumes pair is left to `scans.mr`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from ..core.errors import InputError
from ..scans.discover import series_among
from ..scans.files import on_disk
from ..scans.formats.names import volume_stem
from ..scans.labels import PARTS
from ..scans.mr.names import NamedPart
from ..scans.mr.pairing import partners_among
from ..scans.series import Series
from .dicom_folders import Tags
from .members import Item, Member
from .sources import Source


def volume_items(members: Iterable[Member]) -> list[Item]:
    """Files whose names differ only in the part."""
    families = defaultdict(list)
    parts = {}
    for member in members:
        named = NamedPart.of(member.source.with_name(volume_stem(member.source.name)))
        families[named.family].append(member)
        parts[member] = PARTS.index(named.part)
    items: list[Item] = []
    for family in families.values():
        if len({parts[member] for member in family}) > 1:
            items.append(tuple(sorted(family, key=parts.__getitem__)))
        else:
            items += [(member,) for member in family]
    return items


def dicom_items(members: dict[Member, Tags], root: Path) -> list[Item]:
    """Only in a study that has more than magnitudes are all headers read."""
    studies = defaultdict(list)
    for member, tags in members.items():
        study_uid = tags.owner[0] if tags.owner else ""
        studies[tags.owner, study_uid or member.source.parent].append(member)
    items: list[Item] = []
    for study in studies.values():
        if len(study) > 1 and any(_shows_other_part(members[member], root) for member in study):
            items += _linked(study, root)
        else:
            items += [(member,) for member in study]
    return items


def _shows_other_part(tags: Tags, root: Path) -> bool:
    try:
        found = series_among([on_disk(tags.path, root)], root, "MR")
    except (InputError, OSError):
        return False
    return any(series.parts != ("magnitude",) for series in found.series)


def _linked(study: list[Member], root: Path) -> list[Item]:
    member_of: dict[Series, Member] = {}
    for member in study:
        try:
            member_of |= dict.fromkeys(Source.of(member, root).open("MR").series, member)
        except (InputError, OSError):  # its own job names the fault
            continue
    sets, followers = DisjointSet(study), set()
    for partners in partners_among(list(member_of)):
        lead, *others = (member_of[series] for series in partners)
        for other in others:
            sets.merge(lead, other)
        followers |= set(others) - {lead}
    return [
        tuple(sorted(linked, key=lambda member: (member in followers, member.source)))
        for linked in sets.subsets()
    ]
