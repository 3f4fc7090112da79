"""Which scans are of one patient."""

import re
from collections.abc import Sequence

from .pairs import Pair

_PLACEHOLDER_IDS = re.compile(r"|0+|anon(ym(ous|ized|ised|e)?)?|unknown|none|n/?a|id", re.I)
_WORD = re.compile(r"(?:[^\W\d_]+[\s_-](?=\d+(?:[\s_-]|$)))?[^\s_-]+")
"""A bare number stays with the word before it, as in sub-01 or dose_25."""
_SETTING = re.compile(
    r"""
      [\d.]+(mm|mas?|kvp?|%|pct|percent|x\d+)             # a measure
    | [a-z]\d\d[fsdh] | [bhqu][a-z]\d\d[a-z]? | fc\d\d    # a Siemens or Canon kernel
    | (kernel|k|recon|series|ses|session|run|acq|dose|phase|level|kvp?|mas?|thickness|v
        |asirv?|idose|safire|admire|aidr|imr|site|batch|fold|desc)[\s_-]?[\d.]*
    | soft|sharp|smooth|standard|std|bone|lung|thin|thick|fbp|iterative|ct|dicom|nifti|images?
    | full|low|normal|routine|quarter|train|training|val|validation|test|arterial|venous
    """,
    re.I | re.X,
)
"""Words in a path that tell how a scan was made or filed, and so not whose it is."""
_MAYBE_KERNEL = re.compile(r"[bdhi]\d[05]", re.I)


def group_patients(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Scans that share any sign of identity are one patient, since a doubt must not leak."""
    groups: list[tuple[set[str], list[Pair]]] = []
    for pair in pairs:
        signs, members = _signs(pair), [pair]
        for group in [group for group in groups if group[0] & signs]:
            groups.remove(group)
            signs, members = signs | group[0], group[1] + members
        groups.append((signs, members))
    return [members for _, members in groups]


def name_in_path(parts: Sequence[str]) -> str:
    """The first word with a digit that is not a setting, or else the first part with any other."""
    words = [[w for w in _WORD.findall(part) if not _SETTING.fullmatch(w)] for part in parts]
    numbered = [word for part in words for word in part if re.search(r"\d", word)]
    numbered.sort(key=lambda word: bool(_MAYBE_KERNEL.fullmatch(word)))
    names = numbered or ["".join(part) for part in words if part] or parts
    return re.sub(r"[\s_-]", "", names[0]).lower()


def _signs(pair: Pair) -> set[str]:
    series = pair.full
    signs = {f"study {side.study_uid}" for side in (pair.low, series) if side and side.study_uid}
    if not _PLACEHOLDER_IDS.fullmatch(series.patient_id.strip()):
        return {*signs, f"id {series.patient_id}"}
    parts = series.relative.parts or series.root.resolve().parts[-2:]
    return {*signs, f"name {name_in_path(parts)}"}
