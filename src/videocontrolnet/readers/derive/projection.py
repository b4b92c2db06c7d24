"""What follows from depth and a camera: normals, and the motion of things that stand still.

Fields are NumPy arrays, channels first. Inverse depth is linear in the picture on any plane, so it is used throughout.
"""

from typing import NamedTuple

import cv2
import numpy as np

from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.fields import SQUARE, Array, axes

MAX_SMOOTHING = 3.0  # pixels


class Viewpoint(NamedTuple):
    """A camera, as far as it is known."""

    intrinsics: Array | None  # [3,3], None if not perspective
    rotation: Array | None = None  # [3,3] camera axes to the world's
    centre: Array | None = None  # [3] in the world
    error: float = 0.0  # pixels by which a far point may be misplaced

    @classmethod
    def posed(cls, intrinsics: Array | None, to_world: Array) -> "Viewpoint":
        return cls(intrinsics, to_world[:3, :3], to_world[:3, 3])


def intrinsics_for(size: tuple[int, int], focal: float, shift: tuple[float, float] = (0, 0)) -> Array:
    """Square pixels, with the axis through the picture's middle plus `shift`."""
    return np.array([[focal, 0, (size[0] - 1) / 2 + shift[0]], [0, focal, (size[1] - 1) / 2 + shift[1]], [0, 0, 1]])


def outlines(near: Array) -> Array:
    """[H,W] the pixels of an inverse depth that touch another surface, if only at a corner."""
    bend = cv2.Laplacian(near, cv2.CV_32F, ksize=3, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    bend_across = cv2.Laplacian(near, cv2.CV_32F, borderType=cv2.BORDER_REPLICATE)
    return np.maximum(np.abs(bend), np.abs(bend_across)) > JUMP * cv2.dilate(near, SQUARE)


def unit(vectors: Array) -> Array:
    """[3,...] at length 1, or 0 where there is no length."""
    return vectors / np.maximum(np.sqrt(np.einsum("c...,c...->...", vectors, vectors)), 1e-30)


def transform(matrix: Array, vectors: Array) -> Array:
    """A [3,3] matrix times vectors [3,...]."""
    return (matrix.astype(vectors.dtype) @ vectors.reshape(3, -1)).reshape(vectors.shape)


def normals_from_depth(depth: Array, intrinsics: Array) -> Array:
    """[3,H,W] unit normals in camera axes, 0 on sky.

    The paper's listing swaps x with y and leaves out the perspective term, the last two parts of z here.
    """
    near = 1 / depth
    near /= max(near.max(), 1e-30)
    (fx, _, cx), (_, fy, cy) = intrinsics[:2].tolist()
    along_x, along_y = _slope(near), _slope(near.T).T
    sigma = min(6 * fx * _roughness(near), MAX_SMOOTHING)
    if sigma > 0.5:
        along_x, along_y = _smooth_slopes(near, (along_x, along_y), sigma)
    x, y = axes(*depth.shape)
    normal = np.stack([-fx * along_x, -fy * along_y, (x - cx) * along_x + (y - cy) * along_y - near])
    return unit(normal * (near > 0))


def _slope(near: Array) -> Array:
    """Along x, from the side on which the surface goes on straighter, so that no slope spans an edge or a crease."""
    if near.shape[1] < 3:
        return np.zeros_like(near)
    steps = np.diff(near)
    bends = np.pad(np.abs(np.diff(steps)), ((0, 0), (2, 2)), constant_values=np.inf)
    steps = np.pad(steps, ((0, 0), (1, 1)), mode="edge")
    left, right = steps[:, :-1], steps[:, 1:]
    slope = np.where(bends[:, :-2] + JUMP * np.abs(left) < bends[:, 2:] + JUMP * np.abs(right), left, right)
    slope = np.where(bends[:, 1:-1] < 2 * np.minimum(bends[:, :-2], bends[:, 2:]), (left + right) / 2, slope)
    thread = (left * right < 0) & (np.minimum(np.abs(left), np.abs(right)) > JUMP * near)  # one pixel wide
    return np.where(thread, 0, slope)


def _roughness(near: Array) -> float:
    """How much inverse depth bends from pixel to pixel, as a fraction. Centimetres and half floats make stairs."""
    lines = near[:: stride_for(near.shape, 1000)]
    bends = np.abs(np.diff(lines, 2))[lines[:, 1:-1] > 0] / lines[:, 1:-1][lines[:, 1:-1] > 0]
    return float(np.quantile(bends, 0.75)) if len(bends) else 0.0


def _smooth_slopes(near: Array, slopes: tuple[Array, Array], sigma: float) -> list[Array]:
    """Central differences, averaged away from outlines."""
    weight = (~outlines(near) & (near > 0)).astype(np.float32)
    weight[[0, -1]] = weight[:, [0, -1]] = 0
    total = cv2.GaussianBlur(weight, (0, 0), sigma)
    central = (cv2.Sobel(near, cv2.CV_32F, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))
    return [
        np.where(total > 0.1, cv2.GaussianBlur(weight * slope, (0, 0), sigma) / np.maximum(total, 0.1), own)
        for slope, own in zip(central, slopes, strict=True)
    ]


def sky_homography(view: Viewpoint, other: Viewpoint) -> Array | None:
    """[3,3] from one view's pixels to the other's for points infinitely far, if both are known well enough."""
    if view.intrinsics is None or other.intrinsics is None or view.rotation is None or other.rotation is None:
        return None
    return other.intrinsics @ other.rotation.T @ view.rotation @ np.linalg.inv(view.intrinsics)


def homography_flow(homography: Array, x: Array, y: Array, parallax: Array | None = None) -> Array:
    """[2,...] how far a homography moves the pixels at x and y. `parallax` [3,...] is added before dividing."""
    u, v, w = (a * x + (b * y + c) for a, b, c in (homography - np.eye(3)).astype(np.float32))
    if parallax is not None:
        u, v, w = u + parallax[0], v + parallax[1], w + parallax[2]
    return np.stack([u - x * w, v - y * w]) / np.maximum(1 + w, 1e-3)  # what goes behind the camera goes far out


def parallax_flow(depth: Array, sky: Array, parallax: Array) -> Array:
    """[2,H,W] the flow under the sky's homography, plus `parallax` [3] for each unit of inverse depth."""
    return homography_flow(sky, *axes(*depth.shape), parallax.astype(np.float32)[:, None, None] / depth)


def rigid_flow(depth: Array, view: Viewpoint, other: Viewpoint) -> Array | None:
    """[2,H,W] the flow of a scene in which only the camera moves, if both poses are known."""
    far = sky_homography(view, other)
    if far is None or view.centre is None or other.centre is None:
        return None
    assert other.intrinsics is not None and other.rotation is not None
    return parallax_flow(depth, far, other.intrinsics @ other.rotation.T @ (view.centre - other.centre))
