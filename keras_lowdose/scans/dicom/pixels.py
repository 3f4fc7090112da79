"""A DICOM file's stored pixel values, and which of them its tags call padding."""

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.pixels import get_decoder, pixel_array

from ...core.errors import InputError, first_line
from ...core.types import Array
from ..files import File
from ..hounsfield import AIR_HU
from . import jpeg_plugin
from .header import Frame, damaged

jpeg_plugin.register()

# Fixed, so that the result does not depend on which other decoders happen to be installed.
_PLUGINS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, jpeg_plugin.NAME),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.RLELossless: "pydicom",
}


def load_dataset(file: File, *, pixels: bool = True) -> Dataset:
    try:
        with file.open() as stream:
            dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=not pixels)
    except Exception as error:  # pydicom, zipfile and zlib each have their own kinds
        raise damaged(file, f"is damaged or cut short ({first_line(error)})") from error
    if pixels and "PixelData" not in dataset:
        raise damaged(file, "is cut short: its pixel data is missing or incomplete")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def decode(dataset: Dataset, frame: Frame) -> Array:
    """The frame's stored integers, as they lie in the file."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError as error:
        raise InputError(
            f"{frame.file.name} uses the transfer syntax {syntax.name} ({syntax}), which cannot "
            "be decoded. Export the series uncompressed."
        ) from error
    try:
        return pixel_array(dataset, index=frame.number, decoding_plugin=_PLUGINS.get(syntax, ""))
    except Exception as error:  # each codec has its own kinds
        cause = " ".join(str(error).splitlines()[-1].split())[:200]
        raise damaged(frame.file, f"has pixel data that cannot be decoded ({cause})") from error


def padding_range(dataset: Dataset) -> tuple[int, int] | None:
    """The lowest and highest stored value that means padding (PS3.3 C.7.5.1.1.2).

    Scanners often write these tags as US on signed pixels, or the reverse, so only their 16 bits
    are trusted and Pixel Representation gives the sign.
    """
    tags = (dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit"))
    bits = [value & 0xFFFF for value in tags if isinstance(value, int)]
    if not bits:
        return None
    values = np.array(bits, np.uint16).view(np.int16 if dataset.PixelRepresentation else np.uint16)
    return int(values.min()), int(values.max())


def tagged_padding(dataset: Dataset, frame: Frame, stored: Array) -> Array:
    limits = padding_range(dataset)
    if limits is None:
        return np.zeros(stored.shape, bool)
    padding = (stored >= limits[0]) & (stored <= limits[1])
    if limits[1] * frame.slope + frame.intercept <= AIR_HU or not padding.any():
        return padding
    from scipy import ndimage

    # A padding value that tissue can have as well counts where it fills an area or meets the edge.
    seeds = ndimage.binary_erosion(padding, np.ones((3, 3)), border_value=1)
    seeds[[0, -1]], seeds[:, [0, -1]] = padding[[0, -1]], padding[:, [0, -1]]
    return np.asarray(ndimage.binary_propagation(seeds, mask=padding))
