"""Continuing a picture into pixels that have none."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.motion.sampling import resize, sample
from videocontrolnet.motion.silhouettes import antialias, dilate, silhouettes

RADII = (1, 2, 3, 5, 8, 13, 34)  # pixels, at which a hole looks for its own surface
POINTS_AT_ONCE = 100_000


def spread(values: Tensor, weight: Tensor) -> Tensor:
    """Values [B,C,H,W] kept where weight [B,1,H,W] is 1 and continued smoothly where it is 0 (push-pull)."""
    if max(values.shape[-2:]) == 1:
        return values * (weight > 0)
    mass = F.adaptive_avg_pool2d(weight, [(side + 1) // 2 for side in weight.shape[-2:]])
    mean = F.adaptive_avg_pool2d(values * weight, mass.shape[-2:]) / mass.clamp_min(1e-8)
    coarse = F.interpolate(spread(mean, (3 * mass).clamp_max(1)), values.shape[-2:], mode="bilinear")
    return coarse.lerp(values, weight)


def mend(image: Tensor, holes: Tensor, near: Tensor, own: float = 0.0) -> Tensor:
    """The image [C,H,W] with narrow holes filled from the nearest pixels at their own inverse depth `near` [H,W].

    `own` is the weight of a hole's present value, beside 1 for a pixel of its surface that touches it.
    """
    points = holes.nonzero().flip(1).T
    if not points.shape[1]:
        return image
    angles = torch.arange(8, device=image.device) * (math.pi / 4)
    radii = image.new_tensor(RADII)
    offsets = (torch.stack([angles.cos(), angles.sin()])[..., None] * radii).flatten(1)
    falloff = radii.repeat(8)[:, None] ** -3
    mended, known = image.clone(), near.masked_fill(holes, -1)[None]
    for xy in points.split(POINTS_AT_ONCE, 1):
        at = xy[:, None] + offsets[..., None]
        other, mine = sample(known, at, "nearest")[0], near[xy[1], xy[0]]
        gap = (other - mine).abs() / (torch.maximum(other, mine) + 1e-12)
        weight = falloff * (other >= 0) * (torch.exp(-(gap / 0.08).square()) + 1e-6)
        total = (sample(image, at, "nearest") * weight).sum(1) + (own + 1e-20) * image[:, xy[1], xy[0]]
        mended[:, xy[1], xy[0]] = total / (weight.sum(0) + own + 1e-20)
    return mended


def enlarge(image: Tensor, depth: Tensor) -> Tensor:
    """A small picture [3,h,w] at the size of `depth` [H,W], with its silhouettes as crisp as those of the depth."""
    height, width = depth.shape
    large, blur = resize(image, (width, height)), round(0.6 * width / image.shape[-1])
    rim, near = silhouettes(depth), 1 / depth
    return antialias(mend(large, dilate(rim, blur - 1), near, own=1e-3), near, rim)
