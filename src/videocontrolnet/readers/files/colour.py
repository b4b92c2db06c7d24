"""Colour as a file states it, brought to sRGB: by an ICC profile, by video's code points, or by chromaticities.

Pixels are [H,W,3] or [H,W,4], and planes have their channels first. Alpha is never changed.
"""

import io
import logging
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import av
import cv2
import numpy as np
from PIL import Image, ImageCms

from videocontrolnet.output.filters import graph_for
from videocontrolnet.output.stills import REC_709
from videocontrolnet.readers.fields import Array

logger = logging.getLogger(__name__)

# The code points of ITU-T H.273. Any other transfer is a camera's curve, whose values are taken for sRGB's as they are.
OTHER_PRIMARIES = (4, 5, 6, 7, 8, 9, 11, 12, 22)
OTHER_TRANSFERS = (4, 5, 8)  # gamma 2.2, gamma 2.8 and linear
HDR_TRANSFERS = (16, 18)  # PQ and HLG
BT_709, BT_2020, SRGB = 1, 9, 13

BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}

_graphs_lock = threading.Lock()


def encoded(linear: Array) -> Array:
    """Planes of linear light through the sRGB curve, which goes on past 0 and 1."""
    return np.stack([np.where(x > 0.0031308, 1.055 * cv2.pow(x, 1 / 2.4) - 0.055, 12.92 * x) for x in linear])


def to_rec709(linear: Array, chromaticities: Sequence[float]) -> Array:
    """Three planes of linear light in sRGB's primaries, from those with this x and y of red, green, blue and white."""
    if is_rec709(chromaticities):
        return linear
    (own, white), (ours, d65) = to_xyz(chromaticities), to_xyz(REC_709)
    if not np.allclose(chromaticities[6:], 1 / 3, atol=1e-3):  # CIE XYZ itself, whose white is no viewer's
        own = np.linalg.solve(BRADFORD, np.diag(BRADFORD @ d65 / (BRADFORD @ white)) @ BRADFORD @ own)
    return np.einsum("ij,jhw->ihw", np.linalg.solve(ours, own).astype(np.float32), linear)


def is_rec709(chromaticities: Sequence[float]) -> bool:
    """Chromaticities that span no colours, such as zeros, state nothing."""
    corners = np.column_stack([np.reshape(chromaticities[:6], (3, 2)), np.ones(3)])
    stated = abs(np.linalg.det(corners)) > 1e-4 and chromaticities[7] > 0
    return not stated or np.allclose(chromaticities, REC_709, atol=1e-3)


def to_xyz(chromaticities: Sequence[float]) -> tuple[Array, Array]:
    """The matrix from RGB, and the white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    points = np.stack([x, y, 1 - x - y])
    white = points[:, 3] / y[3]
    return points[:, :3] * np.linalg.solve(points[:, :3], white), white


def by_profile(pixels: Array, profile: bytes | None) -> Array:
    """Pixels of 8 or 16 bits that have this ICC profile, in sRGB."""
    transform = profile_transform(profile) if profile else None
    if transform is None or transform.input_mode == "CMYK":
        return pixels

    def converted(levels: Array) -> Array:
        return np.asarray(transform.apply(Image.fromarray(levels.astype(np.uint8)).convert(transform.input_mode)))

    if pixels.dtype == np.uint8:
        return np.dstack([converted(pixels[..., :3]), pixels[..., 3:]])
    below, rest = np.divmod(pixels[..., :3], 257)  # Pillow has 8 bits, so 16 go between two of its results
    between = converted(below) * (257 - rest) + converted(np.minimum(below + 1, 255)) * rest
    return np.dstack([between, pixels[..., 3:]])


@lru_cache(4)
def profile_transform(profile: bytes) -> Any:
    """Pillow's transform to sRGB, or None if it would change nothing."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space]
        intent, flags = ImageCms.Intent.PERCEPTUAL, ImageCms.Flags.NOCACHE  # its cache is not safe among threads
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", intent, flags=flags)
    except (OSError, KeyError, ImageCms.PyCMSError):
        logger.warning("A picture's ICC profile is damaged, so its colours are taken for sRGB.")
        return None
    probe = Image.fromarray(15 * np.indices((18,) * 3, np.uint8).reshape(3, 18, -1).transpose(1, 2, 0)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def is_srgb(primaries: int, transfer: int) -> bool:
    return primaries not in OTHER_PRIMARIES and transfer not in OTHER_TRANSFERS + HDR_TRANSFERS


def by_code_points(frame: Any) -> Array:
    """The pixels of a frame of 16-bit RGB or RGBA, in sRGB. HDR is tone-mapped from the peak that the frame states."""
    pixels, hdr = frame.to_ndarray(), frame.color_trc in HDR_TRANSFERS
    if frame.color_primaries not in (BT_709, *OTHER_PRIMARIES):
        frame.color_primaries = BT_2020 if hdr else BT_709
    if not hdr and frame.color_trc not in OTHER_TRANSFERS:
        frame.color_trc = SRGB
    frame.colorspace, frame.color_range = 0, 2  # RGB, full
    with _graphs_lock:
        graph = _colour_graph(frame.width, frame.height, frame.format.name, frame.color_primaries, frame.color_trc)
        graph.push(frame)
        return np.dstack([graph.pull().to_ndarray()[: frame.height, : frame.width, :3], pixels[..., 3:]])


@lru_cache(2)
def _colour_graph(width: int, height: int, format: str, primaries: int, transfer: int) -> Any:
    """Kept, since `scale` takes seconds to make its table. `colorspace` needs none, but has no HDR and no odd sides."""
    if transfer in HDR_TRANSFERS:
        filters = [("scale", "out_primaries=bt709:out_transfer=iec61966-2-1:intent=perceptual")]
    else:
        filters = [
            ("scale", "out_color_matrix=bt709:out_range=pc"),
            ("format", "yuv444p12"),
            ("pad", f"{width + width % 2}:{height + height % 2}"),
            ("colorspace", f"all=bt709:trc=srgb:range=pc:iprimaries={primaries}:itrc={transfer}"),
        ]
    like = av.VideoFrame(width, height, format)
    like.colorspace, like.color_range = 0, 2
    return graph_for(like, [*filters, ("format", "rgb48")])
