"""A study as one HTML page."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.ticker import PercentFormatter

from ...scans.preview import grey
from ..page import fill, new_figure, png_uri, with_legend
from .lesions import DIAMETERS_MM, TISSUES
from .results import OBSERVERS, Study
from .trial import INPUT, MODEL, Trial
from .verdict import AS_WELL

_EXAMPLE_HALF_WINDOW_HU = 75


def render(study: Study, trials: Sequence[Trial]) -> str:
    *tables, _ = study.tables()  # the page sets the verdict in its own type
    checked = {one.tissue for one in study.rows[0].lesions if one.cho_between_sites}
    tables += [
        study.lesion_table(
            f"d' in {tissue}: Hotelling observer, between sites",
            "A check that takes the spread between sites, so anatomy counts as noise. On a uniform "
            "phantom it should be near the figures above; it uses only sites far from any edge.",
            tissue,
            lambda lesion: lesion.cho_between_sites,
        )
        for tissue in TISSUES
        if tissue in checked
    ]
    plots = [
        (f"Detectability in {one.tissue}, against the original", _against_dose(study, one.tissue))
        for one in study.sampling
    ]
    plots += [("Noise power spectrum", _spectra(study)), ("The model's TTF", _transfers(study))]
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
        for method, observer in product((INPUT, MODEL), OBSERVERS):
            rows = [row for row in study.rows if row.method == method]
            doses = [row.dose for row in rows]
            ratios = [row.lesions[at][observer].over_original for row in rows]
            colour = f"C{list(OBSERVERS).index(observer)}"
            line, label = "o--" if method == INPUT else "s-", f"{method}, {OBSERVERS[observer]}"
            axes.plot(doses, [ratio.value for ratio in ratios], line, color=colour, label=label)
            lows, highs = [ratio.low for ratio in ratios], [ratio.high for ratio in ratios]
            axes.fill_between(doses, lows, highs, color=colour, alpha=0.15, linewidth=0)
        axes.axhline(AS_WELL, color="0.3", linewidth=1, label="as good as the original")
        axes.set(title=study.rows[0].lesions[at].name, xlim=(0, 1.05), ylim=(0, None))
        axes.set(xlabel="dose", ylabel="d' over the original's")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure)


def _spectra(study: Study) -> str:
    figure = new_figure()
    titles = {"nps": "In the image, with its anatomy", "twin_nps": "Between simulated twins"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for place, row in enumerate(study.rows):
            line = f"C{place // 2 % 10}{'--' if row.method == INPUT else '-'}"
            axes.plot(row[key].per_mm, row[key].hu2_mm2, line, label=row.name)
        axes.set(title=title, xlabel="cycles per mm", ylabel="HU² mm²")
    axes.set_ylim(bottom=0)
    return with_legend(figure)


def _transfers(study: Study) -> str:
    figure = new_figure()
    panels = figure.subplots(1, len(study.rows[0].ttf))
    for row in (row for row in study.rows if row.method == MODEL):
        for axes, ttf in zip(panels, row.ttf, strict=True):
            axes.plot(ttf.per_mm, ttf.share, label=row.name)
            axes.set(title=f"Edge of {ttf.contrast_hu:g} HU", xlabel="cycles per mm", ylim=(0, 1.2))
    return with_legend(figure)


def _examples(study: Study, trials: Sequence[Trial]) -> list[tuple[str, str]]:
    """Each row's name and its lesions, one above the other, at the plainest site of all."""
    shown = {trial: trial.readings[1.0, INPUT].example_hu for trial in trials if trial.tissues.size}
    trial = min(shown, key=lambda trial: shown[trial].std())
    strips = [np.vstack(list(trial.readings[r.dose, r.method].example_hu)) for r in study.rows]
    level_hu = float(np.median(strips[0]))
    window_hu = (level_hu - _EXAMPLE_HALF_WINDOW_HU, level_hu + _EXAMPLE_HALF_WINDOW_HU)
    uris = [png_uri(grey(strip, window_hu).save) for strip in strips]
    return [(row.name, uri) for row, uri in zip(study.rows, uris, strict=True)]
