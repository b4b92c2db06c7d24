"""Which of two readings of a flow carries a frame's detail to a later frame better."""

from typing import NamedTuple

import cv2
import numpy as np

from videocontrolnet.readers.fields import AROUND, Array, in_picture, look_up

NOISE = 0.001  # a misfit below this is nothing
PROMISING, CLEARLY = 0.9, 0.6  # the shares of another reading's misfit that are worth a trial, and that win it
LOST, ALL_LOST = 0.33, 0.7  # shares of the detail; a reading that misses by less than the first is as right as any
APART = {"colour": 1.0, "depth": 1.5}  # pixels between two readings, for a point to count; depth is never antialiased
SLIGHT = 0.02  # pixels a frame
STRAIGHT = 0.05  # the share of the squared change across an edge that it may have along itself
EVERYWHERE = 0.7  # of what moves, on which a fitted reading must differ: one that suits a part is no convention
BENT, HALO = 0.02, 6  # the share of its size by which flow bends on the rim of what spins; the pixels that a rim sways
NEIGHBOURS = np.vstack([[0, 0], AROUND * np.where(np.abs(AROUND).sum(1) > 1, 2, 7)[:, None]]).T.astype(np.float32)
PATCH = np.array([[0, -2, 2, 0, 0], [0, 0, 0, -2, 2]], np.float32)
POINTS, LEAST_POINTS = 1500, 50  # of a frame's detail, for each kind of evidence


class Points(NamedTuple):
    """Where one frame has detail."""

    kind: str
    t: int
    places: Array  # [2,N]
    detail: Array  # [H,W]

    def pick(self, field: Array) -> Array:
        x, y = self.places.astype(int)
        return field[..., y, x]

    def patches(self) -> Array:
        """[5,N] the detail at and around the points."""
        return look_up(self.detail, *(self.places[:, None] + PATCH[..., None]))


def spinning_rims(flow: Array) -> Array:
    """[H,W] where a surface turns out of view, so that its outline and shading do not go with it.

    There the flow bends as well as jumps.
    """
    size = np.abs(flow).max(0)
    bent, jumps = np.zeros((2, *size.shape), bool)
    for axis, along in ((1, np.ones((3, 1), np.uint8)), (2, np.ones((1, 3), np.uint8))):
        bends = np.abs(np.roll(flow, 1, axis) + np.roll(flow, -1, axis) - 2 * flow).max(0)
        bent |= cv2.erode(bends, along) > BENT * size + SLIGHT / 2
        jumps |= bends > 10 * BENT * size + SLIGHT
    rim = bent & jumps
    rim[[0, -1]] = rim[:, [0, -1]] = False
    count = cv2.boxFilter(rim.astype(np.float32), -1, (2 * HALO + 1,) * 2, normalize=False)
    return count > HALO / 2  # corners bend too, but only for a pixel or two


def verdict(points: Points, other: Array, own: Array, offered: Array, fitted: bool) -> int:
    """-1 for the given ways [2,K,N] to another frame, 1 for those offered, or 0; judged where the two part."""
    stays, arrives = (in_picture(x, y, other.shape) for x, y in (points.places + way[:, 0] for way in (own, offered)))
    # An aliased edge along an axis is up to a pixel off as a whole, so there only the way across it counts.
    changes = np.square(points.patches()[1:] - points.pick(points.detail)).reshape(2, 2, -1).sum(1)
    across = changes > STRAIGHT * changes.max(0)
    gap, *lengths = (np.hypot(*(way[:, 0] * across)) for way in (own - offered, own, offered))
    counted, moving = (gap > APART[points.kind]) & arrives, (np.max(lengths, 0) > 2 * APART[points.kind]) & arrives
    local = fitted and counted.sum() < EVERYWHERE * moving.sum()
    uniform = stays.any() and own[:, 0, stays].std(1).max() < 0.1 * np.abs(own[:, 0, stays]).mean(1).max()
    if (counted & stays).sum() >= max(LEAST_POINTS, counted.sum() / 4):
        counted &= stays  # on a pattern, a rival that stays in the picture may fit as well
    if counted.sum() < LEAST_POINTS:
        return 0
    points, own, offered = points._replace(places=points.places[:, counted]), own[..., counted], offered[..., counted]

    def misfit(ways: Array, target: Array = other) -> float:
        return float(patch_misses(points, target, ways).mean()) + NOISE

    old, new, still = misfit(own), misfit(offered), misfit(0 * own[:, :1])
    share = old / misfit(0 * own[:, :1], 0 * other)
    if share > ALL_LOST:  # no neighbour's way helps but by chance
        old, new = misfit(own[:, :1]), misfit(offered[:, :1])
    # Shading stays still on a plain surface that turns or slides, so a rival must beat no motion too, unless the
    # given flow is a bare offset or far out of the picture.
    absurd = np.median(np.hypot(*own[:, 0])) > 2 * max(other.shape)
    bar = old if absurd or (uniform and stays[counted].all()) else min(old, still * 1.25)
    return 1 if share > LOST and not local and new < CLEARLY * bar else -1 if old < PROMISING * new else 0


def patch_misses(points: Points, other: Array, ways: Array) -> Array:
    """[N] the change of the detail around each point, along the best of its ways [2,K,N].

    Beside an outline, detail moves with what is across it, and so with one of the neighbours.
    """
    taps = points.places[:, None] + PATCH[..., None]
    own, misses = points.patches(), []
    for way in np.nan_to_num(ways).swapaxes(0, 1):
        x, y = taps + way[:, None]
        misses.append(np.abs(look_up(other, x, y) * in_picture(x[0], y[0], other.shape) - own).mean(0))
    return np.min(misses, 0)
