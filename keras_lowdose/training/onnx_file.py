"""A Keras cascade -> an ONNX file."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx.utils

from .. import __version__
from ..cascade.model import stages_of
from ..core.backend import keras, muted_stderr, tf
from ..core.marks import STAMP
from ..inference.runtime import onnxruntime, open_session
from ..models.card import Card
from ..models.folder import INPUT_NAME, OUTPUT_NAME, last_stage_file
from ..models.layout import Layout
from .agreement import Size, check_agreement, in_layout

OPSET = 17
IR_VERSION = 8
"""The version that came with opset 17. Runtimes refuse a later one than they know."""


def write_onnx(
    cascade: keras.Model,
    path: Path,
    card: Card,
    *,
    blend: float | None,
    size: Size = None,
    layout: Layout = Layout.NHWC,
) -> float:
    """Returns the largest difference from `cascade` in HU. A `blend` of None means unblended."""
    model = _fold(_convert(cascade, size, layout))
    for value in [*model.graph.input, *model.graph.output]:
        shape = layout.shape("batch", *(size or ("height", "width")))
        value.CopyFrom(
            onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape)
        )
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, STAMP, __version__
    model.graph.name, model.graph.doc_string = "cascade", ""
    axes = ", ".join(map(str, layout.shape("batch", "height", "width")))
    metadata = {
        "units": "HU",
        "layout": f"[{axes}], as DICOM stores an axial slice",
        "stages": str(len(stages_of(cascade))),
        "card": json.dumps(card.to_dict()),
    }
    onnx.helper.set_model_props(model, metadata | ({} if blend is None else {"blend": str(blend)}))
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())
    session = open_session(path.read_bytes(), gpu=False)
    return check_agreement(
        cascade, lambda batch: session.run(None, {INPUT_NAME: batch}), size, layout
    )


def write_last_stage(path: Path) -> None:
    """Beside the graph of all stages at `path`. Cutting it on loading would take half a second."""
    graph = path.read_bytes()
    whole = onnx.load_from_string(graph)
    cut = onnx.utils.Extractor(whole).extract_model([INPUT_NAME], [OUTPUT_NAME])
    cut.metadata_props.extend(whole.metadata_props)
    onnx.save(cut, path.with_name(last_stage_file(graph)))


def _convert(cascade: keras.Model, size: Size, layout: Layout) -> onnx.ModelProto:
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)

    def run(hu: Any) -> dict[str, Any]:
        return dict(zip(cascade.output_names, in_layout(cascade, hu, layout), strict=True))

    signature = [tf.TensorSpec(layout.shape(None, *(size or (None, None))), tf.float32, INPUT_NAME)]
    with muted_stderr():
        function = tf.function(run, autograph=False)
        model, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    model.graph.output.sort(key=lambda output: cascade.output_names.index(output.name))
    model.ir_version = IR_VERSION
    return model


def _fold(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold batch norm and constants. ONNX Runtime's basic level keeps to standard ops."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:], folded.graph.value_info[:]
    folded.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    return folded
