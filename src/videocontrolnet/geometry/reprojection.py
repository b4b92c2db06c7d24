"""Where a rigid body's point is in another frame, however long it was hidden.

A pixel is the point (x, y, 1, near), with `near` its inverse depth. Between two frames of perspective cameras all of a
body's points move by one 4x4 matrix whose last row is (0, 0, 0, 1), up to scale. So no focal length is needed.
"""

import numpy as np
import torch
from torch import Tensor

from videocontrolnet.geometry.warping import constant
from videocontrolnet.shot import Camera

FAR_OUT = 1e5  # pixels


def reproject(rows: Tensor, xy: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """Positions [B,2,H,W] and inverse depths [B,1,H,W] after a move, whose first three rows are [B,3,4,H|1,W|1].

    Points that end behind the camera go far out of the picture.
    """
    moved = torch.addcmul(rows[:, :, 2], rows[:, :, 3], near).addcmul_(rows[:, :, 0], xy[:, :1])
    moved.addcmul_(rows[:, :, 1], xy[:, 1:])
    scale = moved[:, 2:].clamp_min_(1e-6).reciprocal_()
    position, near = (moved[:, :2] * scale).clamp_(-FAR_OUT, FAR_OUT), near * scale
    return position.lerp_(constant((FAR_OUT,), near.device), scale.gt_(0.999e6)), near


def camera_matrix(camera: Camera | None) -> Tensor | None:
    """[4,4] float64, from the world to the camera's points, if its whole pose is known."""
    if camera is None or camera.to_world is None:
        return None
    lens = np.eye(4)
    lens[:3, :3] = camera.intrinsics.numpy()
    return torch.from_numpy(lens @ np.linalg.inv(camera.to_world.numpy().astype(np.float64)))


def rescaling(factor: float) -> Tensor:
    """[4,4] float64, to the points of a picture with this many times the pixels along each side."""
    return torch.from_numpy(np.diag([factor, factor, 1.0, 1.0]))
