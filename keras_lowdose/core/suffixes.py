"""The rule that a name which promises a file format never becomes a folder of something else."""

from pathlib import Path

from .errors import InputError

# A list, because a dot alone says nothing: dose0.25, model.v2 and 1.2.840.10 are folder names.
_FILE_SUFFIXES = {
    "DICOM": ".dcm .dicom .ima",
    "volume": ".nii .hdr .img .nrrd .nhdr .mha .mhd .raw .mgh .mgz .mnc .mif .vtk .vti .par .rec",
    "archive": ".zip .tar .gz .tgz .bz2 .xz .zst .7z .rar .iso",
    "picture": ".png .jpg .jpeg .tif .tiff .bmp .gif .webp .svg .jp2 .mp4 .avi",
    "array": ".npy .npz .mat .cfl .mrd .h5 .hdf5 .hdf .zarr .pkl",
    "model": ".onnx .ort .keras .tflite .pb .pt .pth .ckpt .safetensors .engine .trt .mlmodel "
    ".mlpackage .bin",
    "text": ".json .toml .yaml .yml .xml .csv .tsv .txt .md .html .htm .pdf .xlsx",
}


def names_a_file(path: Path) -> bool:
    return any(path.suffix.lower() in suffixes.split() for suffixes in _FILE_SUFFIXES.values())


def check_folder_name(out: Path, what: str, otherwise: str = "") -> None:
    """Refuse `out` as the folder that holds `what` ("A model") where it is named like a file.

    `otherwise` names the files that can be written, such as "end it in .onnx".
    """
    if names_a_file(out):
        choice = f", or {otherwise}" if otherwise else ""
        raise InputError(
            f"{out} is named like a {out.suffix} file, which is not written. {what} is a folder: "
            f"name it without {out.suffix}{choice}."
        )
