"""One picture as a PNG or EXR file, with its colour space and provenance."""

import io
import struct
import zlib
from typing import Any

import cv2
import numpy as np
import OpenEXR
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.output.provenance import GAP, Mark

SUFFIXES = {"png": ".png", "png16": ".png", "exr": ".exr"}
REC_709 = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, 0.3127, 0.3290)  # red, green, blue and white, which sRGB shares
LARGEST = 65504  # of half floats
DENSITY = 2835  # pixels a metre across, which is 72 dpi
PNG_HEAD = 33  # bytes of the signature and the IHDR chunk


def quantise(image: Tensor, format: str) -> Tensor:
    """[3,H,W] sRGB as the file's samples [H,W,3], on its device: BGR levels for PNG, linear RGB for EXR.

    Only EXR keeps what lies past 0 and 1.
    """
    if format == "exr":
        image = torch.where(image <= 0.04045, image / 12.92, ((image + 0.055) / 1.055) ** 2.4)
        return image.clamp(-LARGEST, LARGEST).permute(1, 2, 0).half().contiguous()
    return _levels(image.clamp(0, 1).flip(0).permute(1, 2, 0), format).contiguous()


def encode(samples: Tensor, alpha: Tensor | None, format: str, mark: Mark, aspect: float = 1.0) -> bytes:
    """The file for `quantise`'s samples and an alpha [H,W], both on the CPU. `aspect` is a pixel's shape."""
    if format == "exr":
        if alpha is not None:
            samples = torch.cat([samples * alpha[..., None], alpha[..., None]], 2).half()
        return _exr(samples.numpy(), mark, aspect)
    pixels = samples.numpy() if alpha is None else np.dstack([samples, _levels(alpha.clamp(0, 1), format)])
    return _png(pixels.astype(np.uint8 if format == "png" else np.uint16, copy=False), mark, aspect)


def _levels(values: Tensor, format: str) -> Tensor:
    return (values * 255).round().byte() if format == "png" else (values * 65535).round().int()


def _png(pixels: NDArray[Any], mark: Mark, aspect: float) -> bytes:
    plain = cv2.imencode(".png", pixels)[1].tobytes()  # OpenCV's defaults are tuned for speed
    chunks = {
        b"sRGB": b"\0",
        b"gAMA": struct.pack(">I", 45455),
        **({} if aspect == 1 else {b"pHYs": struct.pack(">IIB", DENSITY, round(DENSITY * aspect), 1)}),
        b"iTXt": b"XML:com.adobe.xmp\0\0\0\0\0" + mark.xmp.encode(),
        b"tEXt": b"videocontrolnet\0" + mark.stamp(plain[PNG_HEAD:]),
    }
    added = (
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )
    return b"".join([plain[:PNG_HEAD], *added, plain[PNG_HEAD:]])


def _exr(pixels: NDArray[Any], mark: Mark, aspect: float) -> bytes:
    header = {
        "type": OpenEXR.scanlineimage,
        "compression": OpenEXR.ZIP_COMPRESSION,
        "chromaticities": REC_709,
        "pixelAspectRatio": aspect,
        "colorInteropID": "lin_rec709_scene",
        "DigitalSourceType": mark.source_type,
        "xmp": mark.xmp,
        "videocontrolnet": mark.stamp().decode(),
    }
    stream = io.BytesIO()
    OpenEXR.File(header, {"RGBA"[: pixels.shape[2]]: np.ascontiguousarray(pixels)}).write(stream)
    before, _, after = stream.getvalue().partition(mark.stamp())
    return before + mark.stamp(after[GAP:]) + after
