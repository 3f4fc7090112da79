from .cohort import finish_cohort
from .console import list_skipped, progress_bar, say
from .options import (
    AssumeHu,
    Blend,
    Json,
    Mirror,
    Model,
    NoiseHu,
    Out,
    Overwrite,
    Preview,
    Source,
    Stages,
    Threads,
)


def command(
    source: Source,
    out: Out,
    model: Model = None,
    blend: Blend = None,
    noise_hu: NoiseHu = None,
    stages: Stages = None,
    mirror: Mirror = False,
    preview: Preview = None,
    json: Json = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
    assume_hu: AssumeHu = False,
) -> None:
    """Denoise every CT series in IN."""
    from ..inference.files import Denoised, denoise_files

    with progress_bar() as progress:
        result = denoise_files(
            source,
            out,
            model,
            blend=blend,
            noise_hu=noise_hu,
            stages=stages,
            mirror=mirror,
            preview=preview,
            json_path=json,
            overwrite=overwrite,
            assume_hu=assume_hu,
            progress=progress,
        )
    say(f"Device: {result.device}")
    if not isinstance(result, Denoised):
        finish_cohort(result, "Denoised")
        return
    list_skipped(result.skipped)
    for series in result.series:
        say(f"{series.name}: {series.summary}")
    slices = sum(series.slices for series in result.series)
    say(f"Denoised {slices:,} slice(s) of {len(result.series)} series into {out}")
