"""One offline page in which to scroll through a scan before and after denoising."""

import html
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.results import Result
from ..core.staging import claim
from ..core.types import StrPath
from .document import render
from .match import Comparison, match
from .selection import Selection, check_slices, select
from .sources import open_side
from .stacks import Stack

__all__ = ["Page", "view"]

MAX_VALUES = 50_000_000
"""On one side: 190 slices of 512 x 512, which a browser holds in 400 MB."""
MAX_NOTEBOOK_VALUES = 10_000_000
"""A notebook stores the page in its own file, and sends it on every opening."""
MAX_SERIES = 24


@dataclass(frozen=True)
class Page(Result):
    """As the last value of a notebook cell, it shows the viewer."""

    path: Path | None
    series: list[str]
    """The names of the results, in the order in which the page numbers them."""
    slices: int
    """Of every volume of every series that the page holds."""
    notes: list[str]
    """What was left out. The page says so too."""
    skipped: list[tuple[str, str]]
    """Each scan that is not in the page, with the reason."""
    html: str = field(repr=False)
    _notebook_html: Callable[[], str] = field(repr=False, compare=False)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 640px; border: 0; display: block; resize: vertical"
        return (
            f'<iframe title="Before and after denoising" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{html.escape(self._notebook_html())}"></iframe>'
        )


def view(
    before: Any,
    after: Any,
    out: StrPath | None = None,
    *,
    variable: str | None = None,
    slices: tuple[int, int] | None = None,
    spacing_mm: Sequence[float] | None = None,
    assume_hu: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Page:
    """`lowdose view`: compare a CT or MR scan with its result, in the page `out` or a notebook.

    `before` and `after` are each a path, a `Scan`, a nibabel or SimpleITK image, or an array.
    `variable` names the image in files that hold several. `slices` is the first and the last slice
    to keep, counted from 1. `spacing_mm` is the voxel size of arrays.
    """
    check_slices(slices)
    if out is not None and Path(out).suffix.lower() != ".html":
        raise InputError(f"{out} must end in .html.")
    paths = [given for given in (before, after) if isinstance(given, str | os.PathLike)]
    with claim(inputs=paths, overwrite=overwrite) as outputs:
        draft = None if out is None else outputs.file(out)
        befores = open_side(before, spacing_mm, progress, is_result=False, variable=variable)
        afters = open_side(after, spacing_mm, progress, is_result=True, variable=variable)
        comparisons, looked_at = match(befores, afters, MAX_SERIES)

        def build(most_values: int, progress: Progress) -> tuple[str, list[Selection], list[str]]:
            selections = select(comparisons, slices, most_values)
            notes = _notes(selections, len(afters), most_values)
            return render(selections, notes, assume_hu, progress), selections, notes

        text, selections, notes = build(MAX_VALUES if draft else MAX_NOTEBOOK_VALUES, progress)
        if draft:
            draft.write_text(text, encoding="utf-8")

    def notebook_html() -> str:
        fits = not draft or sum(one.values for one in selections) <= MAX_NOTEBOOK_VALUES
        return text if fits else build(MAX_NOTEBOOK_VALUES, silent)[0]

    return Page(
        path=None if out is None else Path(out),
        series=[one.comparison.after.name for one in selections],
        slices=sum(len(one.volumes) * len(one.slices) for one in selections),
        notes=notes,
        skipped=_skipped(befores, afters, looked_at, comparisons),
        html=text,
        _notebook_html=notebook_html,
    )


def _notes(selections: list[Selection], series_count: int, most_values: int) -> list[str]:
    notes = []
    if len(selections) < series_count:
        notes.append(f"Only {len(selections)} of the result's {series_count} series are shown.")
    for number, selection in enumerate(selections, start=1):
        prefix = f"Series {number}: " if len(selections) > 1 else ""
        own = [selection.comparison.note, selection.note]
        notes += [prefix + note for note in own if note]
    if any(selection.is_thinned for selection in selections):
        where, more = "A page", "A range of slices can have a page of its own."
        if most_values < MAX_VALUES:
            where, more = "In a notebook, a page", "One that is written to a file holds more."
        notes.append(f"{where} holds {most_values / 1e6:g} million voxels. {more}")
    return notes


def _skipped(
    befores: list[Stack], afters: list[Stack], looked_at: int, comparisons: list[Comparison]
) -> list[tuple[str, str]]:
    shown = {stack for comparison in comparisons for stack in comparison.sources}
    if looked_at < len(afters):
        past = f"a page holds {MAX_SERIES} series; name it on its own"
        alone = afters[:looked_at]
    else:
        past, alone = "", [*befores, *afters]
    return [
        *(
            (stack.name, "no counterpart on the other side")
            for stack in alone
            if stack not in shown
        ),
        *((stack.name, past) for stack in afters[looked_at:]),
    ]
