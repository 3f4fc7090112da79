"""A study as one HTML page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from ...scans.preview import grey
from ..page import fill, new_figure, png_uri, with_legend
from .lesions import DIAMETERS_MM
from .results import Study
from .trial import INPUT, MODEL, Trial
from .verdict import AS_WELL

_EXAMPLE_HALF_WINDOW_HU = 75


def render(study: Study, trials: Sequence[Trial]) -> str:
    *tables, _ = study.tables()  # the page sets the verdict in its own type
    tables += [
        study.lesion_table(
            f"d' in {sampling.tissue}: Hotelling observer, between sites",
            "The spread is taken between sites, so anatomy counts as noise. On a uniform phantom "
            "this checks the simulated noise: it should agree with the figures above.",
            sampling.tissue,
            lambda lesion: lesion.cho_between_sites,
        )
        for sampling in study.sampling
    ]
    plots = [
        (f"Detectability in {s.tissue}: Hotelling observer", _against_dose(study, s.tissue))
        for s in study.sampling
    ]
    plots.append(("Noise power, and the model's transfer function", _curves(study)))
    return fill(
        "study.html.jinja",
        study=study,
        tables=tables,
        plots=plots,
        examples=_examples(study, trials),
        diameters_mm=DIAMETERS_MM,
        window_hu=2 * _EXAMPLE_HALF_WINDOW_HU,
        as_well=AS_WELL,
    )


def _against_dose(study: Study, tissue: str) -> str:
    figure = new_figure()
    places = [at for at, lesion in enumerate(study.rows[0].lesions) if lesion.tissue == tissue]
    for axes, at in zip(figure.subplots(1, len(places)), places, strict=True):
        for method, style in ((INPUT, "o--"), (MODEL, "s-")):
            rows = [row for row in study.rows if row.method == method]
            doses, scores = [r.dose for r in rows], [r.lesions[at].cho.d_prime for r in rows]
            axes.plot(doses, [score.value for score in scores], style, label=method)
            axes.fill_between(doses, [s.low for s in scores], [s.high for s in scores], alpha=0.2)
        original = study.rows[0].lesions[at]
        level = AS_WELL * original.cho.d_prime.value
        axes.axhline(level, color="0.3", linewidth=1, label=f"{AS_WELL:.0%} of the original")
        axes.set(title=original.name, xlabel="dose", ylabel="d'", xlim=(0, 1.05), ylim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure)


def _curves(study: Study) -> str:
    figure = new_figure()
    spectra, *edges = figure.subplots(1, 1 + len(study.rows[0].ttf))
    for place, row in enumerate(study.rows):
        style: dict[str, Any] = {"color": f"C{place // 2}", "ls": "-" if place % 2 else "--"}
        spectra.plot(row.nps.per_mm, row.nps.hu2_mm2, label=row.name, **style)
        for axes, ttf in zip(edges, row.ttf, strict=True):
            axes.set(title=f"TTF at {ttf.contrast_hu:g} HU", xlabel="cycles per mm", ylim=(0, 1.2))
            if row.method == MODEL:
                axes.plot(ttf.per_mm, ttf.share, **style)
    spectra.set(title="NPS", xlabel="cycles per mm", ylabel="HU² mm²", ylim=(0, None))
    return with_legend(figure)


def _examples(study: Study, trials: Sequence[Trial]) -> list[tuple[str, str]]:
    """Each row's name and its lesions, one above the other, from the trial richest in tissue."""
    trial = max(trials, key=lambda trial: np.count_nonzero(trial.tissues == 0))
    strips = [np.vstack(list(trial.readings[r.dose, r.method].example_hu)) for r in study.rows]
    level_hu = float(np.median(strips[0]))
    window_hu = (level_hu - _EXAMPLE_HALF_WINDOW_HU, level_hu + _EXAMPLE_HALF_WINDOW_HU)
    uris = [png_uri(grey(strip, window_hu).save) for strip in strips]
    return [(row.name, uri) for row, uri in zip(study.rows, uris, strict=True)]
