"""ONNX Runtime, without its telemetry, on a GPU where it has one."""

import os
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any

from ..core.clashes import warn_of_a_lost_gpu_runtime, warn_of_two_cudnns

# ONNX Runtime reads this as it loads; without it, its official builds send usage events.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

onnxruntime.disable_telemetry_events()

__all__ = ["gpu_of", "has_gpu_build", "onnxruntime", "open_session"]

_CUDA = "CUDAExecutionProvider"
_GPU_PROVIDERS: dict[str, dict[str, str]] = {
    # TF32 keeps ten bits of each value, which is whole HU in bone.
    _CUDA: {"use_tf32": "0"},
    "MIGraphXExecutionProvider": {},
    "DmlExecutionProvider": {},
}


def open_session(graph: bytes, threads: int = 0, *, gpu: bool = True, frugal: bool = False) -> Any:
    """A `frugal` session gives its memory back as it goes, which is slower on small images."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = options.enable_mem_pattern = not frugal
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    installed = onnxruntime.get_available_providers() if gpu else []
    providers = [(name, values) for name, values in _GPU_PROVIDERS.items() if name in installed]
    if providers:
        warn_of_two_cudnns()
    elif gpu:
        warn_of_a_lost_gpu_runtime()
    with redirect_stdout(StringIO()) if providers else nullcontext():  # it prints when a GPU fails
        if _CUDA in installed:
            onnxruntime.preload_dlls()  # finds the CUDA and cuDNN that pip installed
        return onnxruntime.InferenceSession(graph, options, [*providers, "CPUExecutionProvider"])


def gpu_of(session: Any) -> str | None:
    """The kind of GPU that a session runs on, such as CUDA."""
    provider = session.get_providers()[0]
    return provider.removesuffix("ExecutionProvider") if provider in _GPU_PROVIDERS else None


def has_gpu_build() -> bool:
    return not _GPU_PROVIDERS.keys().isdisjoint(onnxruntime.get_available_providers())
