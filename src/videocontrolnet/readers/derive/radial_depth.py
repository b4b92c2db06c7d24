"""Telling the distance from the camera, which some renderers call depth, from depth along its axis.

Inverse depth is linear on a plane. Inverse distance is so only once it is multiplied by each ray's length, and that
gives the focal length too. Each patch of a frame is fitted with the lens under which it is flattest.
"""

from collections.abc import Mapping

import numpy as np

from videocontrolnet.readers.derive.calibration import USUAL_FOCAL
from videocontrolnet.readers.fields import Array, axes

PATCH = np.mgrid[-2:3, -2:3].reshape(2, -1, 1)[::-1]  # [2,25,1] x and y, in steps
STEPS = (20, 40, 80)  # to a side of the picture: large patches see past rounding, and small ones fit between objects
PLACES = 20  # of patches along each side
# The shares of a patch's bend that may remain: as grain, as a smooth bend, and where it faces the camera.
GRAINY, SMOOTH, FACING = 0.2, 0.01, 2e-4
SAME_LENS = 1.06  # the factor by which two focal lengths may differ
LEAST_PATCHES, AGREEING = 12, 0.7  # how many patches of a frame must give one lens, and what share of all that give any
FOCALS = (0.15, 3.2)  # of the longer side; under a longer lens, distance is within 2.5% of depth

_TERMS = np.column_stack([(PATCH[0] ** (n - k) * PATCH[1] ** k) for n in range(5) for k in range(n + 1)])
_FIT = np.linalg.pinv(_TERMS[:, :3])  # [3,25] to a plane's value and slopes
# [25,25] to what a plane leaves unexplained, and to what any smooth surface does
_BEND, _GRAIN = (np.eye(25) - terms @ np.linalg.pinv(terms) for terms in (_TERMS[:, :3], _TERMS))


def ray_lengths(intrinsics: Array, size: tuple[int, int]) -> Array:
    """[H,W] the distance to a plane at depth 1."""
    (fx, _, cx), (_, fy, cy) = intrinsics[:2].tolist()
    x, y = axes(*size[::-1])
    return np.sqrt(1 + ((x - cx) / fx) ** 2 + ((y - cy) / fy) ** 2)


def radial_focals(frames: Mapping[int, tuple[Array, Array]]) -> dict[int, float]:
    """The horizontal focal length of each frame whose planes show that it holds distances. Empty for planar depth.

    A frame is its values [H,W] and intrinsics, of which only the centre and the pixels' shape count.
    """
    found, radial, planar = {}, 0, 0
    for t, (values, lens) in frames.items():
        votes = [_votes(values, lens, steps) for steps in STEPS]
        focals = np.sort(np.concatenate([each for each, _ in votes]))
        agreeing = np.searchsorted(focals, focals * SAME_LENS) - np.arange(len(focals))
        planar += sum(count for _, count in votes)
        if (most := agreeing.max(initial=0)) >= max(LEAST_PATCHES, AGREEING * len(focals)):
            found[t], radial = float(np.median(focals[agreeing.argmax() :][:most])), radial + most
    return found if radial > 2 * planar else {}


def _votes(values: Array, lens: Array, steps: int) -> tuple[Array, int]:
    """The focal length of each patch that is a plane's distance, and how many patches are a plane's depth."""
    x, y, step = _patches(values.shape, steps)
    near = 1 / values[y, x].astype(np.float64)
    kept = (near > 0).all(0) & (np.ptp(near, axis=0) > 0)  # one value all over may be a clipping distance
    near, side, shape = near[:, kept] / near[:, kept].mean(0), max(values.shape), lens[0, 0] / lens[1, 1]
    radii = ((x[:, kept] - lens[0, 2]) ** 2 + (shape * (y[:, kept] - lens[1, 2])) ** 2) / side**2  # squared
    power = _flattest(near, radii)
    planar, focals = near * np.sqrt(1 + power * radii), np.maximum(power, 1e-9) ** -0.5
    before, after, usual = (np.linalg.norm(_BEND @ each, axis=0) for each in (near, planar, near * radii / 2))
    # A ball or a hill may bend almost as a plane's distance does, above all where it faces the camera.
    level, along_x, along_y = _FIT @ planar
    slanted = np.minimum(focals, USUAL_FOCAL) * side * np.hypot(along_x / step[0], along_y / step[1] / shape) > level
    grainy = np.linalg.norm(_GRAIN @ planar, axis=0) > after / 4
    radial = after < np.where(slanted, np.where(grainy, GRAINY, SMOOTH), FACING) * before
    radial &= (focals > FOCALS[0]) & (focals < FOCALS[1])
    return side * focals[radial], int((~radial & (before < GRAINY / 4 * usual)).sum())


def _flattest(near: Array, radii: Array) -> Array:
    """[N] by Gauss-Newton, the k for which near * sqrt(1 + k * radii), of [25,N], is most nearly linear."""
    power = np.zeros(near.shape[1])
    for _ in range(8):
        lengths = np.sqrt(1 + power * radii)
        bend, slope = _BEND @ (near * lengths), _BEND @ (near * radii / (2 * lengths))
        power = (power - (bend * slope).sum(0) / np.square(slope).sum(0)).clip(0, 2 / FOCALS[0] ** 2)
    return power


def _patches(shape: tuple[int, ...], steps: int) -> tuple[Array, Array, list[int]]:
    """The x and y [25,N] of patches all over a picture, and the pixels between their points along each axis."""
    step = [max(1, round(side / steps)) for side in shape[::-1]]
    places = [
        np.unique(np.linspace(2 * each, side - 1 - 2 * each, PLACES * (side > 4 * each)).astype(int))
        for side, each in zip(shape[::-1], step, strict=True)
    ]
    x, y = (
        axis.ravel() + each * offsets for axis, each, offsets in zip(np.meshgrid(*places), step, PATCH, strict=True)
    )
    return x, y, step
