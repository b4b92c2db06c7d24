"""Where a rigid body's point is in another frame, however long it was hidden.

A pixel is the point (x, y, 1, near), with `near` its inverse depth. Between two frames of perspective cameras all of a
body's points move by one 4x4 matrix whose last row is (0, 0, 0, 1), up to scale. So no focal length is needed.
"""

import torch
from torch import Tensor

from videocontrolnet.shot import Camera

FAR_OUT = 1e5  # pixels


def reproject(rows: Tensor, xy: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """Positions [B,2,H,W] and inverse depths [B,1,H,W] after a move, whose first three rows are [B,3,4,H|1,W|1].

    Points that end behind the camera go far out of the picture.
    """
    moved = torch.addcmul(rows[:, :, 2], rows[:, :, 3], near).addcmul_(rows[:, :, 0], xy[:, :1])
    moved.addcmul_(rows[:, :, 1], xy[:, 1:])
    ahead = moved[:, 2:] > 1e-6
    scale = moved[:, 2:].clamp_min(1e-6).reciprocal_()
    return (moved[:, :2] * scale).clamp_(-FAR_OUT, FAR_OUT).where(ahead, FAR_OUT), near * scale


def camera_matrix(camera: Camera | None) -> Tensor | None:
    """[4,4] float64, from the world to the camera's points, if its whole pose is known."""
    if camera is None or camera.to_world is None:
        return None
    return torch.block_diag(camera.intrinsics.double(), torch.ones(1, 1).double()) @ camera.to_world.double().inverse()


def rescaling(factor: float) -> Tensor:
    """[4,4] float64, to the points of a picture with this many times the pixels along each side."""
    return torch.diag(torch.tensor([factor, factor, 1, 1], dtype=torch.float64))
