"""The page's text: the files in page/, a description of each series, and the packed images."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from .. import __version__
from ..core.marks import STAMP
from ..core.progress import Progress, tracked
from ..core.threads import map_ahead, usable_cores
from ..core.types import Array, Image
from ..scans.windows import CT_WINDOWS_HU
from .cuts import describe_grid
from .encoding import Packed, pack
from .selection import Selection

_STYLES = ("controls.css", "stage.css")
_SCRIPTS = (
    *("volume.js", "cut.js", "measures.js", "state.js", "panel.js"),
    *("gestures.js", "controls.js", "keys.js", "readouts.js", "main.js"),
)


def render(selections: list[Selection], notes: list[str], progress: Progress) -> str:
    """Nothing but numbers and our own words goes into the page."""
    series = []
    images: dict[str, Packed] = {}
    for number, selection in enumerate(selections, start=1):
        volumes = []
        for volume in selection.volumes:
            task = f"Packing series {number}, volume {volume + 1}"
            description, packed = _pack_volume(selection, volume, task, progress)
            key = f"image-{number}-{volume}"
            volumes.append(description | {"key": key})
            middle = len(packed) // 2  # where the page opens
            for index in sorted(range(len(packed)), key=lambda index: abs(index - middle)):
                images |= {f"{key}-{index}-{n}": one for n, one in enumerate(packed[index])}
        series.append(_describe_series(selection, number) | {"volumes": volumes})
        selection.comparison.release()

    return fill(
        "page.html.jinja",
        styles=_STYLES,
        scripts=_SCRIPTS,
        notes=notes,
        series=series,
        images=images,
    )


def fill(template: str, **values: Any) -> str:
    files = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
    page = jinja2.Environment(loader=files, autoescape=True).get_template(template)
    return page.render(stamp=STAMP, version=__version__, **values)


def _pack_volume(
    selection: Selection, volume: int, task: str, progress: Progress
) -> tuple[dict[str, Any], list[list[Packed]]]:
    """Its description, and the images of each slice."""
    comparison = selection.comparison
    scales = selection.examined.scales(volume, selection.slices)

    def pack_slice(sides: Array) -> list[Packed]:
        images: list[Image] = [*sides.real, *sides.imag] if comparison.is_complex else [*sides]
        return [pack(image, scales[0].step) for image in images]

    slices = selection.examined.read(volume, selection.slices)
    packed = map_ahead(pack_slice, slices, usable_cores())
    packed = tracked(packed, len(selection.slices), task, progress)
    checks = selection.examined.checks
    description = {
        "number": volume + 1,
        "parts": [asdict(scale) for scale in scales],
        "flagged_slices": checks[volume].flagged_slices if volume < len(checks) else [],
    }
    return description, list(packed)


def _describe_series(selection: Selection, number: int) -> dict[str, Any]:
    comparison, examined = selection.comparison, selection.examined
    stack, is_ct, check = comparison.before, examined.is_ct, examined.worst
    size = " × ".join(map(str, stack.shape[::-1]))
    kind = "CT" if is_ct else examined.part
    flag = " (flagged)" if check and not check.passed else ""
    return describe_grid([stack.planes[index] for index in selection.slices], stack.is_placed) | {
        "title": f"Series {number}: " + f"{kind} {size}".strip() + flag,
        "check": check and check.to_dict(),
        "verdict": examined.verdict,
        "is_ct": is_ct,
        "is_complex": comparison.is_complex,
        "is_placed": stack.is_placed,
        "length_unit": "mm" if stack.has_spacing else "px",
        "presets": list(CT_WINDOWS_HU.items()) if is_ct else [],
        "slice_numbers": [index + 1 for index in selection.slices],
        "slice_count": len(stack.planes),
        "volume_count": comparison.volumes,
    }
