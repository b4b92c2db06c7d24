"""Continuing a picture into pixels that have none."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.edges import antialias, dilate, silhouettes
from videocontrolnet.geometry.warping import constant, resize, sample

RADII = (1, 2, 3, 5, 8, 13, 34)  # pixels, at which a hole looks for its own surface
SAME_PLANE = 0.05  # of inverse depth
OWN = 3e-3  # so that a surface too thin to have an inside keeps its colour
POINTS_AT_ONCE = 100_000


def spread(values: Tensor, weight: Tensor) -> Tensor:
    """Values [B,C,H,W] kept where weight [B,1,H,W] is 1 and continued smoothly where it is 0 (push-pull)."""
    if max(values.shape[-2:]) == 1:
        return values * (weight > 0)
    half = ((values.shape[-2] + 1) // 2, (values.shape[-1] + 1) // 2)
    mass = F.adaptive_avg_pool2d(weight, half)
    mean = F.adaptive_avg_pool2d(values * weight, half) / mass.clamp_min(1e-8)
    coarse = F.interpolate(spread(mean, (3 * mass).clamp_max(1)), values.shape[-2:], mode="bilinear")
    return coarse.lerp(values, weight)


def mend(image: Tensor, holes: Tensor, near: Tensor, own: Tensor) -> Tensor:
    """The image [C,H,W] with narrow holes filled from the nearest pixels at their own inverse depth `near` [H,W].

    `own` [H,W] is the weight of a hole's present value, beside 1 for a pixel of its surface that touches it.
    """
    points = holes.nonzero().flip(1).T
    if not points.shape[1]:
        return image
    angles = torch.arange(8, device=image.device) * (math.pi / 4)
    radii = constant(RADII, image.device)
    offsets = (torch.stack([angles.cos(), angles.sin()])[..., None] * radii).flatten(1).round()
    falloff = radii.repeat(8)[:, None] ** -3
    mended, known = image.clone(), near.masked_fill(holes, -1)[None]
    for xy in points.split(POINTS_AT_ONCE, 1):
        at = xy[:, None] + offsets[..., None]
        other, mine = sample(known, at, "nearest")[0], near[xy[1], xy[0]]
        rise = offsets.T @ _gradient(near, xy)  # along the hole's own plane, which tells a floor from a wall on it
        gap = (other - mine - rise) / (SAME_PLANE * torch.maximum(other, mine) + 0.3 * rise.abs() + 1e-12)
        weight = falloff * (other >= 0) * (torch.exp(-gap.square()) + 1e-6)
        present = own[xy[1], xy[0]] + 1e-20
        total = (sample(image, at, "nearest") * weight).sum(1) + present * image[:, xy[1], xy[0]]
        mended[:, xy[1], xy[0]] = total / (weight.sum(0) + present)
    return mended


def _gradient(near: Tensor, xy: Tensor) -> Tensor:
    """[2,N] the gentler one-sided differences at some pixels, or 0 where the two sides disagree."""
    steps = constant(((0, -1, 0, 1, 0), (0, 0, -1, 0, 1)), near.device)
    around = sample(near[None], xy[:, None] + steps[..., None], "nearest")[0]
    before, after = around[0] - around[1:3], around[3:] - around[0]
    return before.where(before.abs() < after.abs(), after) * (before * after >= 0)


def redraw(image: Tensor, near: Tensor, mixed: Tensor, rim: Tensor) -> Tensor:
    """The image with pixels that are `mixed` from two surfaces given their own, and the `rim` among them softened."""
    return antialias(mend(image, mixed, near, constant((OWN,), near.device).expand_as(near)), near, rim & mixed)


def enlarge(image: Tensor, depth: Tensor) -> Tensor:
    """A small picture [3,h,w] at the size of `depth` [H,W], with its silhouettes as crisp as those of the depth."""
    height, width = depth.shape
    rim, blur = silhouettes(depth), round(0.6 * width / image.shape[-1])
    return redraw(resize(image, (width, height)), 1 / depth, dilate(rim, blur - 1), rim)
