"""The answer in words: at which dose the denoised scan detects as well as the original."""

from collections.abc import Sequence
from itertools import takewhile

from .intervals import Estimate
from .lesions import TISSUES
from .results import OBSERVERS, Row, Verdict, percent
from .trial import INPUT, MODEL

AS_WELL = 0.95
"""A d' of at least this share of the original's is as good. It is what 90% of the dose gives."""


def judge(rows: Sequence[Row]) -> Verdict:
    """`rows` run from the highest dose to the lowest, and start with the original scan.

    A dose passes only if the whole interval clears `AS_WELL` for every lesion and both observers,
    and every higher reduced dose passes too. It fails if any interval lies wholly below.
    """
    original = rows[0]
    lowered = [row for row in rows if row.method == MODEL and row.dose < 1]
    reasons = [_own_dose(rows[1]), *(_lower_dose(row, original) for row in lowered)]
    studied = {lesion.tissue for lesion in original.lesions}
    reasons += [f"The scans hold too little {t} to study." for t in TISSUES if t not in studied]

    if passed := list(takewhile(_passes, lowered)):
        dose = passed[-1].dose
        text = f"At {percent(dose)} of the dose, the denoised scan detects as well as the original."
        if any(_passes(row) for row in rows if (row.dose, row.method) == (dose, INPUT)):
            text += " So does the scan without denoising."
        return Verdict("dose", dose, text, reasons)
    if all(map(_fails, lowered)):
        text = (
            "None of the lower doses is as good as the original: at each one tried, some lesions "
            "are harder to detect, even after denoising."
        )
        return Verdict("none", None, text, reasons)
    text = (
        "Cannot tell whether the dose can be lowered: no lower dose is shown to be as good as the "
        "original, and not all are shown to be worse. Add slices."
    )
    return Verdict("cannot tell", None, text, reasons)


def _ratios(row: Row) -> list[tuple[Estimate, str]]:
    """Each d' over the original's, with the name of its lesion and observer."""
    return [
        (
            lesion[key].over_original,
            f"a lesion of {lesion.diameter_mm:g} mm in {lesion.tissue} ({observer} observer)",
        )
        for lesion in row.lesions
        for key, observer in OBSERVERS.items()
    ]


def _passes(row: Row) -> bool:
    return all(ratio.low >= AS_WELL for ratio, _ in _ratios(row))


def _fails(row: Row) -> bool:
    return any(ratio.high < AS_WELL for ratio, _ in _ratios(row))


def _own_dose(row: Row) -> str:
    ratios = [ratio.value for ratio, _ in _ratios(row)]
    return (
        f"At the scan's own dose, denoising leaves the detectability index d' at "
        f"{min(ratios):.2f} to {max(ratios):.2f} times the original's, by lesion and observer."
    )


def _lower_dose(row: Row, original: Row) -> str:
    standing = "as good" if _passes(row) else "worse" if _fails(row) else "undecided"
    worst, task = min(_ratios(row), key=lambda pair: pair[0].high if _fails(row) else pair[0].low)
    text = f"At {percent(row.dose)} of the dose: {standing}. "
    text += f"d' is {worst} times the original's for {task}"
    if _fails(row) and row.noise_hu < original.noise_hu:
        text += (
            f", though the image is quieter ({row.noise_hu:.1f} HU, from {original.noise_hu:.1f})"
        )
    return text + "."
