"""The groups of images in an ISMRMRD file, each with its `header`, `attributes` and `data`."""

from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ....core import limits
from ....core.types import Array
from .. import hdf5
from ..voxels import in_type
from .layout import Meta

PARTS = {2: "phase", 3: "real", 4: "imaginary"}
"""By image type. Any other is a magnitude, or complex."""
_COLOUR = 6
_MEMBERS = ("header", "attributes", "data")


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    headers: Array
    metas: list[Meta]
    shape: tuple[int, ...]
    """Of one image: [channel, z, y, x]."""
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        kind = "complex" if self.dtype.kind == "c" else " and ".join(sorted(set(self.parts)))
        return f"{len(self.headers)} x {' x '.join(map(str, self.shape))} {kind}"

    @property
    def parts(self) -> list[str]:
        """Of each image."""
        kinds = self.headers["image_type"] * (self.dtype.kind != "c")
        return [PARTS.get(kind, "magnitude") for kind in kinds.tolist()]

    @property
    def scale(self) -> tuple[Array, Array]:
        """Each image's slope and intercept, shaped to go with `data`."""
        slopes = [float(meta.get("RescaleSlope", [1])[0]) or 1 for meta in self.metas]
        intercepts = [float(meta.get("RescaleIntercept", [0])[0]) for meta in self.metas]
        return np.reshape(slopes, (-1, 1, 1, 1, 1)), np.reshape(intercepts, (-1, 1, 1, 1, 1))

    @property
    def is_scaled(self) -> bool:
        slopes, intercepts = self.scale
        return bool(np.any(slopes != 1) or intercepts.any())

    def read(self, file: Any) -> Array:
        """[image, channel, z, y, x], in real units."""
        stored, (slopes, intercepts) = hdf5.read(file[self.name]["data"]), self.scale
        return stored * slopes + intercepts if self.is_scaled else stored

    def write(self, file: Any, values: Array, kept: Array) -> None:
        """`values` are of all images, of which those that are not `kept` go."""
        if not kept.any():
            del file[self.name]
            return
        if self.is_scaled:
            slopes, intercepts = self.scale
            values = (values - intercepts) / slopes
        hdf5.replace(file[self.name], "data", in_type(values[kept], self.dtype))
        if not kept.all():
            for name in ("header", "attributes"):
                hdf5.replace(file[self.name], name, file[self.name][name][()][kept])


def find_groups(file: Any) -> tuple[list[Group], bool]:
    """The groups of grey images, and whether there are raw acquisitions."""
    groups, has_raw = [], False

    def visit(name: str, member: Any) -> None:
        nonlocal has_raw
        if hasattr(member, "dtype"):
            has_raw |= "head" in (member.dtype.names or ())
            return
        header, attributes, data = (hdf5.own_member(member, one) for one in _MEMBERS)
        if not (header and attributes and data and "image_type" in (header.dtype.names or ())):
            return
        limits.check_count(file.filename, "images", len(header), limits.MAX_SLICES)
        if data.ndim != 5 or not len(header) == len(attributes) == len(data):
            raise ValueError(f"the headers and images of {name} do not match")
        headers = header[()]
        if len(headers) and not np.any(headers["image_type"] == _COLOUR):
            metas = list(map(_meta, attributes[()]))
            groups.append(Group(name, headers, metas, data.shape[1:], hdf5.dtype_of(data)))

    file.visititems(visit)
    return groups, has_raw


def _meta(xml: bytes) -> Meta:
    items = ElementTree.fromstring(xml).iter("meta") if xml.lstrip().startswith(b"<") else ()
    pairs = ((item.findtext("name", ""), item.findall("value")) for item in items)
    return {name: [value.text or "" for value in values] for name, values in pairs if values}
