from typing import Annotated

from typer import Option

from ..core.defaults import DEFAULT_DOSE
from .console import count_slices, list_skipped, progress_bar, say
from .options import AssumeHu, Out, Overwrite, Seed, Source


def command(
    source: Source,
    out: Out,
    dose: Annotated[
        float, Option(help="A share of the scan's own dose, 0.01 to 1.")
    ] = DEFAULT_DOSE,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    assume_hu: AssumeHu = False,
) -> None:
    """Make a lower-dose twin of a CT scan."""
    from ..simulation.simulate import simulate_files

    with progress_bar() as progress:
        found = simulate_files(
            source,
            out,
            dose,
            seed=seed,
            overwrite=overwrite,
            assume_hu=assume_hu,
            progress=progress,
        )
    list_skipped(found.skipped)
    say(f"Simulated {count_slices(found)} at {dose:g} of the dose into {out}")
