from pathlib import Path
from typing import Annotated

from typer import Option

from .console import count_slices, list_skipped, progress_bar, say
from .options import AssumeHu, Out, Overwrite, Preview, Source, Stages


def command(
    source: Source,
    out: Out,
    model: Annotated[
        Path | None, Option(help="A model folder or .onnx file. Default: the shipped model.")
    ] = None,
    blend: Annotated[
        float | None,
        Option(help="The denoised image's share, 0 to 1. Default: 0.7, or an .onnx file's own."),
    ] = None,
    stages: Stages = None,
    preview: Preview = None,
    overwrite: Overwrite = False,
    assume_hu: AssumeHu = False,
) -> None:
    """Denoise every CT series in IN."""
    from ..inference.files import denoise_files

    with progress_bar() as progress:
        found = denoise_files(
            source,
            out,
            model,
            blend=blend,
            stages=stages,
            preview=preview,
            overwrite=overwrite,
            assume_hu=assume_hu,
            progress=progress,
        )
    list_skipped(found.skipped)
    say(f"Denoised {count_slices(found)} into {out}")
