"""Decoding image files."""

from __future__ import annotations

import io

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.registry import ops

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")  # those that ONNX lists


@ops.kernel("ImageDecoder")
def decode_image(encoded: Array, *, pixel_format: str) -> Array:
    """As ONNX asks, a file that cannot be decoded gives an empty image."""
    from PIL import Image

    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise ValueError(f"the pixel_format is {pixel_format!r}, not RGB, BGR or Grayscale")
    mode = "L" if pixel_format == "Grayscale" else "RGB"
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.array(image.convert(mode)))
    except OSError:
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
