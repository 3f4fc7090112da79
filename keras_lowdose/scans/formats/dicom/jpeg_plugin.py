"""A pydicom decoding plugin for JPEG (8-bit, 12-bit and lossless) and JPEG-LS on imagecodecs.

Of pydicom's own plugins only pylibjpeg-libjpeg reads 12-bit JPEG, and it is under the GPL.
"""

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "keras-lowdose"
DECODER_DEPENDENCIES = dict.fromkeys(
    [*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes], ("imagecodecs",)
)
_START_OF_SCAN, _END_OF_IMAGE, _FILL = b"\xff\xda", b"\xff\xd9", b"\xff\xff"


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    is_ls = runner.transfer_syntax in uid.JPEGLSTransferSyntaxes
    decode = imagecodecs.jpegls_decode if is_ls else imagecodecs.jpeg8_decode
    pixels = decode(_without_padding(encoded))
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes())


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin(NAME, (__name__, decode_frame.__name__))


def _without_padding(encoded: bytes) -> bytes:
    """The stream up to its end marker, whose bytes can also occur in the segments before the scan.

    libjpeg would fill a frame that ends early with grey and report success.
    """
    at = 2
    while at < len(encoded) and not encoded.startswith(_START_OF_SCAN, at):
        is_segment = encoded[at] == 0xFF and not encoded.startswith(_FILL, at)
        at += 2 + int.from_bytes(encoded[at + 2 : at + 4]) if is_segment else 1
    end = encoded.find(_END_OF_IMAGE, at)
    if end < 0:
        raise ValueError("the JPEG stream ends early")
    return encoded[: end + 2]
