"""The camera's own motion, which says where a still surface is in any other frame, however long it was hidden.

A pixel is the point (x, y, 1, near), with `near` its inverse depth. Between two frames of perspective cameras all still
points move by one 4x4 matrix whose last row is (0, 0, 0, 1), up to scale. So no focal length is needed.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.geometry.warping import flat_indices, pixel_grid, sample
from videocontrolnet.shot import Camera, Motion

Array = NDArray[np.float64]

POINTS = 600
TRIALS = 48
INLIER = 3e-4  # of the picture's width
LOYALTY = 4  # the extra votes of a point that was still a frame ago


def reproject(matrix: Tensor, xy: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """Positions [2,...] and inverse depths [...] after the camera's move. Points behind it get near = -1."""
    points = torch.stack([*xy, torch.ones_like(near), near])
    moved = (matrix[:3].float().to(near.device) @ points.flatten(1)).view(3, *near.shape)
    z = moved[2]
    ahead = z > 1e-6
    z = z.where(ahead, 1.0)
    return moved[:2] / z, (near / z).where(ahead, -1.0)


def camera_matrix(camera: Camera | None) -> Tensor | None:
    """[4,4] float64, from the world to the camera's points, if its whole pose is known."""
    if camera is None or camera.to_world is None:
        return None
    return torch.block_diag(camera.intrinsics.double(), torch.ones(1, 1).double()) @ camera.to_world.double().inverse()


def rescaling(factor: float) -> Tensor:
    """[4,4] float64, to the points of a picture with this many times the pixels along each side."""
    return torch.diag(torch.tensor([factor, factor, 1, 1], dtype=torch.float64))


def fit_step(near: Tensor, next_near: Tensor, motion: Motion, before: tuple[Tensor, Motion] | None) -> Tensor:
    """[4,4] float64, the move to the next frame that most of the picture makes, by RANSAC.

    `before` is the move that led to this frame, and this frame's backward motion. Points that were still then get more
    votes, as do far ones, so that an actor who fills the picture is not taken for the world.
    """
    height, width = near.shape
    usable = flat_indices(motion.visible)
    if len(usable) < 16:
        return torch.eye(4).double()
    chosen = usable[torch.linspace(0, len(usable) - 1, POINTS).long()]
    xy = pixel_grid(height, width).flatten(1)[:, chosen]
    target = xy + motion.flow.flatten(1)[:, chosen]
    unit = float(near.mean()) or 1.0
    scale = np.diag([1 / width, 1 / width, 1, 1 / unit])
    points = np.vstack([xy.numpy(), np.ones(POINTS), near.flatten()[chosen].numpy()]).T @ scale
    targets = np.vstack([target.numpy(), np.ones(POINTS), sample(next_near[None], target)[0].numpy()]).T @ scale

    guess, votes = np.eye(4), 1 / (1 + points[:, 3])
    if before is not None:
        guess = scale @ before[0].numpy() @ np.linalg.inv(scale)
        earlier = (xy + before[1].flow.flatten(1)[:, chosen]).numpy().T / width
        votes *= 1 + LOYALTY * (_miss(np.linalg.inv(guess)[:3], points, earlier) < INLIER)
    rows = _consensus(points, targets, votes, guess[:3])
    moved = points @ rows.T
    solid = (_miss(rows, points, targets) < INLIER) & (points[:, 3] > 0) & (targets[:, 3] > 0)
    if solid.any():  # positions leave the scale free, and depth fixes it
        rows = rows * np.median(points[solid, 3] / targets[solid, 3] / moved[solid, 2])
    matrix = np.linalg.inv(scale) @ np.vstack([rows, [0, 0, 0, 1]]) @ scale
    return torch.from_numpy(matrix if 0.1 < np.linalg.det(matrix) < 10 else np.eye(4))


def _consensus(points: Array, targets: Array, votes: Array, guess: Array) -> Array:
    picks = np.random.default_rng(0).choice(len(points), (TRIALS, 7), p=votes / votes.sum())
    trials = np.concatenate([guess[None], _solve(points[picks], targets[picks], guess)])
    rows = trials[np.argmax(np.maximum(0, 1 - _miss(trials, points, targets) / INLIER) @ votes)]
    for bound in (2 * INLIER, INLIER, INLIER / 3):
        inliers = _miss(rows, points, targets) < bound
        if inliers.sum() >= 16:
            rows = _solve(points[inliers], targets[inliers], guess)
    return rows


def _solve(points: Array, targets: Array, guess: Array) -> Array:
    """[...,3,4] the least-squares rows for points [...,N,4]. What a flat scene leaves open stays as in the guess."""
    zero = np.zeros_like(points)
    for_x = np.concatenate([points, zero, -targets[..., :1] * points], -1)
    for_y = np.concatenate([zero, points, -targets[..., 1:2] * points], -1)
    system = np.concatenate([for_x, for_y], -2)
    normal = system.swapaxes(-1, -2) @ system
    prior = np.full(12, 1e-9 * points.shape[-2])
    prior[10] = 1e3  # holds the scale
    pull = np.broadcast_to(prior * guess.ravel(), normal.shape[:-1])
    return np.linalg.solve(normal + np.diag(prior), pull[..., None]).reshape(*points.shape[:-2], 3, 4)


def _miss(rows: Array, points: Array, targets: Array) -> Array:
    moved = rows @ points.T
    return np.abs(moved[..., :2, :] / np.maximum(moved[..., 2:, :], 1e-9) - targets.T[:2]).max(-2)
