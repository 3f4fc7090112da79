"""An evaluation as one HTML page that needs no other file."""

from typing import Any

import matplotlib
from matplotlib.ticker import MaxNLocator

from ..scans.hounsfield import SOFT_TISSUE_WINDOW_HU
from ..scans.preview import grey
from .page import (
    FREQUENCY_LABEL,
    POWER_LABEL,
    SPECTRUM_CAPTION,
    Plot,
    fill,
    new_figure,
    png_uri,
    with_legend,
)
from .pictures import Pictures, View
from .results import Evaluation, Row

_DIFFERENCE_WINDOW_HU = (-100.0, 100.0)
_PANELS = ("Low dose", "Result", "Full dose", "Result minus full dose")


def render(evaluation: Evaluation, pictures: Pictures) -> str:
    with matplotlib.rc_context({"text.parse_math": False}):  # a $ in a model's name stays text
        plots = [_against_stages(evaluation.rows), _spectra(evaluation.rows)]
    return fill(
        "report.html.jinja",
        modality="CT",
        findings=evaluation.findings(),
        tables=evaluation.tables(with_paths=False),
        plots=plots,
        method=pictures.method,
        views=[_view(view) for view in pictures.views()],
        windows="Shown from {:g} to {:g} HU; differences from {:g} to {:g} HU.".format(
            *SOFT_TISSUE_WINDOW_HU, *_DIFFERENCE_WINDOW_HU
        ),
    )


def _view(view: View) -> dict[str, Any]:
    _, result, full = view.images
    images = [grey(image, SOFT_TISSUE_WINDOW_HU) for image in view.images]
    images.append(grey(result - full, _DIFFERENCE_WINDOW_HU))
    return {
        "title": view.title,
        "aspect": full.shape[1] * view.spacing_mm[1] / (full.shape[0] * view.spacing_mm[0]),
        "panels": [
            (name, png_uri(image.save)) for name, image in zip(_PANELS, images, strict=True)
        ],
    }


def _against_stages(rows: list[Row]) -> Plot:
    figure = new_figure()
    curves: dict[str, list[Row]] = {}
    for row in rows[1:]:
        blended = "" if row.blend == 1 else f", blend {row.blend:g}"
        if row.model or row.headline:
            curves.setdefault(row.model + blended if row.model else row.method, []).append(row)
    for axes, key, label in zip(
        figure.subplots(1, 2), ("psnr_db", "ssim"), ("PSNR (dB)", "SSIM"), strict=True
    ):
        colour = -1
        for name, curve in curves.items():
            plain = curve[0].blend == 1
            colour += plain or not curve[0].model
            style: dict[str, Any] = {
                "label": name,
                "color": f"C{colour}",
                "ls": "-" if plain else "--",
            }
            if curve[0].model:
                stages = [0, *(row.stages for row in curve)]
                axes.plot(stages, [row[key] for row in [rows[0], *curve]], marker="o", **style)
            else:
                axes.axhline(curve[0][key], linewidth=1, **style)
        axes.set(xlabel="Stages (0 is the low-dose input)", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = "Higher is closer to the full dose. A method without stages is a level line."
    return Plot("PSNR and SSIM against stage count", with_legend(figure), caption)


def _spectra(rows: list[Row]) -> Plot:
    figure = new_figure()
    axes = figure.subplots()
    for row in rows:
        if row.headline:
            axes.plot(row.nps.per_mm, row.nps.hu2_mm2, label=row.method)
    axes.set(xlabel=FREQUENCY_LABEL, ylabel=POWER_LABEL, xlim=(0, None), ylim=(0, None))
    title = "Noise power spectrum of the difference from full dose"
    return Plot(title, with_legend(figure), f"Lower is better. {SPECTRUM_CAPTION}")
