"""Where one surface ends and another begins."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.warping import resize

JUMP = 0.05  # of inverse depth, between one surface and another
RINGS = 6
CREASE = 1.5  # the change of slope at a contact line, in inverse depths over the picture's width
CREASE_WIDTH = 256  # pixels; in a wider picture, the rounding of depth would pass for creases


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


def erode(field: Tensor, radius: int) -> Tensor:
    """The least value of a mask or field [...,H,W] within a square of this radius."""
    return ~dilate(~field, radius) if field.dtype == torch.bool else -dilate(-field, radius)


def laplacian(field: Tensor) -> Tensor:
    """Of a field [...,H,W]: large on both sides of a jump, and zero on any even slope. Edges repeat."""
    wide = F.pad(field.reshape(-1, *field.shape[-2:]), (1, 1, 1, 1), mode="replicate")
    wide = wide.view(*field.shape[:-2], *wide.shape[-2:])
    total = wide[..., 1:-1, 2:] + wide[..., 1:-1, :-2]
    return total.add_(wide[..., 2:, 1:-1]).add_(wide[..., :-2, 1:-1]).sub_(field, alpha=4)


def silhouettes(depth: Tensor) -> Tensor:
    """[...,H,W] the pixels on both sides of a jump in depth. Inverse depth is linear on a plane, however steep."""
    near = 1 / depth
    return laplacian(near).abs_() > JUMP * dilate(near, 1)


def creases(near: Tensor) -> Tensor:
    """[B,1,H,W] where two surfaces meet in a hollow, as an object meets the ground, from inverse depth."""
    stride = max(1, round(near.shape[-1] / CREASE_WIDTH))
    thin = near[..., ::stride, ::stride]
    found = (laplacian(thin) * thin.shape[-1] > CREASE * thin) & (thin > 0)
    found[..., [0, -1], :] = found[..., [0, -1]] = False
    return resize(found.byte(), (near.shape[-1], near.shape[-2]), "nearest") > 0


def differences(mask: Tensor) -> Tensor:
    """[...,H,W] the pixels whose label is unlike a neighbour's."""
    return (dilate(mask, 1) != mask) | (erode(mask, 1) != mask)


def slopes(field: Tensor) -> Tensor:
    """[B,2C,H,W] of a field [B,C,H,W], along rows and then columns, from the gentler side so as not to span a jump."""
    found = []
    for axis, sides in ((-1, (1, 1)), (-2, (0, 0, 1, 1))):
        steps = F.pad(field.diff(dim=axis), sides, value=1e9 * (field.shape[axis] > 1))
        before, after = steps.narrow(axis, 0, field.shape[axis]), steps.narrow(axis, 1, field.shape[axis])
        found.append(before.where(before.abs().sum(1, keepdim=True) < after.abs().sum(1, keepdim=True), after))
    return torch.cat(found, 1)


def distance_to(edges: Tensor, reach: float) -> Tensor:
    """[B,1,H,W] pixels to the nearest of a mask's, up to about `reach`: exact for the first few, and coarse beyond."""
    distance = _rings(edges, min(RINGS, math.ceil(reach)))
    if reach <= RINGS:
        return distance
    stride = math.ceil(reach / RINGS)
    coarse = _rings(F.max_pool2d(edges.float(), stride, ceil_mode=True) > 0, RINGS) * stride
    coarse = F.interpolate(coarse, scale_factor=stride, mode="bilinear")[..., : edges.shape[-2], : edges.shape[-1]]
    return distance.where(distance < RINGS, coarse.clamp_min(RINGS))


def _rings(reached: Tensor, count: int) -> Tensor:
    distance = (~reached).byte()
    for _ in range(count - 1):
        reached = dilate(reached, 1)
        distance += ~reached
    return distance.float()
