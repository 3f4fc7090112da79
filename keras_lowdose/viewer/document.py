"""The page's text: the files in page/, a description of each series, and the packed images."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from .. import __version__
from ..core.progress import Progress, tracked
from ..core.staging import STAMP
from ..core.threads import map_ahead, usable_cores
from ..core.types import Array, Image
from ..scans.array_series import ArraySeries
from ..scans.hounsfield import PADDING_BELOW_HU, shows_air
from ..scans.series import Slice
from ..scans.windows import CT_WINDOWS_HU
from .cuts import describe_grid
from .encoding import Packed, pack
from .scales import ct_scale, other_scales
from .selection import Selection

_STYLES = ("controls.css", "stage.css")
_SCRIPTS = (
    *("volume.js", "cut.js", "measures.js", "state.js", "panel.js"),
    *("gestures.js", "controls.js", "keys.js", "readouts.js", "main.js"),
)
_SAMPLE_PLACES = (0.3, 0.5, 0.7)
"""Where along a stack the slices lie from which its windows are chosen."""


def render(
    selections: list[Selection], notes: list[str], assume_hu: bool, progress: Progress
) -> str:
    """Nothing but numbers and our own words goes into the page."""
    series = []
    images: dict[str, Packed] = {}
    for number, selection in enumerate(selections, start=1):
        is_ct = _is_ct(selection, assume_hu)
        volumes = []
        for volume in selection.volumes:
            task = f"Packing series {number}, volume {volume + 1}"
            description, packed = _pack_volume(selection, volume, is_ct, task, progress)
            key = f"image-{number}-{volume}"
            volumes.append(description | {"key": key})
            middle = len(packed) // 2  # where the page opens
            for index in sorted(range(len(packed)), key=lambda index: abs(index - middle)):
                images |= {f"{key}-{index}-{n}": one for n, one in enumerate(packed[index])}
        series.append(_describe_series(selection, number, is_ct) | {"volumes": volumes})
        selection.comparison.release()

    files = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
    template = jinja2.Environment(loader=files, autoescape=True).get_template("page.html.jinja")
    return template.render(
        stamp=STAMP,
        version=__version__,
        styles=_STYLES,
        scripts=_SCRIPTS,
        notes=notes,
        series=series,
        images=images,
    )


def _sample(selection: Selection) -> list[int]:
    return sorted({selection.slices[int(at * len(selection.slices))] for at in _SAMPLE_PLACES})


def _is_ct(selection: Selection, assume_hu: bool) -> bool:
    comparison = selection.comparison
    sides = comparison.before, comparison.after
    stated = {side.series.modality for side in sides if side.series is not None}
    if "MR" in stated or any(side.is_complex for side in sides):
        return False
    if assume_hu or "CT" in stated:
        return True
    images = [comparison.before.read(0, index) for index in _sample(selection)]
    return shows_air(ArraySeries([Slice(image, np.isnan(image)) for image in images], ""))


def _read(
    selection: Selection, volume: int, indices: Iterable[int], is_ct: bool
) -> Iterator[Array]:
    """Each slice as [before or after, row, column]."""
    for index in indices:
        sides = np.array(selection.comparison.read(volume, index))
        has_value = np.isfinite(sides) & (sides > PADDING_BELOW_HU if is_ct else True)
        yield np.where(has_value, sides, np.nan)


def _pack_volume(
    selection: Selection, volume: int, is_ct: bool, task: str, progress: Progress
) -> tuple[dict[str, Any], list[list[Packed]]]:
    """Its description, and the images of each slice."""
    comparison = selection.comparison
    before, after = np.stack([*_read(selection, volume, _sample(selection), is_ct)], axis=1)
    part = comparison.before.part or comparison.after.part
    scales = [ct_scale(before, after)] if is_ct else other_scales(before, after, part)

    def pack_slice(sides: Array) -> list[Packed]:
        images: list[Image] = [*sides.real, *sides.imag] if comparison.is_complex else [*sides]
        return [pack(image, scales[0].step) for image in images]

    slices = _read(selection, volume, selection.slices, is_ct)
    packed = map_ahead(pack_slice, slices, usable_cores())
    packed = tracked(packed, len(selection.slices), task, progress)
    description = {"number": volume + 1, "parts": [asdict(scale) for scale in scales]}
    return description, list(packed)


def _describe_series(selection: Selection, number: int, is_ct: bool) -> dict[str, Any]:
    comparison = selection.comparison
    stack = comparison.before
    size = " × ".join(map(str, stack.shape[::-1]))
    kind = "CT" if is_ct else stack.part or comparison.after.part
    return describe_grid([stack.planes[index] for index in selection.slices], stack.is_placed) | {
        "title": f"Series {number}: " + f"{kind} {size}".strip(),
        "is_ct": is_ct,
        "is_complex": comparison.is_complex,
        "is_placed": stack.is_placed,
        "length_unit": "mm" if stack.has_spacing else "px",
        "presets": list(CT_WINDOWS_HU.items()) if is_ct else [],
        "slice_numbers": [index + 1 for index in selection.slices],
        "slice_count": len(stack.planes),
        "volume_count": comparison.volumes,
    }
