from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import list_skipped, progress_bar, say
from .options import Overwrite, Preview, Seed


def command(
    source: Annotated[
        Path, Argument(metavar="IN", help="NIfTI or .npy, complex or magnitude, or MR DICOM.")
    ],
    out: Annotated[Path, Argument(metavar="OUT", help="A .nii, .nii.gz, .npy or DICOM folder.")],
    phase: Annotated[
        Path | None, Option(help="The phase of a magnitude, in radians or scanner integers.")
    ] = None,
    sigma: Annotated[
        float | None, Option(help="The noise of one real channel. Default: measured.")
    ] = None,
    method: Annotated[str, Option(metavar="gated-dct|noisier2noise")] = "gated-dct",
    average: Annotated[
        bool, Option("--average", help="Combine the repeats on the fourth axis first.")
    ] = False,
    seed: Seed = 0,
    preview: Preview = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise an MR scan with a network trained on that scan alone."""
    from ..mri.files import denoise_mri_files

    with progress_bar() as progress:
        outcome = denoise_mri_files(
            source,
            out,
            phase=phase,
            sigma=sigma,
            method=method,
            average=average,
            seed=seed,
            preview=preview,
            overwrite=overwrite,
            progress=progress,
        )
    list_skipped(outcome.skipped)
    for number, noise in enumerate(outcome.noise, start=1):
        low, high = noise.sigma_range
        slices, rows, columns = (round(value, 2) + 0.0 for value in noise.neighbours)
        say(
            f"Volume {number}: sigma {noise.sigma:.3g} ({low:.3g} to {high:.3g}) from "
            f"{noise.source}, SNR {noise.snr:.1f}, correlation {rows:.2f} and {columns:.2f} in "
            f"plane and {slices:.2f} across slices"
        )
    say(f"Wrote {' and '.join(map(str, outcome.written))}")
