"""Where one surface ends and another begins."""

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.warping import constant, pixel_grid, sample

JUMP = 0.05  # of inverse depth, between one surface and another
RINGS = 6
TAPS = (-1.6, -0.7, 0.0, 0.7, 1.6)  # pixels along a silhouette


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


def bend(field: Tensor) -> Tensor:
    """[C,H,W] the size of a field's Laplacian: large on both sides of a jump, and zero on any even slope."""
    wide = F.pad(field, (1, 1, 1, 1), mode="replicate")
    total = wide[:, 1:-1, 2:] + wide[:, 1:-1, :-2]
    return total.add_(wide[:, 2:, 1:-1]).add_(wide[:, :-2, 1:-1]).sub_(field, alpha=4).abs_()


def silhouettes(depth: Tensor) -> Tensor:
    """[H,W] the pixels on both sides of a jump in depth. Inverse depth is linear on a plane, however steep."""
    near = 1 / depth
    return bend(near[None])[0] > JUMP * dilate(near, 1)


def clearance(rim: Tensor, reach: float) -> Tensor:
    """[H,W] pixels to the nearest pixel of `rim`, up to `reach`: exact for the first few, and coarse beyond."""
    distance = _rings(rim, min(RINGS, round(reach)))
    if round(reach) <= RINGS:
        return distance
    stride = round(reach / RINGS)
    coarse = _rings(F.max_pool2d(rim[None].float(), stride, ceil_mode=True)[0] > 0, RINGS) * stride
    coarse = F.interpolate(coarse[None, None], scale_factor=stride, mode="bilinear")[0, 0]
    return distance.where(distance < RINGS, coarse[: rim.shape[0], : rim.shape[1]].clamp_min(RINGS))


def _rings(reached: Tensor, count: int) -> Tensor:
    distance = (~reached).byte()
    for _ in range(count - 1):
        reached = dilate(reached, 1)
        distance += ~reached
    return distance.float()


def antialias(image: Tensor, near: Tensor, rim: Tensor) -> Tensor:
    """The image [C,H,W] averaged along its silhouettes, which gives the steps of a hard mask their soft coverage."""
    y, x = rim.nonzero().T
    offsets = pixel_grid(5, 5, rim.device).flatten(1) - 2
    xy = torch.stack([x, y]).float()
    around = sample(near[None], xy[:, None] + offsets[..., None], "nearest")[0]
    in_front = (around > (around.amax(0) + around.amin(0)) / 2).float()
    across = (offsets * torch.exp(-offsets.square().sum(0) / 4)) @ in_front
    along = across.flip(0) * constant((-1, 1), rim.device)[:, None] / across.norm(dim=0).clamp_min(1)
    taps = sample(image, xy[:, None] + along[:, None] * constant(TAPS, rim.device)[:, None])
    smoothed = image.clone()
    smoothed[:, y, x] = taps.mean(1)
    return smoothed
