import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.errors import InputError
from .console import list_skipped, progress_bar, say
from .options import AssumeHu, Overwrite, Threads, Variable


def command(
    before: Annotated[Path, Argument(metavar="BEFORE", help="A CT or MR scan, or several.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="Its result, in any format.")],
    out: Annotated[Path, Option(metavar="F.html", help="The page to write.")],
    slices: Annotated[
        str | None, Option(metavar="A-B", help="Keep only slices A to B, counted from 1.")
    ] = None,
    variable: Variable = None,
    overwrite: Overwrite = False,
    assume_hu: AssumeHu = False,
    threads: Threads = None,
) -> None:
    """Write one offline page in which to compare a scan with its result."""
    ends = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-\u2013:]\s*(\d{1,9})\s*)?", slices or "")
    if slices is not None and not ends:
        raise InputError(f"`slices=` is a first and a last slice, such as 40-80; got {slices!r}.")
    from ..viewer import view

    with progress_bar() as progress:
        page = view(
            before,
            after,
            out,
            variable=variable,
            slices=(int(ends[1]), int(ends[2] or ends[1])) if ends else None,
            assume_hu=assume_hu,
            overwrite=overwrite,
            progress=progress,
        )
    list_skipped(page.skipped)
    if len(page.series) > 1:
        for number, name in enumerate(page.series, start=1):
            say(f"Series {number} in the page is {name}")
    for note in page.notes:
        say(note)
    held = f"{page.slices:,} slice(s) of {len(page.series)} series"
    say(f"Wrote {held} to {out} ({out.stat().st_size / 1e6:.1f} MB)")
