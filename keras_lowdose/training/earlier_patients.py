"""How earlier releases told patients from paths. Only their unfinished runs still go by it.

A run's record holds a digest of its split, but not the split itself.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

from ..scans.pairs import Pair
from ..scans.patients import Patients, Rule, has_patient_id, joined_by, studies_of, words_of

_MEASURE = re.compile(r"[\d.]+(mm|mas?|kvp?)", re.I)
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


def _first_name(parts: Sequence[str]) -> str:
    words = re.split(r"[\s_/-]+", "/".join(parts))
    numbered = [word for word in words if re.search(r"\d", word) and not _MEASURE.fullmatch(word)]
    return (numbered or parts)[0].lower()


def _second_name(parts: Sequence[str]) -> str:
    """The first word with a digit that is not a setting, or else the first part with any other."""
    words = [[w for w in words_of(part) if not _SETTING.fullmatch(w)] for part in parts]
    numbered = [word for part in words for word in part if re.search(r"\d", word)]
    numbered.sort(key=lambda word: bool(_MAYBE_KERNEL.fullmatch(word)))
    names = numbered or ["".join(part) for part in words if part] or parts
    return re.sub(r"[\s_-]", "", names[0]).lower()


def _group(name_in_path: Callable[[Sequence[str]], str], pairs: Sequence[Pair]) -> Patients:
    def identity(pair: Pair) -> str:
        series = pair.full
        if has_patient_id(series):
            return f"id {series.patient_id}"
        return f"name {name_in_path(series.relative.parts or series.root.resolve().parts[-2:])}"

    return joined_by(pairs, [{*studies_of(pair), identity(pair)} for pair in pairs])


EARLIER_RULES: list[Rule] = [partial(_group, _second_name), partial(_group, _first_name)]
