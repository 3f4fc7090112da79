"""A cascade under ONNX Runtime, ready to take slices."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..core.defaults import DEFAULT_BLEND, check_blend
from ..core.errors import InputError, first_line
from ..core.threads import usable_cores
from ..core.types import Array, StrPath
from ..models.folder import (
    INPUT_NAME,
    ONNX_FILE,
    OUTPUT_NAME,
    ModelFolder,
    check_stages,
    parse_card,
    stage_output_name,
)
from ..scans.hounsfield import AIR_HU, measured
from ..scans.series import Slice

# ONNX Runtime reads this as it loads; without it, its official builds send usage events.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

onnxruntime.disable_telemetry_events()

_GPU_PROVIDERS: dict[str, dict[str, str]] = {
    # TF32 keeps ten bits of each value, which is whole HU in bone.
    "CUDAExecutionProvider": {"use_tf32": "0"},
    "MIGraphXExecutionProvider": {},
    "DmlExecutionProvider": {},
}
_MAX_WORKERS = 4


def open_session(graph: bytes, threads: int = 0, *, gpu: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    installed = onnxruntime.get_available_providers() if gpu else []
    providers = [(name, values) for name, values in _GPU_PROVIDERS.items() if name in installed]
    return onnxruntime.InferenceSession(graph, options, [*providers, "CPUExecutionProvider"])


class Denoiser:
    """Runs a model folder or an exported .onnx file; `workers` threads may call it at once.

    An exported file has its blend built in. That is the default, and another `blend` replaces it.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        blend: float | None = None,
        stages: int | None = None,
        workers: int = _MAX_WORKERS,
    ) -> None:
        folder = None if model and Path(model).is_file() else ModelFolder.open(model)
        self.path = folder.file(ONNX_FILE) if folder else Path(model or "")
        graph = self.path.read_bytes()
        self.digest = hashlib.sha256(graph).hexdigest()[:8]
        # Whole slices side by side keep the cores busier than one slice split among them.
        self.workers = min(usable_cores(), workers)
        self._open(graph)
        metadata = self._session.get_modelmeta().custom_metadata_map
        if not {"card", "stages"} <= metadata.keys():
            raise InputError(f"{self.path} was not exported by keras-lowdose: it has no card.")
        self.card = folder.card if folder else parse_card(metadata["card"], str(self.path))
        self._built_in = float(metadata.get("blend", 1))
        default = self._built_in if "blend" in metadata else DEFAULT_BLEND
        self.blend = check_blend(default if blend is None else blend)
        if self.blend and not self._built_in:
            raise InputError(f"{self.path} was exported with a blend of 0, so it cannot denoise.")
        self.stages = check_stages(stages, int(metadata["stages"]))
        self._output = OUTPUT_NAME
        self.has_stage_outputs = len(self._session.get_outputs()) > 1
        if self.stages < int(metadata["stages"]):
            self._cut(graph)
        if self._session.get_providers()[0] in _GPU_PROVIDERS:
            self.workers = 1

    def __call__(self, piece: Slice) -> Array:
        """The slice's denoised values. Padding and NaN come back exactly as they were."""
        size = self._session.get_inputs()[0].shape[1:3]
        if isinstance(size[0], int) and tuple(size) != piece.values.shape:
            raise InputError(
                f"{self.path} takes only {size[0]}x{size[1]} slices; got "
                f"{'x'.join(map(str, piece.values.shape))}. Export it without --size."
            )
        if not self.blend:
            return piece.values
        inside = measured(piece)
        hu = np.where(inside, piece.values, np.fmin(piece.values, AIR_HU)).clip(-1e6, 1e6)
        hu = np.ascontiguousarray(hu, np.float32)
        (denoised,) = self._session.run([self._output], {INPUT_NAME: hu[None, ..., None]})
        change = (denoised[0, ..., 0] - hu) * (self.blend / self._built_in)
        if not np.isfinite(change).all():
            raise InputError(f"{self.path} gives NaN for finite input. Copy the model again.")
        return piece.values + change * inside

    def _open(self, graph: bytes) -> None:
        try:
            self._session = open_session(graph, usable_cores() // self.workers)
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone
            raise InputError(
                f"{self.path} is not a usable ONNX model ({first_line(error)}). "
                "Name a model folder or a file from `lowdose export`."
            ) from error

    def _cut(self, graph: bytes) -> None:
        """ONNX Runtime runs every node whichever output is asked for, so drop the later ones."""
        import onnx.utils

        self._output = stage_output_name(self.stages)
        if not self.has_stage_outputs:
            raise InputError(f"{self.path} has its stages built in. Export it with --stages.")
        whole = onnx.utils.Extractor(onnx.load_from_string(graph))
        self._open(whole.extract_model([INPUT_NAME], [self._output]).SerializeToString())
