from pathlib import Path
from typing import Annotated

from typer import Option

from ..core.defaults import DEFAULT_BLEND
from ..core.errors import InputError
from .console import progress_bar, say, show
from .options import AssumeHu, Json, Threads


def command(
    low: Annotated[
        list[Path] | None, Option(help="A noisy scan or tree of scans. May repeat.")
    ] = None,
    full: Annotated[
        list[Path] | None,
        Option(help="Its full-dose twin or MR reference. CT without: `lowdose study`."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="M", help="A model folder, .onnx file or `shipped` (default). May repeat."),
    ] = None,
    result: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PATH",
            help="What another tool made of --low, as the row NAME. May repeat, with one NAME for "
            "several --low.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[:SIGMA]",
            help="bm3d or wnnm, run at the paper's sigma (8% and 4% of the slice's range) and at "
            "SIGMA: a number of HU, or best (default). May repeat.",
        ),
    ] = None,
    sigma: Annotated[
        list[float] | None,
        Option(metavar="S", help="Run every baseline at S HU, in place of best. May repeat."),
    ] = None,
    blend: Annotated[
        float, Option(help="The denoised image's share in blended rows.")
    ] = DEFAULT_BLEND,
    disc_slices: Annotated[
        int,
        Option(
            min=0,
            max=100_000,
            help="How many slices get inserted discs. Each costs every method up to four runs.",
        ),
    ] = 4,
    json: Json = None,
    report: Annotated[
        Path | None,
        Option(
            metavar="F.html",
            help="Also save a page that prints on A4: findings, tables, plots, the worst slice "
            "and, for contiguous slices, coronal and sagittal cuts.",
        ),
    ] = None,
    assume_hu: AssumeHu = False,
    mri: Annotated[
        bool, Option("--mri", help="The scans are MR, though neither headers nor values show it.")
    ] = False,
    threads: Threads = None,
) -> None:
    """Score models, baselines and other tools' results on paired CT or MR scans."""
    from ..evaluation.evaluate import evaluate

    with progress_bar() as progress:
        evaluation = evaluate(
            low or [],
            full,
            models=model or [None],
            results=_by_name(result or []),
            baselines=baseline or (),
            sigmas_hu=sigma or (),
            blend=blend,
            disc_slices=disc_slices,
            json_path=json,
            report=report,
            assume_hu=assume_hu,
            mri=mri,
            progress=progress,
        )
    show(*evaluation.tables())
    say(evaluation.findings()[0])
    for path in filter(None, (json, report)):
        say(f"Wrote {path}")


def _by_name(results: list[str]) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for result in results:
        name, _, path = result.partition("=")
        if not (name and path):
            raise InputError(f"--result takes NAME=PATH, such as mine=out/; got {result!r}.")
        paths.setdefault(name, []).append(Path(path).expanduser())  # no shell expands after =
    return paths
