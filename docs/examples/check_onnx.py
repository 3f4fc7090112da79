"""Check a runtime and a DICOM reader against an export's reference: check_onnx.py MODEL.onnx

Put your own code in `read_hu` and `denoise`. Needs `pip install onnxruntime pydicom`.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pydicom
from pydicom.pixels import apply_modality_lut

TOLERANCE_HU = 0.05


def read_hu(path: Path) -> np.ndarray:
    dataset = pydicom.dcmread(path)
    return apply_modality_lut(dataset.pixel_array, dataset).astype(np.float32)


def denoise(model: Path, hu: np.ndarray) -> np.ndarray:
    return onnxruntime.InferenceSession(model).run(["denoised_hu"], {"low_dose_hu": hu})[0]


def check(what: str, result: np.ndarray, reference: Path, hint: str) -> None:
    expected = np.load(reference)
    if result.shape != expected.shape:
        sys.exit(f"{what} has the shape {result.shape}, not {expected.shape}.")
    error_hu = np.abs(result - expected).max()
    if not error_hu <= TOLERANCE_HU:
        sys.exit(f"{what} is up to {error_hu:.4g} HU off. {hint}")
    print(f"{what} is within {error_hu:.4f} HU.")


if __name__ == "__main__":
    model = Path(sys.argv[1])
    given, expected = (model.with_suffix(f".reference_{end}.npy") for end in ("input", "output"))
    hu = read_hu(model.with_suffix(".reference.dcm"))
    is_channel_first = np.load(given).shape[1] == 1  # an export with `--layout nchw`
    hu = hu[None, None] if is_channel_first else hu[None, ..., None]
    check("The input", hu, given, "Apply Rescale Slope and Rescale Intercept.")
    check("The output", denoise(model, hu), expected, "Run in float32, with TF32 off.")
