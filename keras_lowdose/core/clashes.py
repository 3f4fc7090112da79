"""GPU packages that write the same files, of which pip keeps the last without a word."""

import logging
from functools import cache
from importlib.metadata import distributions

log = logging.getLogger(__name__)

_GPU_RUNTIMES = ("onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-migraphx")
_CUDNNS = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


@cache
def warn_of_a_lost_gpu_runtime() -> None:
    """For where the ONNX Runtime that was loaded has no GPU provider."""
    for name, version in _installed(_GPU_RUNTIMES).items():
        log.warning(
            "The CPU's ONNX Runtime was installed over %s, so the GPU is not used. Run: "
            "pip install --force-reinstall --no-deps %s==%s",
            *(name, name, version),
        )


@cache
def warn_of_two_cudnns() -> None:
    if len(_installed(_CUDNNS)) > 1:
        log.warning(
            "%s and %s overwrite each other, so the GPU may not start. Make a new virtual "
            "environment, as docs/install.md shows.",
            *_CUDNNS,
        )


def _installed(names: tuple[str, ...]) -> dict[str, str]:
    return {name: found.version for name in names for found in distributions(name=name)}
