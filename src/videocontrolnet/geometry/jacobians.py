"""Fields [B,4,H,W] of 2x2 matrices: a position's derivatives (x, y) along a row, and then down a column."""

import torch
import torch.nn.functional as F
from torch import Tensor


def jacobian(xy: Tensor, along: Tensor, down: Tensor) -> Tensor:
    """Of positions [B,2,H,W], from the neighbours that the masks [B,1,H,W-1] and [B,1,H-1,W] join.

    A pixel that is joined to neither neighbour is taken to keep its size.
    """
    columns = []
    for axis, (joined, sides) in enumerate(((along, (1, 1)), (down, (0, 0, 1, 1)))):
        length = xy.shape[-1 - axis]
        weight = joined.float().expand(len(xy), -1, -1, -1)
        steps = F.pad(torch.cat([xy.diff(dim=-1 - axis) * weight, weight], 1), sides)
        both = steps.narrow(-1 - axis, 0, length) + steps.narrow(-1 - axis, 1, length)
        both[:, axis] += 1e-4
        columns.append(both[:, :2] / (both[:, 2:] + 1e-4))
    return torch.cat(columns, 1)


def singular_values(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """[B,1,H,W] the least and the most by which a step is stretched. The least is negative in a mirror image."""
    a, c, b, d = matrix.split(1, 1)
    turn, shear = torch.hypot(a + d, c - b) / 2, torch.hypot(a - d, c + b) / 2
    return turn - shear, turn + shear


def inverse(matrix: Tensor) -> Tensor:
    a, c, b, d = matrix.split(1, 1)
    determinant = a * d - b * c
    return torch.cat([d, -c, -b, a], 1) * (determinant / (determinant.square() + 1e-6))


def excess(matrix: Tensor) -> Tensor:
    """The footprint that a pixel must be averaged over, beside its own, to cover its image under the matrix.

    That is the square root of the positive part of J J^T - I, with the longer axis first.
    """
    a, c, b, d = matrix.split(1, 1)
    xx, yy, xy = a * a + b * b, c * c + d * d, a * c + b * d
    mean, radius = (xx + yy) / 2 - 1, torch.hypot((xx - yy) / 2, xy)
    angle = torch.atan2(2 * xy, xx - yy) / 2
    long, short = (mean + radius).clamp_min_(0).sqrt_(), (mean - radius).clamp_min_(0).sqrt_()
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([long * cos, long * sin, -short * sin, short * cos], 1)
