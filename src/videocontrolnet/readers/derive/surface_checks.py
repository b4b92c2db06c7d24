"""Whether surface passes can be believed: how they were sampled and saved, and whether they show the shot's scene."""

import cv2
import numpy as np

from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.fields import SQUARE, Array

MISPLACED_SHARE, MISPLACED_PIXELS = 0.01, 3  # of an object, that may stand where the shot has nothing
REST_TOLERANCE = 1e-4
LEAST_BLENDS = 12  # pixels
LEAST_DISTINCT = 300  # values, for it to be no accident that a half float holds them all


def was_half(values: Array) -> bool:
    """Whether values are half floats, or were before they were converted."""
    if values.dtype == np.float16:
        return True
    thin = values[::3, ::3]
    with np.errstate(over="ignore"):
        return np.array_equal(thin, thin.astype(np.float16), equal_nan=True) and len(np.unique(thin)) > LEAST_DISTINCT


def is_averaged(random: Array) -> bool:
    """Whether most outlines in a field [H,W] of one value an object have a blend of the two sides on them."""
    sharp = blended = 0
    for field in (random, random.T):
        same = np.abs(np.diff(field, axis=1)) < 1e-6
        sharp += int((same[:, :-2] & ~same[:, 1:-1] & same[:, 2:]).sum())
        for width in (1, 2):
            y, x = np.nonzero(same[:, : -2 - width] & ~same[:, 1 : -1 - width] & same[:, 2 + width :])
            before, first, last, after = (field[y, x + k] for k in (1, 2, 1 + width, 2 + width))
            between = [(value - before) * (after - value) > 1e-6 for value in (first, last)]
            # A thin object is as likely to have a value between its neighbours', but it has only one.
            blended += min(int((between[0] & between[1]).sum()), 4 * len(np.unique(first[between[0]])))
    return blended >= LEAST_BLENDS and blended > sharp / 2


def same_depth(depth: Array, other: Array, tolerance: float) -> Array:
    """[H,W] where two renders show one surface, or both sky. EEVEE may sample it half a pixel away."""
    near, found = 1 / depth, 1 / other
    return np.abs(near - found) <= tolerance * near + _slope(found) * (near > 0)


def misplaced(objects: Array, own: Array, depth: Array, tolerance: float) -> Array:
    """[H,W] all of each object that has a part, at depth `own`, where the shot's `depth` sees farther.

    Such an object has moved, and where it only slid along itself its depth is right but its points are not.
    """
    near = 1 / own
    ahead = (near > (1 + tolerance) * cv2.dilate(1 / depth, SQUARE) + _slope(near)) & (objects > 0)
    suspects, counts = np.unique(objects[ahead], return_counts=True)
    if not len(suspects):
        return ahead
    _, areas = np.unique(objects[np.isin(objects, suspects)], return_counts=True)
    return np.isin(objects, suspects[counts >= np.maximum(MISPLACED_SHARE * areas, MISPLACED_PIXELS)])


def follows(flow: Array, surface: tuple[Array, Array], other: tuple[Array, Array]) -> Array:
    """[H,W] where a flow leads to the same object and rest position in the other frame's (rest, objects)."""
    arrivals, (rest, objects) = Arrivals(np.nan_to_num(flow)), surface
    gap = np.abs(arrivals.there(other[0]) - rest).max(0)
    pixel = np.max([_slope(plane) for plane in rest], 0)
    same = arrivals.there(other[1].astype(np.float32)) == objects
    return same & arrivals.inside() & (gap <= pixel + REST_TOLERANCE)


def _slope(field: Array) -> Array:
    """How much a field [H,W] changes over a pixel in x plus one in y, each on the side that crosses no outline."""
    padded = np.pad(field, 1, "reflect")
    across, down = np.abs(np.diff(padded[1:-1], axis=1)), np.abs(np.diff(padded[:, 1:-1], axis=0))
    return np.minimum(across[:, 1:], across[:, :-1]) + np.minimum(down[1:], down[:-1])
