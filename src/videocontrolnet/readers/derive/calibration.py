"""Recovering the camera that a renderer did not write down, from a few hundred pixels of its passes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.derive.projection import Viewpoint, homography_flow, intrinsics_for, parallax_flow, unit
from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.fields import Array

USUAL_FOCAL = 50 / 36  # of the longer side: Blender's default lens
KNOWN_FOCAL = 0.05  # the relative error below which a fitted focal length is believed
POINTS = 3000  # that are looked at, of which a few hundred are fitted
MIN_POINTS = 12
PER_DIRECTION = 20  # points, so that a wide floor does not outvote the few walls that fix the focal length
CORRELATED = 3.0  # errors of neighbouring pixels are not independent, so a fit is this much less sure than it seems
SCENERY_BENEFIT = 8  # of the doubt, for a motion that spans the picture
SKY_TOLERANCE = 1e-3  # of the width


class Facing(NamedTuple):
    """A camera that turns a Normal pass into the normals of the depth."""

    view: Viewpoint
    misfit: float  # the median angle that remains, in radians
    focal_error: float  # as a fraction
    given: Array  # [3,N] the pass's normals that were used
    derived: Array  # [3,N] the depth's normals at the same pixels


class Travel(NamedTuple):
    """A camera move that explains most of the far part of a flow."""

    sky: Array  # [3,3] homography of points infinitely far
    parallax: Array  # [3] what an inverse depth of 1 adds to its result
    focal: float
    focal_error: float  # as a fraction
    surrounds: bool  # whether what moves so spans the picture, as scenery does and a lone object does not


def view_from_positions(position: Array, depth: Array) -> Viewpoint | None:
    """The whole perspective camera from world positions [3,H,W]. None if they lie in a plane or do not fit one."""
    x, y = _lattice(depth.shape, 0)
    x, y = (axis[np.isfinite(depth[y, x] + position[:, y, x].sum(0))] for axis in (x, y))
    if len(x) < MIN_POINTS:
        return None
    z, points = depth[y, x].astype(np.float64), position[:, y, x].T.astype(np.float64)
    origin = np.median(points, 0)
    rows = np.column_stack([points - origin, np.full(len(z), np.median(z))]) / z[:, None]
    pixels = np.column_stack([x, y, np.ones(len(x))])
    solution, _, _, spread = np.linalg.lstsq(rows, pixels)
    if spread[-1] < 2e-3 * spread[0] or np.abs(rows @ solution - pixels).mean() > 0.02:
        return None
    _, intrinsics, rotation, *_ = cv2.RQDecomp3x3(solution.T[:, :3])
    signs = np.sign(np.diag(intrinsics))
    intrinsics, rotation = intrinsics * signs, rotation * signs[:, None]
    if abs(intrinsics[2, 2] - 1) > 0.01 or np.linalg.det(rotation) < 0:
        return None
    centre = origin - np.linalg.solve(solution.T[:, :3], solution.T[:, 3] * np.median(z))
    return Viewpoint(intrinsics / intrinsics[2, 2], rotation.T, centre)


def fit_facing(normal: Array, depth: Array, focal: float, orthographic: bool = False) -> Facing | None:
    """Rotation and lens from normals [3,H,W] in any fixed right-handed axes. `focal` holds where they cannot tell."""
    points = _flat_points(normal, depth, focal)
    if len(points.noise) < MIN_POINTS:
        return None
    size = (depth.shape[1], depth.shape[0])
    free = _face(points, size, focal, orthographic, 0.5)
    if orthographic or free.focal_error < KNOWN_FOCAL:
        return free
    held = _face(points, size, focal, False, 1e-3)
    return free if free.misfit < held.misfit / 2 else held._replace(focal_error=free.focal_error)


def _face(points: "_Flat", size: tuple[int, int], focal: float, orthographic: bool, freedom: float) -> Facing:
    """`freedom` is the prior deviation of the focal length's logarithm."""
    x, y, given, (along_x, along_y, near), noise = points
    x, y = x - (size[0] - 1) / 2, y - (size[1] - 1) / 2

    def derived(lens: Array) -> Array:  # [B,3] log focal and shift, to [B,3,N]
        f, cx, cy = focal * np.exp(lens[:, :1]), lens[:, 1:2], lens[:, 2:]
        # With no perspective, depth itself is linear on a plane, and f is the pixels that the usual depth spans.
        z = near / np.median(near) + 0 * f if orthographic else 1 - (x - cx) * along_x - (y - cy) * along_y
        return -unit(np.stack([f * along_x, f * along_y, z])).swapaxes(0, 1)

    lenses = np.linspace(-5, 5, 25)[:, None] * [freedom, 0, 0]
    normals = derived(lenses)
    turns = _nearest_rotations((normals / noise) @ given.T)
    costs = np.log1p(np.square(turns @ given - normals).sum(1) / (noise + 0.02) ** 2).sum(1)
    best = np.argmin(costs + 0.2 * lenses[:, 0] ** 2)

    def residuals(p: Array, slack: float = 0) -> Array:
        return (_rotations(p[:, :3]) @ turns[best] @ given - derived(p[:, 3:])) / (noise + slack)

    priors = np.array([1, 1, 1, freedom, 0.01 * freedom * size[0], 0.01 * freedom * size[0]])
    # Until the fit is near, the most exact points look like outliers; so at first they are given some slack.
    rough = _robust_fit(partial(residuals, slack=0.02), np.r_[0, 0, 0, lenses[best]], priors, floor=0.05)[0]
    p, information, _ = _robust_fit(residuals, rough, priors, floor=0.05)
    # Errors of the lens are much the same in neighbouring frames, so they hardly move the sky between them.
    focal_error, turn_error = _errors(information)[3], _errors(information[:3, :3]).max()
    to_camera, found, f = _rotations(p[None, :3])[0] @ turns[best], derived(p[None, 3:])[0], focal * np.exp(p[3])
    lens = None if orthographic else intrinsics_for(size, f, (p[4], p[5]))
    view = Viewpoint(lens, to_camera.T, None, float(f * turn_error + focal_error * size[0] / 8))
    return Facing(view, float(np.median(np.linalg.norm(to_camera @ given - found, axis=0))), focal_error, given, found)


class _Flat(NamedTuple):
    x: Array
    y: Array
    normals: Array  # [3,N]
    slopes: Array  # [3,N] of inverse depth along x and y, as fractions, and inverse depth itself
    noise: Array  # radians by which each normal may be off


def _flat_points(normal: Array, depth: Array, focal: float) -> _Flat:
    """The flattest points, a few for each direction in which a surface faces."""
    near = _smooth_points(depth, 1)[2]
    bends = np.abs(near[1:].sum(0) / near[0] - 4)
    grain = focal * np.quantile(bends, 0.6) / 4 if len(bends) else 0  # radians of error in a slope across one pixel
    reach = int(np.clip(grain / 0.005, 1 + max(depth.shape) // 640, 1 + max(depth.shape) // 40))
    x, y, near = _smooth_points(depth, reach)
    around = np.nan_to_num(normal[:, _cross(x, y, reach)[1], _cross(x, y, reach)[0]].astype(np.float64))
    noise = 1e-3 + grain / reach + np.linalg.norm(around[:, 1:] - around[:, :1], axis=0).max(0, initial=0)
    length = np.linalg.norm(around[:, 0], axis=0)
    usable = np.flatnonzero((length > 0.9) & (length < 1.1) & (noise < 0.5))
    direction = np.array([1, 16, 256]) @ np.rint(3 * around[:, 0, usable])
    order = np.lexsort((noise[usable] * np.random.default_rng(0).uniform(1, 2, len(usable)), direction))
    rank = np.arange(len(order)) - np.searchsorted(direction[order], direction[order])
    kept = usable[order[rank < PER_DIRECTION]]
    kept = kept[np.argsort(noise[kept], kind="stable")[:300]]
    slopes = np.stack(
        [(near[2] - near[1]) / (2 * reach * near[0]), (near[4] - near[3]) / (2 * reach * near[0]), near[0]]
    )
    return _Flat(x[kept], y[kept], unit(around[:, 0, kept]), slopes[:, kept], noise[kept])


def fit_travel(flow: Array, depth: Array, focal: float) -> Travel | None:
    """The camera's move from a flow [2,H,W], NaN where unknown. Far points count most: near ones are often actors."""
    height, width = depth.shape
    x, y, near = _smooth_points(depth, 1)
    x, y, near = (values[np.isfinite(flow[:, y, x]).all(0)] for values in (x, y, near[0]))
    if len(x) < MIN_POINTS:
        return None
    random = np.random.default_rng(0)
    farness = 1.1 - np.searchsorted(np.sort(near), near) / len(near)
    kept = np.argsort(random.exponential(size=len(near)) / farness**2)[:240]
    usual = np.median(near)
    moved, near = flow[:, y[kept], x[kept]].astype(np.float64), near[kept] / usual
    points = np.stack([x[kept] - (width - 1) / 2, y[kept] - (height - 1) / 2])

    def residuals(p: Array) -> Array:  # [B,10] turn, step, log zoom, log focal, shift
        f, centre = focal * np.exp(p[:, 7, None, None]), p[:, 8:, None]
        rays = np.concatenate([(points - centre) / f, np.ones((len(p), 1, len(near)))], 1)
        seen = _rotations(p[:, :3]) @ rays + p[:, 3:6, None] * near
        return f * np.exp(p[:, 6, None, None]) * seen[:, :2] / np.maximum(seen[:, 2:], 1e-3) + centre - points - moved

    priors = np.array([0.05, 0.05, 0.05, 10, 10, 10, 0.01, 0.5, 0.02 * width, 0.02 * width])
    p, information, weights = _robust_fit(residuals, _consensus(residuals, priors, random), priors, floor=0.01)
    f = focal * np.exp(p[7])
    before, after = (intrinsics_for((width, height), f * zoom, (p[8], p[9])) for zoom in (1, np.exp(p[6])))
    spread = np.ptp(points[0, weights >= min(0.3, weights.max())]) / width
    sky = after @ _rotations(p[None, :3])[0] @ np.linalg.inv(before)
    return Travel(sky, after @ p[3:6] / usual, f, _errors(information)[7], bool(spread > 0.9))


def choose_sky(travel: Travel | None, turned: Array | None, error: float, size: tuple[int, int]) -> Array:
    """The sky's homography.

    The flow's is precise but may be a large actor's; the one that the camera `turned` by is the camera's, but only to
    within `error` pixels.
    """
    offers = [(np.eye(3), 1), *([(travel.sky, 1)] if travel else [])]
    if travel and travel.surrounds:
        offers.insert(0, (travel.sky, SCENERY_BENEFIT))
    x, y = np.array([[0.1, 0.9, 0.1, 0.9], [0.1, 0.1, 0.9, 0.9]]) * np.array(size)[:, None]
    for offer, benefit in offers:
        miss = 0 if turned is None else np.abs(homography_flow(offer, x, y) - homography_flow(turned, x, y)).max()
        if miss < benefit * (error + SKY_TOLERANCE * size[0]):
            return offer
    return np.eye(3) if turned is None else turned


def scenery_turn(travel: Travel, flow: Array, depth: Array, normals: tuple[Array, Array]) -> float:
    """The angle by which what moves as `travel` says turns in the world, by both frames' world normals; else inf.

    If it does not turn, its far points move as the sky does. A floor alone could spin unseen, so it takes walls too.
    """
    arrivals = Arrivals(np.nan_to_num(flow), stride_for(depth.shape, 4 * POINTS))
    miss = np.hypot(*arrivals.thin(parallax_flow(depth, travel.sky, travel.parallax) - flow))
    scenery = (miss < 0.1 + 0.02 * arrivals.speed()) & arrivals.inside() & np.isfinite(arrivals.thin(depth))
    own, found = arrivals.thin(normals[0])[:, scenery], arrivals.there(normals[1])[:, scenery]
    turns = np.nan_to_num(np.linalg.norm(found - own, axis=0), nan=np.inf)
    across = np.abs(np.median(own, 1) @ own) < 0.7 if scenery.any() else scenery
    return float(max(np.median(turns), np.median(turns[across]))) if across.sum() >= MIN_POINTS else np.inf


def _lattice(shape: tuple[int, ...], margin: int) -> tuple[Array, Array]:
    stride = stride_for(shape, POINTS)
    x, y = np.meshgrid(*(np.arange(margin, side - margin, stride) for side in shape[::-1]))
    return x.ravel(), y.ravel()


def _cross(x: Array, y: Array, reach: int) -> tuple[Array, Array]:
    """[5,N] each point, and those to its left, right, top and bottom."""
    return x + reach * np.array([[0], [-1], [1], [0], [0]]), y + reach * np.array([[0], [0], [0], [-1], [1]])


def _smooth_points(depth: Array, reach: int) -> tuple[Array, Array, Array]:
    """x and y that are `reach` from outlines and sky, and [5,N] inverse depth on the cross around them."""
    x, y = _lattice(depth.shape, reach)
    near = 1 / depth[_cross(x, y, reach)[::-1]].astype(np.float64)
    bend = np.abs(near[1] + near[2] - 2 * near[0]) + np.abs(near[3] + near[4] - 2 * near[0])
    smooth = (bend < JUMP / 2 * near[0]) & (near > 0).all(0)
    return x[smooth], y[smooth], near[:, smooth]


def _rotations(turns: Array) -> Array:
    """[B,3,3] from small rotation vectors [B,3], by the Cayley transform."""
    skew = np.zeros((len(turns), 3, 3))
    skew[:, [2, 0, 1], [1, 2, 0]] = turns / 2
    skew -= skew.swapaxes(1, 2).copy()
    return np.eye(3) + 2 * (skew + skew @ skew) / (1 + np.square(turns / 2).sum(1))[:, None, None]


def _nearest_rotations(matrices: Array) -> Array:
    left, _, right = np.linalg.svd(matrices)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right


def _linearised(residuals: Callable[[Array], Array], p: Array, priors: Array) -> tuple[Array, Array]:
    """Residuals [D,N] at p, and their derivatives [P,D,N] by parameters counted in their priors."""
    values = residuals(p + np.vstack([0 * p, np.diag(1e-6 * priors)]))
    return values[0], (values[1:] - values[0]) / 1e-6


def _consensus(residuals: Callable[[Array], Array], priors: Array, random: np.random.Generator) -> Array:
    """Of many linear fits to four points each, the one that leaves the best 40% of all points closest."""
    values, slopes = _linearised(residuals, 0 * priors, priors)
    picks = random.integers(values.shape[1], size=(64, 4))
    rows = slopes[:, :, picks].transpose(2, 0, 1, 3).reshape(len(picks), len(priors), -1)
    sides = values[:, picks].swapaxes(0, 1).reshape(len(picks), -1, 1)
    steps = -np.linalg.solve(rows @ rows.swapaxes(1, 2) + 1e-3 * np.eye(len(priors)), rows @ sides)[..., 0]
    misses = np.square(values + np.tensordot(steps, slopes, 1)).sum(1)
    rank = int(0.4 * misses.shape[1])
    return steps[np.argmin(np.partition(misses, rank, 1)[:, rank])] * priors


def _robust_fit(
    residuals: Callable[[Array], Array], p: Array, priors: Array, floor: float
) -> tuple[Array, Array, Array]:
    """Reweighted Gauss-Newton from [B,P] to [B,D,N], with each parameter held near 0 by its prior deviation.

    Gives the parameters, their inverse covariance, and each point's weight. `floor` is the least noise of a residual.
    """
    for _ in range(15):
        values, slopes = _linearised(residuals, p, priors)
        misses = np.square(values).sum(0)
        rank = int(0.4 * len(misses))
        variance = max(np.partition(misses, rank)[rank], floor**2)
        weights = 1 / (1 + misses / (9 * variance)) ** 2
        rows = (slopes * (weights / variance)).reshape(len(p), -1)
        information = rows @ slopes.reshape(len(p), -1).T + np.eye(len(p))
        covariance = np.linalg.inv(information)
        step = covariance @ (rows @ values.ravel() + p / priors)
        p = p - step * priors / max(1, np.abs(step).max())
        if (np.square(step) < 0.1 * np.diag(covariance)).all():
            break
    return p, information / np.outer(priors, priors), weights


def _errors(information: Array) -> Array:
    """How far each parameter may be off."""
    return CORRELATED * np.sqrt(np.abs(np.diag(np.linalg.inv(information))))
