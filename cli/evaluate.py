from pathlib import Path
from typing import Annotated

from rich import box
from rich.table import Table
from rich.text import Text
from typer import Option

from ..core.defaults import DEFAULT_BLEND
from .console import printable, progress_bar, say, stdout
from .options import AssumeHu, Full


def command(
    low: Annotated[list[Path], Option(help="A low-dose scan or tree of scans. May repeat.")],
    full: Full,
    model: Annotated[
        list[str] | None, Option(help="A model folder, .onnx file or `shipped`. May repeat.")
    ] = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="NAME[:SIGMA]", help="bm3d or wnnm. May repeat.")
    ] = None,
    sigma: Annotated[
        list[float] | None, Option(help="Also run every baseline at this many HU. May repeat.")
    ] = None,
    blend: Annotated[
        float, Option(help="The denoised image's share in blended rows.")
    ] = DEFAULT_BLEND,
    disc_slices: Annotated[
        int, Option(min=0, max=100_000, help="How many slices get inserted discs.")
    ] = 4,
    json: Annotated[Path | None, Option(metavar="F.json", help="Save every figure.")] = None,
    report: Annotated[Path | None, Option(metavar="F.html", help="Save a page.")] = None,
    assume_hu: AssumeHu = False,
) -> None:
    """Score models and baselines on paired CT scans."""
    from ..evaluation.evaluate import evaluate
    from ..evaluation.tables import tables

    with progress_bar() as progress:
        results = evaluate(
            low,
            full,
            models=model or [None],
            baselines=baseline or (),
            sigmas_hu=sigma or (),
            blend=blend,
            disc_slices=disc_slices,
            json_path=json,
            report=report,
            assume_hu=assume_hu,
            progress=progress,
        )
    if not stdout.is_terminal:
        stdout.width = 200
    for table in tables(results):
        shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for place, name in enumerate(table.header):
            shown.add_column(
                name, justify="right" if place else "left", no_wrap=place > 0, overflow="fold"
            )
        for cells in table.body:
            shown.add_row(*(Text(printable(cell)) for cell in cells))
        say(table.title)
        stdout.print(shown, soft_wrap=False)
        say(table.note)
        say("")
    for path in filter(None, (json, report)):
        say(f"Wrote {path}")
