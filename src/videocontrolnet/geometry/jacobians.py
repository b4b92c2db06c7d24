"""Fields [B,4,H,W] of 2x2 matrices: a position's derivatives (x, y) along a row, and then down a column."""

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.warping import constant

Stencil = tuple[tuple[Tensor, Tensor, Tensor], ...]
"""Along rows and then columns: the weights of the step to a pixel and of that from it, and what is added to them."""


def stencil(along: Tensor, down: Tensor) -> Stencil:
    """For differences between the neighbours that the masks [B,1,H,W-1] and [B,1,H-1,W] join.

    A pixel that is joined to neither neighbour is taken to keep its size.
    """
    found = []
    for axis, joined, sides, unit in ((-1, along, (1, 1), (1e-4, 0)), (-2, down, (0, 0, 1, 1), (0, 1e-4))):
        before, after = _sides(F.pad(joined.float(), sides), axis)
        share = (before + after).add_(1e-4).reciprocal_()
        found.append((before * share, after * share, share * constant(unit, share.device)))
    return tuple(found)


def jacobian(xy: Tensor, weights: Stencil) -> Tensor:
    """Of positions [B,2,H,W]."""
    wide, columns = F.pad(xy, (1, 1, 1, 1)), []
    for axis, lines, (to, onward, rest) in zip((-1, -2), (wide[..., 1:-1, :], wide[..., 1:-1]), weights, strict=True):
        before, after = _sides(lines.diff(dim=axis), axis)
        columns.append(torch.addcmul(rest, before, to).addcmul_(after, onward))
    return torch.cat(columns, 1)


def _sides(steps: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return steps.narrow(axis, 0, steps.shape[axis] - 1), steps.narrow(axis, 1, steps.shape[axis] - 1)


def singular_values(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """[B,1,H,W] the least and the most by which a step is stretched. The least is negative in a mirror image."""
    (a, c, b, d), signs = matrix.split(1, 1), constant((1, -1), matrix.device)
    x, y = torch.addcmul(a, d, signs), torch.addcmul(c, b, signs, value=-1)
    turn, shear = x.square_().addcmul_(y, y).mul_(0.25).sqrt_().split(1, 1)
    least, most = torch.addcmul(turn, shear, signs, value=-1).split(1, 1)
    return least, most


def inverse(matrix: Tensor) -> Tensor:
    a, c, b, d = matrix.split(1, 1)
    determinant = a * d - b * c
    return torch.cat([d, -c, -b, a], 1) * (determinant / (determinant.square() + 1e-6))


def excess(matrix: Tensor) -> Tensor:
    """The footprint that a pixel must be averaged over, beside its own, to cover its image under the matrix.

    That is the square root of the positive part of J J^T - I, with the longer axis first.
    """
    (along, down), (a, c, b, d), signs = matrix.split(2, 1), matrix.split(1, 1), constant((1, -1), matrix.device)
    (xx, yy), xy = along.square().addcmul_(down, down).split(1, 1), (a * c).addcmul_(b, d).mul_(2)
    mean, gap = torch.addcmul(xx, yy, signs).split(1, 1)
    lengths = torch.addcmul(mean - 2, torch.hypot(gap, xy), signs).clamp_min_(0).mul_(0.5).sqrt_()
    angle = torch.atan2(xy, gap).mul_(0.5)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([cos, sin, -sin, cos], 1).unflatten(1, (2, 2)).mul_(lengths[:, :, None]).flatten(1, 2)
