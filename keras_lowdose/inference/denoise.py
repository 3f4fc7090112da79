"""Denoise CT: a scan or an array in memory."""

from .. import __version__
from ..core.threads import map_ahead
from ..core.types import StrPath
from ..scans.in_memory import ScanOrArray, ct_slices, gather
from ..scans.series import Derivation
from .denoiser import Denoiser


def denoise(
    scan: ScanOrArray,
    model: StrPath | None = None,
    *,
    blend: float | None = None,
    stages: int | None = None,
    assume_hu: bool = False,
) -> ScanOrArray:
    """Denoise a `Scan`, or an array [..., row, column] in HU that lies as DICOM stores a slice.

    `model` is a model folder or an exported .onnx file. `blend` is the share of the denoised
    image, from 0 to 1: by default 0.7, or what an exported file has built in.
    """
    denoiser = Denoiser(model, blend, stages)
    slices = map_ahead(denoiser, ct_slices(scan, assume_hu), denoiser.workers)
    return gather(slices, scan, derivation_of(denoiser))


def derivation_of(denoiser: Denoiser) -> Derivation:
    return Derivation(
        "denoised",
        f"Denoised by keras-lowdose {__version__}, model {denoiser.card['name'][:200]} "
        f"({denoiser.digest}), {denoiser.stages} stage(s), blend {denoiser.blend:g}. "
        "Research use only.",
    )
