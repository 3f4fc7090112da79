"""Which scans are of one patient."""

import re
from collections.abc import Sequence

from .pairs import Pair

_PLACEHOLDER_IDS = re.compile(r"|0+|anon(ym(ous|ized|ised|e)?)?|unknown|none|n/?a|id", re.I)
_MEASURE = re.compile(r"[\d.]+(mm|mas?|kvp?)", re.I)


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


def _signs(pair: Pair) -> set[str]:
    series = pair.full
    signs = {f"study {side.study_uid}" for side in (pair.low, series) if side and side.study_uid}
    if not _PLACEHOLDER_IDS.fullmatch(series.patient_id.strip()):
        return {*signs, f"id {series.patient_id}"}
    parts = series.relative.parts or series.root.resolve().parts[-2:]
    words = re.split(r"[\s_/-]+", "/".join(parts))
    numbered = [w for w in words if re.search(r"\d", w) and not _MEASURE.fullmatch(w)]
    return {*signs, f"name {(numbered or parts)[0].lower()}"}
