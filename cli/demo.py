from pathlib import Path
from typing import Annotated

from typer import Argument

from .console import progress_bar, say
from .options import Overwrite


def command(
    out: Annotated[Path, Argument(metavar="[OUT]", help="The folder to write.")] = Path(
        "lowdose-demo"
    ),
    overwrite: Overwrite = False,
) -> None:
    """Denoise a built-in sample, and write it with the result and a picture."""
    from ..evaluation.demo import run_demo

    with progress_bar() as progress:
        before_hu, after_hu = run_demo(out, overwrite=overwrite, progress=progress)
    say(f"The sample's error fell from {before_hu:.1f} to {after_hu:.1f} HU RMS.")
    say(f"Wrote low_dose/, denoised/ and before_after.png in {out}")
