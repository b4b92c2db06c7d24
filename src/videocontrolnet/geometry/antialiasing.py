"""Soft edges from a depth pass, which has one sample a pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.edges import CREASE, dilate, erode
from videocontrolnet.geometry.sparse import only_where
from videocontrolnet.geometry.warping import blur, constant, pixel_grid, warp, warp_mean

TAPS = (-1.4, -0.5, 0.5, 1.4)  # pixels along a silhouette
ASIDE = 1.5  # pixels from a contact line at which each side has its own colour
SOFTNESS = 1.2  # and at which the blend of the two ends
HOLLOW = 0.9  # the share of the curvature that is of one sign at a contact line. At a jump or in noise it is half


def antialias(image: Tensor, near: Tensor, rim: Tensor, label: Tensor | float = 0) -> Tensor:
    """Images [B,C,H,W] in which each pixel of a silhouette takes as much of the other side as that side covers of it.

    Coverage is the hard mask averaged along the silhouette. Only the mask is averaged, so texture stays sharp. Where a
    `label` changes it gives the mask, since a car's lower edge is hardly nearer than the road beneath it.
    """
    rank = near / near.amax((2, 3), keepdim=True).clamp_min(1e-20) + 2 * label
    in_front = dilate(rank, 2).add_(erode(rank, 2)).mul_(0.5).lt_(rank)
    wide = F.pad(blur(in_front, 1), (1, 1, 1, 1), mode="replicate")
    inwards = torch.cat([wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2], wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1]], 1)
    grid = pixel_grid(near.shape[-2], near.shape[-1], near.device)[None]
    return only_where(rim, _softening, (grid, inwards, in_front, image, rim), image.shape[1], (image, in_front)).add_(
        image
    )


def _softening(
    image: Tensor, mask: Tensor, xy: Tensor, inwards: Tensor, in_front: Tensor, own: Tensor, rim: Tensor
) -> Tensor:
    """What to add to pixels at `xy` of an image, whose near sides are the mask."""
    inwards = inwards / torch.hypot(inwards[:, :1], inwards[:, 1:]).clamp_min_(0.2)
    along = torch.cat([-inwards[:, 1:], inwards[:, :1]], 1)
    coverage = warp_mean(mask, torch.addcmul(xy[:, :, None], along[:, :, None], constant(TAPS, xy.device)))
    other = warp(image, xy.addcmul(inwards, 1 - 2 * in_front))
    return other.sub_(own).mul_(coverage.sub_(in_front).abs_().clamp_max_(0.5).mul_(rim))


def antialias_creases(image: Tensor, near: Tensor) -> Tensor:
    """Images [B,C,H,W] with each contact line drawn where it truly lies between the pixels, so that it does not crawl.

    Where two planes meet, the two pixels beside the line share the change of slope by their nearness to it. So the
    line runs through the centroid of the curvature of inverse depth, across its principal direction.
    """
    wide, grid = F.pad(near, (1, 1, 1, 1), mode="replicate"), pixel_grid(near.shape[-2], near.shape[-1], near.device)
    xx, yy = wide[..., 1:-1, :].diff(2, -1), wide[..., 1:-1].diff(2, -2)
    rise = wide[..., 2:, :] - wide[..., :-2, :]
    hollow = (curvature := xx + yy).clamp_min(0)
    fields = torch.cat([hollow, curvature.abs(), xx - yy, (rise[..., 2:] - rise[..., :-2]) / 2, hollow * grid], 1)
    means = blur(fields, 2)
    mass, total = means[:, :1].clamp_min_(1e-20), means[:, 1:2].clamp_min_(1e-20)
    weight = (5 * near.shape[-1] / CREASE * mass / near.clamp_min(1e-10) - 0.5).clamp_(0, 1)
    weight *= ((mass / total - HOLLOW) * 6 + 1).clamp_(0, 1)
    return only_where(weight, _redrawing, (grid[None], means, image, weight), image.shape[1], [image]).add_(image)


def _redrawing(image: Tensor, xy: Tensor, means: Tensor, own: Tensor, weight: Tensor) -> Tensor:
    """What to add to pixels at `xy` of an image, from the means of curvature around them."""
    mass, _, cos, sin, moment = means.split([1, 1, 1, 1, 2], 1)
    angle = torch.atan2(sin, cos) / 2
    normal = torch.cat([angle.cos(), angle.sin()], 1)
    distance = ((xy - moment / mass) * normal).sum(1, keepdim=True)
    sides = (warp(image, xy.addcmul(normal, aside - distance)) for aside in (-ASIDE, ASIDE))
    share = (0.5 + distance / (2 * SOFTNESS)).clamp_(0, 1)
    weight = weight * (2 * (ASIDE - distance.abs()) + 0.5).clamp_(0, 1)
    return next(sides).lerp_(next(sides), share.square() * (3 - 2 * share)).sub_(own).mul_(weight)
