"""Files whose names say that they are the two parts of one complex MR image."""

import re
from dataclasses import replace

from ..scans.formats.names import volume_stem
from .plan import Item, Member

SECOND_PART = {"magnitude": "phase", "real": "imaginary"}
_PARTS = {
    **dict.fromkeys(["mag", "magnitude"], "magnitude"),
    **dict.fromkeys(["ph", "pha", "phase"], "phase"),
    "real": "real",
    **dict.fromkeys(["imag", "imaginary"], "imaginary"),
}
_WORD = re.compile(rf"(?:^|[_.-])(part-)?({'|'.join(_PARTS)})(?=$|_)", re.IGNORECASE)


def pair_parts(members: list[Member]) -> tuple[list[Item], list[Member]]:
    """The scans among the volume files of one folder, and the second parts that have no first.

    Without a partner, a name such as `portal_phase` says nothing; `part-phase` and `_ph` do.
    """
    named = {member: part_of(volume_stem(member.source.name)) for member in members}
    seconds = {(rest, part): member for member, (rest, part, _) in reversed(named.items())}
    paired: dict[Member, Item] = {}
    for member, (rest, part, _) in named.items():
        if part in SECOND_PART and (second := seconds.pop((rest, SECOND_PART[part]), None)):
            paired[member] = (replace(member, part=part), replace(second, part=SECOND_PART[part]))
            paired[second] = ()
    items, alone = [], []
    for member, (_, part, is_certain) in named.items():
        if member in paired:
            items.append(paired[member])
        elif is_certain and part != "magnitude":
            alone.append(replace(member, part=part))
        else:
            items.append((member,))
    return [item for item in items if item], alone


def part_of(stem: str) -> tuple[str, str, bool]:
    """The name without its word for the part, the part, and whether the word can mean only that.

    A name without such a word is that of a magnitude.
    """
    words = list(_WORD.finditer(stem))
    if not words:
        return stem, "magnitude", False
    word = next((word for word in words if word[1]), words[-1])
    rest = stem[: word.start()] + stem[word.end() :]
    return rest, _PARTS[word[2].lower()], bool(word[1]) or word[2] in ("ph", "imaginary")
