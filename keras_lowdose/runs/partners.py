"""Which members of an MR cohort are one job. How their volumes pair is left to `scans.mr`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import scipy  # its parts load on first use, which `denoise` never makes

from ..core.errors import InputError
from ..scans.discover import series_among
from ..scans.files import on_disk
from ..scans.formats.names import volume_stem
from ..scans.labels import PARTS
from ..scans.mr.groups import partners_among
from ..scans.mr.names import NamedPart, acquisition_of
from ..scans.mr.stacks import stacks_of
from ..scans.series import Series
from .dicom_folders import Tags
from .members import Item, Member
from .sources import Source


def volume_items(members: Iterable[Member]) -> list[Item]:
    """Files whose names differ only in the part, echo, inversion time or flip angle."""
    acquisitions, order = defaultdict(list), {}
    for member in members:
        named = NamedPart.of(member.source.with_name(volume_stem(member.source.name)))
        acquisitions[acquisition_of(named.family)[0]].append(member)
        order[member] = PARTS.index(named.part), named.family
    items: list[Item] = []
    for files in acquisitions.values():
        if len({order[member] for member in files}) > 1:
            items.append(tuple(sorted(files, key=order.__getitem__)))
        else:
            items += [(member,) for member in files]
    return items


def dicom_items(members: dict[Member, Tags], root: Path) -> list[Item]:
    """Only in a study whose first files show partners are all headers read."""
    studies = defaultdict(list)
    for member, tags in members.items():
        study_uid = tags.owner[0] if tags.owner else ""
        studies[tags.owner, study_uid or member.source.parent].append(member)
    items: list[Item] = []
    for study in studies.values():
        if len(study) > 1 and _may_have_partners([members[member] for member in study], root):
            items += _linked(study, root)
        else:
            items += [(member,) for member in study]
    return items


def _may_have_partners(study: list[Tags], root: Path) -> bool:
    settings = defaultdict(set)
    for tags in study:
        try:
            stacks = stacks_of(series_among([on_disk(tags.path, root)], root, "MR").series)
        except (InputError, OSError):
            continue
        for stack in stacks:
            if stack.label.part != "magnitude":
                return True
            settings[stack.acquisition].add(stack.setting)
    return any(len(own) > 1 for own in settings.values())


def _linked(study: list[Member], root: Path) -> list[Item]:
    member_of: dict[Series, Member] = {}
    for member in study:
        try:
            member_of |= dict.fromkeys(Source.of(member, root).open("MR").series, member)
        except (InputError, OSError):  # its own job names the fault
            continue
    sets, followers = scipy.cluster.hierarchy.DisjointSet(study), set()
    for partners in partners_among(list(member_of)):
        lead, *others = (member_of[series] for series in partners)
        for other in others:
            sets.merge(lead, other)
        followers |= set(others) - {lead}
    return [
        tuple(sorted(linked, key=lambda member: (member in followers, member.source)))
        for linked in sets.subsets()
    ]
