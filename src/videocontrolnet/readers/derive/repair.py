"""Making up for what a flow lacks: the other direction, the sky, and clean outlines."""

from typing import NamedTuple

import cv2
import numpy as np

from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.readers.derive.projection import homography_flow, outlines
from videocontrolnet.readers.derive.visibility import SPEED_SHARE, Arrivals
from videocontrolnet.readers.fields import (
    AROUND,
    SQUARE,
    Array,
    axes,
    bands,
    by_bands,
    fill_holes,
    flat_index,
    in_picture,
    look_up,
    targets,
    where,
)

FLAT = 0.003  # the contrast below which a picture has only noise
SAME_MOTION = 1.0  # pixels between the flows of neighbours on one surface


class Donors(NamedTuple):
    """Flat indices of outline pixels, and of the next two pixels in a line inward on the same surface."""

    pixels: Array
    first: Array
    second: Array


def outline_donors(depth: Array) -> Donors:
    near = 1 / depth
    rim = by_bands(outlines, near, 1)
    index, x, y = where(rim & (near > 0))
    near, rim = near.ravel(), rim.ravel()
    own = near[index]
    best, first, second = 3 * JUMP * own, index.copy(), index.copy()
    for dx, dy in AROUND.tolist():
        one, two = (flat_index(x + k * dx, y + k * dy, depth.shape) for k in (1, 2))
        miss = np.abs(2 * near[one] - near[two] - own) + 1e-3 * own * abs(dx * dy)
        better = np.flatnonzero((miss < best) & ~rim[one])
        best[better], first[better] = miss[better], one[better]
        second[better] = np.where(rim[two[better]], one[better], two[better])
    return Donors(index, first, second)


def mend_outlines(flow: Array, donors: Donors) -> None:
    """Continue each surface's motion to its outline, in place, where a renderer averaged it with what lies behind."""
    for plane in flow.reshape(2, -1):
        plane[donors.pixels] = 2 * plane[donors.first] - plane[donors.second]


def move_sky(flow: Array, sky: Array, homography: Array) -> None:
    """Give the pixels of a mask a homography's motion, in place."""
    x, y = axes(*sky.shape)
    for band in bands(sky.shape):
        if sky[band].any():
            np.copyto(flow[:, band], homography_flow(homography, x, y[band]), where=sky[band])


def steady_flat_areas(flow: Array, back: Array, picture: Array, other: Array) -> Array:
    """An estimated flow, with the motion around it in place of the noise that it has where there is nothing to match.

    `picture` and `other` are grey, [1,H,W].
    """
    arrivals = Arrivals(flow)
    texture = cv2.blur(np.abs(picture[0] - cv2.blur(picture[0], (5, 5))), (9, 9))
    agreed = arrivals.returns(back, SAME_MOTION)
    sure = agreed & (texture > FLAT)
    around = _spread(flow, (sure + 0.02 * agreed).astype(np.float32))
    change, other_change = (cv2.blur(a.colour_change(picture, other), (7, 7)) for a in (arrivals, Arrivals(around)))
    share = cv2.blur((~sure & (other_change < change + 2 * FLAT)).astype(np.float32), (7, 7))
    return flow + share * (around - flow)


def _spread(field: Array, weight: Array) -> Array:
    """A field [C,H,W] where it has weight, and ever wider averages of that where it has none."""
    height, width = weight.shape
    if max(height, width) < 3:
        return field
    half = ((width + 1) // 2, (height + 1) // 2)
    total = cv2.pyrDown(weight, dstsize=half)
    coarse = np.stack([cv2.pyrDown(plane * weight, dstsize=half) for plane in field]) / np.maximum(total, 1e-9)
    wider = np.stack(
        [cv2.pyrUp(plane, dstsize=(width, height)) for plane in _spread(coarse, np.minimum(1.5 * total, 1))]
    )
    return wider + weight * (field - wider)


def invert(flow: Array, rank: Array) -> tuple[Array, Array]:
    """The flow back, on the other frame's grid, and where it is known.

    Of the pixels that arrive at one place, the one with the highest `rank` [H,W] is in front. A negative rank never
    arrives.
    """
    x, y = targets(flow)
    index = np.flatnonzero(in_picture(x, y, rank.shape) & (rank >= 0))
    columns, rows = (np.rint(axis.ravel()[index]).astype(np.int32) for axis in (x, y))
    places = flat_index(columns, rows, rank.shape)
    # Floats that are not negative sort as their bits do, so one maximum finds both the front and its source.
    keys = np.full(rank.size, -1, np.int64)
    np.maximum.at(keys, places, rank.ravel()[index].view(np.int32).astype(np.int64) << 32 | index)
    known, source = (keys >= 0).reshape(rank.shape), np.maximum(keys, 0).astype(np.int32)
    back = -flow.reshape(2, -1).take(source, 1).reshape(flow.shape)
    front = np.where(known, rank.ravel().take(source).reshape(rank.shape), -1)
    _close_cracks(flow, rank, back, front, known)
    back = fill_holes(back, known)
    finer = -look_up(flow, *targets(back))  # arriving at whole pixels was up to half of one off
    np.copyto(back, finer, where=cv2.magnitude(*(finer - back)) < SAME_MOTION / 3 + SPEED_SHARE * cv2.magnitude(*back))
    return back, known


def _close_cracks(flow: Array, rank: Array, back: Array, front: Array, known: Array) -> None:
    """A surface that grows leaves gaps, which stay empty or show what is behind. Try the foremost neighbour there."""
    index, x, y = where(cv2.dilate(front, SQUARE) > front + JUMP * np.abs(front))
    around = flat_index(x + AROUND[:, :1], y + AROUND[:, 1:], rank.shape)
    neighbour = around[front.ravel()[around].argmax(0), np.arange(len(index))]
    offer = back.reshape(2, -1)[:, neighbour]
    source = flat_index(np.rint(x + offer[0]).astype(int), np.rint(y + offer[1]).astype(int), rank.shape)
    found = -flow.reshape(2, -1)[:, source]
    fits = np.hypot(*(found - offer)) < SAME_MOTION + SPEED_SHARE * np.hypot(*offer)
    fits &= rank.ravel()[source] > front.ravel()[index]
    fits &= in_picture(x + found[0], y + found[1], rank.shape)
    back.reshape(2, -1)[:, index[fits]] = found[:, fits]
    known.ravel()[index[fits]] = True
