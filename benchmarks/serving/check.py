"""Run by check.sh under TensorFlow 2.19, without our code: check.py FOLDER LOADER"""

import base64
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import tensorflow as tf
from grpc_client import build_request
from pydicom.pixels import apply_modality_lut
from rest_client import request_body
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

folder, loader = map(Path, sys.argv[1:])
version = folder / "served/1"
extras = version / "assets.extra"
loaded = tf.saved_model.load(str(version), tags=["serve"])


def in_cpp(signature: str, inputs: dict[str, TensorProto]) -> np.ndarray:
    words = []
    for name, tensor in inputs.items():
        (folder / f"{name}.pb").write_bytes(tensor.SerializeToString())
        words += [name, folder / f"{name}.pb"]
    subprocess.run([loader, version, signature, folder / "out.pb", *words], check=True)
    result = tf.make_ndarray(TensorProto.FromString((folder / "out.pb").read_bytes()))
    return np.frombuffer(result[0], "<i2") if result.dtype == object else result


def in_cli(path: Path) -> np.ndarray:
    options = ["--dir", version, "--tag_set", "serve", "--signature_def", "serving_default"]
    options += ["--inputs", f"low_dose_hu={path}", "--outdir", folder, "--overwrite"]
    tool = Path(sys.executable).with_name("saved_model_cli")
    subprocess.run([tool, "run", *options], check=True, capture_output=True)
    return np.load(folder / "denoised_hu.npy")


def in_python(hu: np.ndarray) -> np.ndarray:
    return loaded.signatures["serving_default"](tf.constant(hu, tf.float32))["denoised_hu"].numpy()


def compare(name: str, result: np.ndarray, expected: np.ndarray, most_hu: float = 0.01) -> None:
    error = np.abs(result.ravel() - expected.ravel()).max()
    print(f"{name}: {error:.4f} HU")
    assert error <= most_hu


for path in sorted(folder.glob("in?.npy")):
    hu, wanted = np.load(path), np.load(path.with_suffix(".expected.npy"))
    compare(f"TensorFlow {tf.__version__} {hu.shape}", in_python(hu), wanted)
    compare(f"saved_model_cli {hu.shape}", in_cli(path), wanted)
    compare(
        f"C++ {hu.shape}",
        in_cpp("serving_default", {"low_dose_hu": tf.make_tensor_proto(hu)}),
        wanted,
    )

records = tf.data.TFRecordDataset(str(extras / "tf_serving_warmup_requests"))
floats, ints = (PredictionLog.FromString(record.numpy()).predict_log.request for record in records)
wanted = in_python(tf.make_ndarray(floats.inputs["low_dose_hu"]))
compare("warm-up, float", in_cpp(floats.model_spec.signature_name, floats.inputs), wanted)
compare("warm-up, int16", in_cpp(ints.model_spec.signature_name, ints.inputs), wanted, 0.55)

dataset = pydicom.dcmread(extras / "reference.dcm")
hu = apply_modality_lut(dataset.pixel_array, dataset)
wanted, request = np.load(extras / "reference_output.npy"), build_request(hu)
compare(
    "reference, as a gRPC request",
    in_cpp(request.model_spec.signature_name, request.inputs),
    wanted,
)
body = json.loads(request_body(hu))
(instance,) = body["instances"]
instance["low_dose_bytes"] = base64.b64decode(instance["low_dose_bytes"]["b64"])
tensors = {name: tf.make_tensor_proto([value]) for name, value in instance.items()}
compare("reference, as a REST body", in_cpp(body["signature_name"], tensors), wanted, 0.55)
