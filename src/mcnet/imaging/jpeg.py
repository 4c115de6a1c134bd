"""A JPEG decoder for pydicom, on libjpeg-turbo. GDCM, its usual one, aborts the whole process on a damaged frame."""

from typing import Any

from imagecodecs import jpeg8_decode
from pydicom import uid
from pydicom.pixels import get_decoder

_PLUGIN = "mcnet"
DECODER_DEPENDENCIES: dict[str, tuple[str, ...]] = {}


def is_available(syntax: str) -> bool:
    """Part of pydicom's plugin protocol."""
    return True


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """One frame's samples, as pydicom's plugin protocol wants them."""
    pixels = jpeg8_decode(frame)
    if pixels.shape != (runner.rows, runner.columns):
        raise ValueError("the frame's size is not the header's")
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


def plugin_for(syntax: str) -> str:
    """The pydicom plugin to decode a transfer syntax with, which is never GDCM. Empty leaves the choice to pydicom."""
    if syntax in uid.JPEGTransferSyntaxes:
        decoder = get_decoder(syntax)
        if _PLUGIN not in decoder.available_plugins:
            decoder.add_plugin(_PLUGIN, (__name__, "decode_frame"))
        return _PLUGIN
    if syntax in uid.JPEGLSTransferSyntaxes:
        return "pyjpegls"
    if syntax in (uid.JPEG2000, uid.JPEG2000Lossless):
        return "pillow"
    return "pydicom" if syntax == uid.RLELossless else ""
