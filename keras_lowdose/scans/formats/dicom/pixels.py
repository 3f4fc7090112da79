"""A DICOM file's stored pixel values, and which of them its tags call padding."""

from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.pixels import pixel_array

from ....core.errors import first_line
from ....core.types import Array
from ...files import File, damaged
from ...hounsfield import AIR_HU
from . import jpeg_plugin
from .frames import Frame
from .provenance import printable
from .tags import Private, private_value

jpeg_plugin.register()

# Fixed, so that the result does not depend on which other decoders happen to be installed.
_PLUGINS = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    **dict.fromkeys(jpeg_plugin.DECODER_DEPENDENCIES, jpeg_plugin.NAME),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "pylibjpeg"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "pylibjpeg"),
    uid.RLELossless: "pydicom",
}
TRANSFER_SYNTAXES = tuple(_PLUGINS)
"""Those that are read."""
_PHILIPS_COMPRESSION = Private("ELSCINT1", 0x07A1, 0x11, "CS")
_PHILIPS_PIXELS = Private("ELSCINT1", 0x07A1, 0x0A, "OB")


def unknown_encoding(header: Dataset, has_pixel_data: bool) -> str | None:
    """The name of what the pixels are packed with, if that is not read."""
    if not has_pixel_data and private_value(header, _PHILIPS_PIXELS):
        kind = private_value(header, _PHILIPS_COMPRESSION) or "ELSCINT1"
        return f"Philips' private compression ({printable(str(kind))[:16]})"
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax and syntax not in _PLUGINS:
        named = syntax if syntax.name == syntax else f"{syntax.name} ({syntax})"
        return f"transfer syntax {named}"
    return None


def load_dataset(file: File, *, pixels: bool = True) -> Dataset:
    """Without `pixels` it is still the whole header, with whatever follows the pixel data."""
    try:
        with file.open() as stream:
            dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=not pixels)
            if not pixels and not _ends_with_pixels(stream, file, dataset):
                stream.seek(0)
                dataset = pydicom.dcmread(stream, force=True)
                dataset.pop("PixelData", None)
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


def _ends_with_pixels(stream: BinaryIO, file: File, dataset: Dataset) -> bool:
    """Whether the length of the element at which `stream` stands reaches the end of the file."""
    is_implicit = dataset.original_encoding[0]
    length = int.from_bytes(stream.read(8 if is_implicit else 12)[-4:], "little")
    return length > 0 and stream.tell() + length == file.size


def decode(dataset: Dataset, frame: Frame) -> Array:
    """The stored integers of the frame, or of its whole mosaic, as they lie in the file."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixel_array(dataset, index=frame.number, decoding_plugin=_PLUGINS[syntax])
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


def tagged_padding(dataset: Dataset, stored: Array, values: Array) -> Array:
    limits = padding_range(dataset)
    if limits is None:
        return np.zeros(stored.shape, bool)
    padding = (stored >= limits[0]) & (stored <= limits[1])
    if np.all(values[padding] <= AIR_HU):
        return padding
    from scipy import ndimage

    # A padding value that tissue can have as well counts where it fills an area or meets the edge.
    seeds = ndimage.binary_erosion(padding, np.ones((3, 3)), border_value=1)
    seeds[[0, -1]], seeds[:, [0, -1]] = padding[[0, -1]], padding[:, [0, -1]]
    return np.asarray(ndimage.binary_propagation(seeds, mask=padding))
