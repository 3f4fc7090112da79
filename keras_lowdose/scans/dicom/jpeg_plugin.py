"""A pydicom decoding plugin for JPEG (8-bit, 12-bit and lossless) on libjpeg-turbo.

Of pydicom's own plugins only pylibjpeg-libjpeg reads 12-bit JPEG, and it is under the GPL.
"""

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "keras-lowdose"
DECODER_DEPENDENCIES = dict.fromkeys(uid.JPEGTransferSyntaxes, ("imagecodecs",))
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    # libjpeg would fill a frame that ends early with grey and report success.
    if _END_OF_IMAGE not in encoded[-16:]:
        raise ValueError("the JPEG stream ends early")
    pixels = imagecodecs.jpeg8_decode(encoded)
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes())


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin(NAME, (__name__, decode_frame.__name__))
