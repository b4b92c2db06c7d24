"""Where one surface ends and another begins."""

import torch
import torch.nn.functional as F
from torch import Tensor

JUMP = 0.05  # of inverse depth


def dilate(field: Tensor, radius: int) -> Tensor:
    """The greatest value of a mask or field [...,H,W] within a square of this radius."""
    for axis in (-1, -2):
        reach = 0
        while reach < min(radius, field.shape[axis] - 1):
            step = min(reach + 1, radius - reach, field.shape[axis] - 1)
            count = field.shape[axis] - step
            grown = field.clone()
            for own, other in ((0, step), (step, 0)):
                part = grown.narrow(axis, own, count)
                torch.maximum(part, field.narrow(axis, other, count), out=part)
            field, reach = grown, reach + step
    return field


def silhouettes(depth: Tensor) -> Tensor:
    """[H,W] the pixels on both sides of a jump in depth. Inverse depth is linear on a plane, however steep."""
    near = 1 / depth
    wide = F.pad(near[None], (1, 1, 1, 1), mode="replicate")[0]
    bend = wide[1:-1, 2:] + wide[1:-1, :-2] + wide[2:, 1:-1] + wide[:-2, 1:-1] - 4 * near
    return bend.abs() > JUMP * dilate(near, 1)
