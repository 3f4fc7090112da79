"""An evaluation as one HTML page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..scans.hounsfield import SOFT_TISSUE_WINDOW_HU
from ..scans.preview import grey
from .pictures import Pictures, View
from .tables import Row, tables

_DIFFERENCE_WINDOW_HU = (-100.0, 100.0)
_PANELS = ("Low dose", "Result", "Full dose", "Result minus full dose")


def render(results: dict[str, Any], pictures: Pictures) -> str:
    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    with matplotlib.rc_context({"text.parse_math": False}):  # a $ in a model's name stays text
        plots = [_against_stages(results["rows"]), _spectra(results["rows"])]
    return jinja2.Template(template, autoescape=True).render(
        results=results,
        tables=tables(results),
        plots=plots,
        method=pictures.method,
        views=[_view(view) for view in pictures.views()],
        window=SOFT_TISSUE_WINDOW_HU,
        difference_window=_DIFFERENCE_WINDOW_HU,
    )


def _as_uri(save: Any) -> str:
    buffer = io.BytesIO()
    save(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _view(view: View) -> dict[str, Any]:
    _, result, full = view.images
    images = [grey(image, SOFT_TISSUE_WINDOW_HU) for image in view.images]
    images.append(grey(result - full, _DIFFERENCE_WINDOW_HU))
    return {
        "title": view.title,
        "aspect": full.shape[1] * view.spacing_mm[1] / (full.shape[0] * view.spacing_mm[0]),
        "panels": [
            (name, _as_uri(image.save)) for name, image in zip(_PANELS, images, strict=True)
        ],
    }


def _finish(figure: Figure, title: str) -> tuple[str, str]:
    lines = figure.axes[0].lines
    labels = [str(line.get_label()) for line in lines]
    figure.legend(lines, labels, loc="outside right upper", frameon=False, fontsize="small")
    return title, _as_uri(figure.savefig)


def _against_stages(rows: list[Row]) -> tuple[str, str]:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    curves: dict[str, list[Row]] = {}
    for row in rows[1:]:
        blended = "" if row["blend"] == 1 else f", blend {row['blend']:g}"
        curves.setdefault(row["model"] + blended if row["model"] else row["method"], []).append(row)
    for axes, key, label in zip(
        figure.subplots(1, 2), ("psnr_db", "ssim"), ("PSNR, dB", "SSIM"), strict=True
    ):
        colour = -1
        for name, curve in curves.items():
            plain = curve[0]["blend"] == 1
            colour += plain
            style: dict[str, Any] = {
                "label": name,
                "color": f"C{colour}",
                "ls": "-" if plain else "--",
            }
            if curve[0]["model"]:
                stages = [0, *(row["stages"] for row in curve)]
                axes.plot(stages, [row[key] for row in [rows[0], *curve]], marker="o", **style)
            else:
                axes.axhline(curve[0][key], linewidth=1, **style)
        axes.set(xlabel="stages (0 is the low-dose input)", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finish(figure, "PSNR and SSIM against stage count")


def _spectra(rows: list[Row]) -> tuple[str, str]:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    axes = figure.subplots()
    last = {(row["model"] or row["method"], row["blend"]): row for row in rows}
    for row in last.values():
        style = "-" if row["blend"] == 1 else "--"
        axes.plot(row["nps"]["per_mm"], row["nps"]["hu2_mm2"], style, label=row["method"])
    axes.set(xlabel="cycles per mm", ylabel="HU² mm²")
    return _finish(figure, "Noise power spectrum of the difference from full dose")
