"""NumPy fields on the pixel grid, channels first.

`geometry` does the like on tensors, for the methods, which need gradients and a GPU. The readers derive with these
because they work on the CPU, a frame a thread, and OpenCV is fast there and frees the GIL.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BAND_PIXELS = 1 << 17  # few enough for the steps of a formula to stay in the processor's cache
SQUARE = np.ones((3, 3), np.uint8)
AROUND = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y])  # the eight neighbours


@lru_cache(8)
def axes(height: int, width: int, stride: int = 1) -> tuple[Array, Array]:
    """The x [1,W] and y [H,1] of every stride-th pixel."""
    return np.arange(0, width, stride, dtype=np.float32)[None], np.arange(0, height, stride, dtype=np.float32)[:, None]


def bands(shape: tuple[int, ...]) -> list[slice]:
    """Runs of rows that cover a field."""
    rows = max(BAND_PIXELS // shape[-1], 1)
    return [slice(top, min(top + rows, shape[-2])) for top in range(0, shape[-2], rows)]


def by_bands(function: Callable[[Array], Array], field: Array, reach: int) -> Array:
    """`function` of a field [H,W], where each pixel's result depends on those within `reach` of it."""
    parts = []
    for band in bands(field.shape):
        top = max(band.start - reach, 0)
        parts.append(function(field[top : band.stop + reach])[band.start - top : band.stop - top])
    return np.concatenate(parts)


def targets(flow: Array, stride: int = 1) -> tuple[Array, Array]:
    """The x and y at which every stride-th pixel of a flow [2,H,W] arrives."""
    x, y = axes(*flow.shape[1:], stride)
    return flow[0, ::stride, ::stride] + x, flow[1, ::stride, ::stride] + y


def in_picture(x: Array, y: Array, shape: tuple[int, ...]) -> Array:
    """Whether positions round to a pixel of a field with this shape."""
    return (x >= -0.5) & (x < shape[-1] - 0.5) & (y >= -0.5) & (y < shape[-2] - 0.5)


def look_up(field: Array, x: Array, y: Array, nearest: bool = False) -> Array:
    """A field [H,W] or [C,H,W] at positions [h,w]. Edges repeat."""
    if field.ndim == 3:
        return np.stack([look_up(plane, x, y, nearest) for plane in field])
    return cv2.remap(field, x, y, cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def flat_index(x: Array, y: Array, shape: tuple[int, ...]) -> Array:
    """Where whole positions are in a flattened field. Edges repeat."""
    return y.clip(0, shape[-2] - 1) * shape[-1] + x.clip(0, shape[-1] - 1)


def where(mask: Array) -> tuple[Array, Array, Array]:
    """The flat index, x and y of a mask's true pixels."""
    index = np.flatnonzero(mask)
    y, x = np.divmod(index, mask.shape[1])
    return index, x, y


def fill_holes(field: Array, known: Array) -> Array:
    """A field [...,H,W] with each unknown pixel taken from the nearest known one, or 0 if there is none."""
    if known.all():
        return field
    if not known.any():
        return np.zeros_like(field)
    holes = ~known
    rim = known & cv2.dilate(holes.view(np.uint8), SQUARE).view(bool)
    _, labels = cv2.distanceTransformWithLabels((~rim).view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
    index = np.flatnonzero(holes)
    filled = field.copy().reshape(*field.shape[:-2], -1)
    filled[..., index] = filled[..., np.flatnonzero(rim)[labels.ravel()[index] - 1]]
    return filled.reshape(field.shape)


def rescale(field: Array, size: tuple[int, int]) -> Array:
    """A field [H,W] or [C,H,W] at `size` (width, height), averaged when it shrinks."""
    if field.shape[-2:] == size[::-1]:
        return field
    if field.ndim == 3:
        return np.stack([rescale(plane, size) for plane in field])
    return cv2.resize(field, size, interpolation=cv2.INTER_AREA if size[0] < field.shape[1] else cv2.INTER_LINEAR)


def rescale_flow(flow: Array, size: tuple[int, int]) -> Array:
    """A flow [2,H,W] on the grid of a picture of `size`, and in its pixels."""
    gain = np.array([size[0] / flow.shape[2], size[1] / flow.shape[1]], np.float32)
    return rescale(flow * gain[:, None, None], size)


def size_within(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """`size`, shrunk to about this many pixels if it has more."""
    scale = min(1.0, (pixels / (size[0] * size[1])) ** 0.5)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
