"""Whether values are depth: not inverse depth or a z-buffer, and not scattered by depth of field."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.derive.calibration import USUAL_FOCAL
from videocontrolnet.readers.derive.projection import outlines
from videocontrolnet.readers.fields import SQUARE, Array, flat_index, in_picture, targets

POINTS = 20_000
LEAST_VOTES = 12
APART = 0.75  # a depth less than this share of another is plainly another surface
PLANAR = 0.05  # the share of a frame's surfaces that shows what is linear on a plane
WIDE_RANGE = 3  # inverse depth spans at least this factor
LEAST_SCATTER = 0.02  # pixels
MOST_TURN = 0.15  # radians between neighbouring normals, for a surface to be called smooth
CROSS = np.array([*((k, 0) for k in range(-2, 3)), *((0, k) for k in range(-2, 3))])  # x and y of a row and a column
FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / 70**0.5  # nothing of a smooth surface, and all of white noise


def occlusion_votes(depth: Array, other: Array, flow: Array) -> Array:
    """[2] where two surfaces arrive at one place, how often the next frame shows the smaller value, and the greater."""
    x, y = targets(np.nan_to_num(flow))
    arrives = in_picture(x, y, depth.shape) & np.isfinite(depth + flow[0])
    places = flat_index(np.rint(x[arrives]).astype(int), np.rint(y[arrives]).astype(int), depth.shape)
    least, most = np.full(depth.size, np.inf, np.float32), np.zeros(depth.size, np.float32)
    np.minimum.at(least, places, depth[arrives])
    np.maximum.at(most, places, depth[arrives])
    contested = (least < APART * most).reshape(depth.shape).view(np.uint8)
    counted = (cv2.erode(contested, SQUARE).view(bool) & np.isfinite(other)).ravel()  # rounding may decide at its edge
    smaller = other.ravel()[counted] < np.sqrt(least[counted] * most[counted])
    return np.array([smaller.sum(), (~smaller).sum()])


def misread_depth(frames: Sequence[Array], votes: Array, stated: bool) -> str:
    """What the values are if not depth: "inverse" or "z-buffer". `votes` are the sum of `occlusion_votes`.

    If the user has `stated` that they are depth, only the votes count against that.
    """
    values = np.concatenate([depth[::3, ::3][np.isfinite(depth[::3, ::3])] for depth in frames])
    if len(values) < LEAST_VOTES:
        return ""
    near_one = values.max() <= 1 and np.median(values) > 0.9
    if not stated and near_one and _plane_shares(1 / np.maximum(1 - frames[0], 1e-9))[0] > PLANAR:
        return "z-buffer"
    harmonic, linear = np.mean([*map(_plane_shares, frames)], 0)
    if harmonic > max(PLANAR, linear):
        return ""
    proved = votes.max() >= max(LEAST_VOTES, 4 * votes.min())
    if proved and votes[1] > votes[0]:
        return "inverse"
    if proved or stated:
        return ""
    # With no proof either way: the ground comes nearer down the picture, and a body recedes towards its outline.
    falls, (recedes, advances) = np.mean([*map(_falls, frames)]), np.sum([*map(_rim_votes, frames)], 0)
    normalised = any(0.98 * white < values.max() <= white for white in (1, 65535))
    wide = (normalised or values.max() > WIDE_RANGE * values.min()) and any(
        outlines(1 / depth)[2:-2, 2:-2].any() for depth in frames
    )
    hollow = advances >= max(LEAST_VOTES, (2 if linear > PLANAR else 4) * recedes) and falls > -0.5
    return "inverse" if wide and (falls > 0.5 or hollow) else ""


def _plane_shares(depth: Array) -> Array:
    """[2] the shares of the surfaces on which the values' inverse is linear, as depth's is on a plane, and they are."""
    shares = np.zeros(2)
    for field in (depth, depth.T):
        stride = stride_for(field.shape, POINTS)
        for reach in {max(1, field.shape[1] // parts) for parts in (16, 48)} if field.shape[1] > 4 else ():
            width = field.shape[1] - 4 * reach
            line = np.stack([field[::stride, k * reach : k * reach + width : stride] for k in range(5)])
            line = line[:, np.isfinite(line).all(0)].astype(np.float64)
            bends = [np.abs(np.diff(values, 2, axis=0)).max(0) / values[2] for values in (1 / line, line)]
            told = np.maximum(*bends) > 1e-5
            counts = [(told & (bends[k] < bends[1 - k] / 4)).sum() for k in (0, 1)]
            shares = np.maximum(shares, np.array(counts) / max(line.shape[1], 10 * LEAST_VOTES))
    return shares


def _falls(depth: Array) -> float:
    """From -1 to 1, how surely the values grow down the picture."""
    thin = depth[:: stride_for(depth.shape, POINTS), :: stride_for(depth.shape, POINTS)]
    y, x = np.nonzero(np.isfinite(thin))
    ranks = np.searchsorted(np.sort(thin[y, x]), thin[y, x])
    return float(np.corrcoef(y, ranks)[0, 1]) if len(y) and np.ptp(y) and np.ptp(ranks) else 0.0


def _rim_votes(depth: Array) -> Array:
    """[2] how often the values grow towards the sky, and how often they shrink."""
    votes = np.zeros(2, int)
    for field in (depth, depth[::-1], depth.T, depth.T[::-1]):
        sky, rim, inner = field[:-3], field[1:-2], field[3:]
        edge = np.isinf(sky) & np.isfinite(rim + inner)
        votes += [(rim[edge] > inner[edge]).sum(), (rim[edge] < inner[edge]).sum()]
    return votes


class Scatter:
    """The grain of a depth pass, at a lattice of points.

    With depth of field, Cycles takes each pixel's depth from one random place on the lens, so every slanted surface is
    grainy. So are gravel and grass, and it takes another pass or another frame to tell them apart.
    """

    def __init__(self, depth: Array) -> None:
        self._stride, self._focal = stride_for(depth.shape, POINTS), USUAL_FOCAL * max(depth.shape)
        near = np.divide(1, self._crosses(depth), dtype=np.float64)
        centre = np.maximum(near[0, 2], 1e-30)
        self._grain = np.einsum("k,akn->an", FOURTH_DIFFERENCE, near) / centre
        slope = _length(near[:, 4] - near[:, 0]) / 4 / centre
        self._size = _length(self._grain) / 2**0.5
        self._counted = (near > 0).all((0, 1)) & (self._size < JUMP) & (slope * self._focal > 0.2)
        self._grainy = self._counted & (self._size > LEAST_SCATTER * slope)
        near, size, own = near[..., self._grainy], self._size[self._grainy], centre[self._grainy]
        # A half transparent surface is dithered with what is behind it, but then some runs of three are quite straight.
        bent = np.abs(np.diff(near, 2, axis=1)).min((0, 1), initial=np.inf) > 0.01 * size * own
        self._grainy[self._grainy] = bent & (size > _steps(centre, own))

    def belies(self, normal: Array) -> bool:
        """Whether the depth is grainy where normals [3,H,W] show a smooth surface."""

        def smooth(among: Array) -> tuple[Array, Array]:
            normals = np.nan_to_num(self._picked(normal, among))
            turn = _length(normals - normals[:, :, 2:3]).max((0, 1), initial=0)
            return (turn < MOST_TURN) & (_length(normals[:, 0, 2]) > 0.995), turn

        found, turn = smooth(self._grainy)
        return _mostly(found & (self._size[self._grainy] * self._focal > turn), lambda: smooth(self._counted)[0])

    def stays(self, other: "Scatter", flow: Array) -> bool:
        """Whether the grain is the same in the next frame though the surfaces move. Real grain goes with them."""
        moving = self._counted & other._counted & (_length(self._lattice(flow).reshape(2, -1)) > 0.7)
        same = (self._grain * other._grain > 0).all(0)  # by chance in a quarter, or in half along fine ridges
        return _mostly(self._grainy & same & moving, lambda: moving, 0.65)

    def _lattice(self, field: Array, x: int = 0, y: int = 0) -> Array:
        """A field [...,H,W] that far from each point."""
        height, width = (max(side - 2, 2) for side in field.shape[-2:])
        return field[..., 2 + y : height + y : self._stride, 2 + x : width + x : self._stride]

    def _crosses(self, field: Array) -> Array:
        """[2,5,N] a field [H,W] along a row and a column through each point."""
        return np.stack([self._lattice(field, x, y) for x, y in CROSS]).reshape(2, 5, -1)

    def _picked(self, field: Array, among: Array) -> Array:
        """[C,2,5,n] the same of a field [C,H,W], at some of the points."""
        y, x = np.nonzero(among.reshape(self._lattice(field).shape[1:]))
        across, down = CROSS.T.reshape(2, 2, 5, 1) + 2
        return field[:, y * self._stride + down, x * self._stride + across]


def _length(vectors: Array) -> Array:
    return np.sqrt(np.square(vectors).sum(0))


def _mostly(votes: Array, voters: Callable[[], Array], share: float = 0.5) -> bool:
    """Whether there are enough voters, and that share of them vote. They are counted only if the votes could do."""
    count, least = np.count_nonzero(votes), 8 * LEAST_VOTES
    return bool(count > share * least and least < np.count_nonzero(voters()) < count / share)


def _steps(values: Array, some: Array) -> Array:
    """As a share of some values, no less than the step to which they were rounded: the gap between distinct ones."""
    ordered = np.sort(values)
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(distinct) < 2:
        return np.ones_like(some)
    place = np.searchsorted(distinct, some)
    low, high = (place - 4).clip(0), (place + 4).clip(max=len(distinct) - 1)
    return (distinct[high] - distinct[low]) / (high - low) / some
