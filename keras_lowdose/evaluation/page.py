"""What the reports share: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .. import __version__
from ..core.staging import STAMP


def fill(template: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    page = jinja2.Environment(loader=loader, autoescape=True).get_template(template)
    return page.render(stamp=STAMP, version=__version__, **values)


def png_uri(save: Callable[..., object]) -> str:
    """`save` is a figure's `savefig` or an image's `save`."""
    buffer = io.BytesIO()
    save(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def new_figure() -> Figure:
    return Figure(figsize=(12, 3.8), layout="constrained")


def with_legend(figure: Figure) -> str:
    """The figure as a URI, with the first plot's lines named beside it."""
    lines = figure.axes[0].lines
    labels = [str(line.get_label()) for line in lines]
    figure.legend(lines, labels, loc="outside right upper", frameon=False, fontsize="small")
    return png_uri(figure.savefig)
