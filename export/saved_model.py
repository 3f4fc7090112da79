"""A Keras cascade -> one version of a SavedModel, in TF Serving's layout."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..cascade.model import stages_of
from ..core.backend import keras, tf
from ..core.errors import InputError
from ..core.results import plain
from ..core.types import Array
from ..models.folder import CARD_FILE, INPUT_NAME, OUTPUT_NAME
from ..models.layout import Layout
from ..training.agreement import Size, check_agreement, in_layout, sample_batch
from .warmup import WARMUP_FILE, write_warmup

EXTRAS_FOLDER = "assets.extra"
FLOAT_SIGNATURE, INT16_SIGNATURE = "serving_default", "serving_int16"
# TF Serving's REST API returns a string output as base64 only if its name ends in _bytes.
BYTES_INPUT, WIDTH_INPUT, BYTES_OUTPUT = "low_dose_bytes", "width", "denoised_bytes"


def next_version(out: Path) -> Path:
    if (out / "saved_model.pb").exists():
        raise InputError(f"{out} is one version of a model. Name the folder above it.")
    names = [path.name for path in out.iterdir()] if out.is_dir() else []
    return out / str(max((int(name) for name in names if name.isdecimal()), default=0) + 1)


def write_saved_model(
    cascade: keras.Model,
    path: Path,
    card: Mapping[str, Any],
    *,
    blend: float,
    size: Size,
    layout: Layout = Layout.NHWC,
) -> float:
    """Returns the largest difference from `cascade` in HU."""
    # The module tracks TensorFlow's own variables, once each. Tracking the Keras layers instead
    # stores the weights twice, under names that the C++ loader does not restore.
    module = tf.Module()
    module.weights = [variable.value for variable in cascade.weights]
    tf.saved_model.save(module, str(path), _signatures(cascade, size, layout))

    extras = path / EXTRAS_FOLDER
    extras.mkdir()
    exported = {"units": "HU", "blend": blend, "stages": len(stages_of(cascade))}
    (extras / CARD_FILE).write_text(json.dumps(plain(card) | {"export": exported}, indent=2))
    sample = sample_batch(size or (512, 512), count=1)
    requests = {
        FLOAT_SIGNATURE: {INPUT_NAME: layout.arrange(sample)},
        INT16_SIGNATURE: _as_bytes(sample),
    }
    write_warmup(extras / WARMUP_FILE, requests)

    with tf.device("cpu"):
        loaded = tf.saved_model.load(str(path))
        _check_int16(loaded.signatures, size, layout)
        serve = loaded.signatures[FLOAT_SIGNATURE]
        return check_agreement(
            cascade, lambda hu: [serve(tf.constant(hu))[OUTPUT_NAME]], size, layout
        )


def _signatures(cascade: keras.Model, size: Size, layout: Layout) -> dict[str, Any]:
    shape = layout.shape(None, *(size or (None, None)))

    def floats(low_dose_hu: Any) -> dict[str, Any]:
        (denoised_hu,) = in_layout(cascade, low_dose_hu, layout)
        return {OUTPUT_NAME: tf.ensure_shape(denoised_hu, shape)}

    def one_slice(inputs: tuple[Any, Any]) -> Any:
        pixels, columns = inputs
        hu = tf.reshape(
            tf.cast(tf.io.decode_raw(pixels, tf.int16), tf.float32), (1, -1, columns, 1)
        )
        denoised = tf.saturate_cast(tf.round(cascade(hu)), tf.int16)
        # There is no inverse of decode_raw, but a serialised tensor ends with its raw bytes.
        length = tf.strings.length(pixels)
        return tf.strings.substr(tf.io.serialize_tensor(denoised), -length, length)

    def int16(low_dose_bytes: Any, width: Any) -> dict[str, Any]:
        # Slice by slice, since a server may batch requests of different sizes together.
        slices = tf.map_fn(one_slice, (low_dose_bytes, width), fn_output_signature=tf.string)
        return {BYTES_OUTPUT: slices}

    return {
        FLOAT_SIGNATURE: tf.function(floats, autograph=False).get_concrete_function(
            tf.TensorSpec(shape, tf.float32, INPUT_NAME)
        ),
        INT16_SIGNATURE: tf.function(int16, autograph=False).get_concrete_function(
            tf.TensorSpec((None,), tf.string, BYTES_INPUT),
            tf.TensorSpec((None,), tf.int32, WIDTH_INPUT),
        ),
    }


def _as_bytes(hu: Array) -> dict[str, Any]:
    return {
        BYTES_INPUT: tf.constant([image.astype("<i2").tobytes() for image in hu]),
        WIDTH_INPUT: tf.constant([hu.shape[2]] * len(hu)),
    }


def _check_int16(signatures: Any, size: Size, layout: Layout) -> None:
    hu = sample_batch(size)
    expected = signatures[FLOAT_SIGNATURE](tf.constant(layout.arrange(hu)))[OUTPUT_NAME].numpy()
    answer = b"".join(signatures[INT16_SIGNATURE](**_as_bytes(hu))[BYTES_OUTPUT].numpy())
    if np.abs(np.frombuffer(answer, "<i2") - expected.ravel()).max() > 0.55:
        raise InputError("The export's two signatures disagree, so nothing was written.")
