"""What the reports share: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .. import __version__
from ..core.marks import STAMP

FREQUENCY_LABEL = "Spatial frequency (cycles/mm)"
POWER_LABEL = "Noise power (HU² mm²)"
SPECTRUM_CAPTION = (
    "Coarse blotches are on the left and fine grain on the right. Each curve starts at the lowest "
    "frequency that was measured."
)


def fill(template: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    page = jinja2.Environment(loader=loader, autoescape=True).get_template(template)
    return page.render(stamp=STAMP, version=__version__, **values)


def png_uri(save: Callable[..., object]) -> str:
    """`save` is a figure's `savefig` or an image's `save`."""
    buffer = io.BytesIO()
    save(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


@dataclass(frozen=True)
class Plot:
    title: str
    uri: str
    caption: str
    """How to read it."""


def new_figure(rows: int = 1) -> Figure:
    """Narrow enough that its type can be read on A4."""
    return Figure(figsize=(9.5, 1.2 + 2.4 * rows), dpi=125, layout="constrained")


def with_legend(figure: Figure) -> str:
    """The figure as a URI, with the first plot's lines and bands named under it."""
    drawn = [*figure.axes[0].lines, *figure.axes[0].collections]
    labels = [str(one.get_label()) for one in drawn]
    figure.legend(drawn, labels, loc="outside lower center", ncols=3, frameon=False)
    return png_uri(figure.savefig)
