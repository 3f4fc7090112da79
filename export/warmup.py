"""TF Serving's warm-up file: a TFRecord of `PredictionLog` messages.

The package with those message classes pins its own TensorFlow, and only four nested fields are
needed, so they are declared here with the numbers they have in tensorflow_serving/apis.
"""

from pathlib import Path
from typing import Any

from ..core.backend import tf

WARMUP_FILE = "tf_serving_warmup_requests"

_PREDICT_LOG, _REQUEST = 6, 1
_MODEL_SPEC, _INPUTS = 1, 2
_SIGNATURE_NAME = 3
_MAP_KEY, _MAP_VALUE = 1, 2


def write_warmup(path: Path, requests: dict[str, dict[str, Any]]) -> None:
    """`requests` maps a signature's name to its inputs."""
    with tf.io.TFRecordWriter(str(path)) as records:
        for signature, inputs in requests.items():
            request = _field(_MODEL_SPEC, _field(_SIGNATURE_NAME, signature.encode()))
            for name, value in inputs.items():
                tensor = tf.io.serialize_tensor(value).numpy()
                entry = _field(_MAP_KEY, name.encode()) + _field(_MAP_VALUE, tensor)
                request += _field(_INPUTS, entry)
            records.write(_field(_PREDICT_LOG, _field(_REQUEST, request)))


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited field: protobuf's own encoding of one, with the field number changed."""
    as_field_1 = tf.train.BytesList(value=[payload]).SerializeToString()
    return bytes([number << 3 | 2]) + bytes(as_field_1[1:])
