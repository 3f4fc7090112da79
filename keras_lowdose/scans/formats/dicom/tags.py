"""Attributes of one frame, wherever classic, enhanced and private headers keep them."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.values import convert_value


class Private(NamedTuple):
    """A vendor's attribute. Implicit VR and anonymisers lose the `vr`, so it is given here."""

    creator: str
    group: int
    offset: int
    vr: str


_BLOCKS = range(0x10, 0x20)
"""Creators take the first free blocks of a group, and no scanner has more than these."""
_PHILIPS_FRAME = Private("Philips MR Imaging DD 005", 0x2005, 0x0F, "SQ")


_UNASSIGNED = (
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)
"""Where an image that was converted from classic ones keeps the attributes without a macro."""


class FrameTags:
    """Looks in the frame's functional groups, then the shared ones, then the top level."""

    def __init__(self, dataset: Dataset, number: int) -> None:
        self.dataset = dataset
        per_frame = _items(dataset, "PerFrameFunctionalGroupsSequence")
        self._groups = [per_frame[number]] if per_frame else []
        self._groups += _items(dataset, "SharedFunctionalGroupsSequence")
        converted = [i for group in self._groups for m in _UNASSIGNED for i in _items(group, m)]
        self._loose = [*converted, dataset]
        own = private_value(self._groups[0], _PHILIPS_FRAME) if per_frame else None
        self._private_holders = [*(own or []), *self._loose]

    def items(self, macro: str) -> Sequence[Dataset]:
        found = (_items(holder, macro) for holder in (*self._groups, *self._loose))
        return next(filter(None, found), ())

    def get(self, macro: str, keyword: str) -> Any:
        """`macro` is the functional group that holds `keyword`; empty where none does."""
        tag = _tag(keyword)
        in_macro = [item for group in self._groups if macro for item in _items(group, macro)]
        return next((held[tag].value for held in (*in_macro, *self._loose) if tag in held), None)

    def hint(self, macro: str, keyword: str) -> Any:
        """`get` for an attribute that we can do without, so a malformed one counts as absent."""
        try:
            return self.get(macro, keyword)
        except Exception:  # pydicom has a kind for each way in which a value can be malformed
            return None

    def private(self, tag: Private) -> Any:
        values = (private_value(holder, tag) for holder in self._private_holders)
        return next((value for value in values if value is not None), None)


def has_functional_groups(dataset: Dataset) -> bool:
    kinds = ("PerFrame", "Shared")
    return any(_items(dataset, f"{kind}FunctionalGroupsSequence") for kind in kinds)


def private_value(dataset: Dataset, tag: Private) -> Any:
    """None where the attribute is absent or malformed."""
    present = dataset.keys()
    for block in _BLOCKS:
        creator = tag.group << 16 | block
        place = tag.group << 16 | block << 8 | tag.offset
        if place not in present or creator not in present:
            continue
        try:
            if str(dataset[creator].value).strip().upper() != tag.creator.upper():
                continue
            element = dataset.get_item(place)
            if isinstance(element, RawDataElement) and element.VR in (None, "UN"):
                return convert_value(tag.vr, element._replace(is_implicit_VR=True))
            return dataset[place].value
        except Exception:  # pydicom has a kind for each way in which a value can be malformed
            return None
    return None


def text_values(value: Any) -> list[str]:
    """A multi-valued string attribute as a list; pydicom gives a single value bare."""
    return [str(part) for part in _as_list(value)]


def numbers(value: Any) -> list[float]:
    """A numeric attribute as a list, which is empty unless all of it is finite numbers."""
    try:
        values = [float(part) for part in _as_list(value)]
    except (TypeError, ValueError):
        return []
    return values if all(map(math.isfinite, values)) else []


def number(*values: Any) -> float:
    """The first number in the first of `values` that has one, or 0."""
    return next((found[0] for found in map(numbers, values) if found), 0.0)


@cache
def _tag(keyword: str) -> BaseTag:
    """pydicom takes several times as long to look up a keyword as a tag."""
    return Tag(keyword)


def _items(holder: Dataset, sequence: str) -> Sequence[Dataset]:
    tag = _tag(sequence)
    return (holder[tag].value or ()) if tag in holder else ()


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, MultiValue | list | tuple):
        return list(value)
    return [] if value is None or value == "" else [value]
