"""Continuing a picture into pixels that have none."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.antialiasing import antialias
from videocontrolnet.geometry.edges import JUMP, differences, dilate, silhouettes, slopes
from videocontrolnet.geometry.warping import corners, pixel_grid, resize, warp

FLOOR = 1.0  # down the whole picture, a floor would come nearer by more than this share of its inverse depth
FLAT = 0.1  # and by as much from each row to the next, within this share
FADING = 0.6  # what is left of a known pixel's weight each time that its distance doubles
OWN = 0.02  # the weight of a pixel that mixes two surfaces, so that one too thin to have an inside keeps its colour


def floors(near: Tensor) -> Tensor:
    """[B,1,H,W] the pixels of planes that face upwards, from inverse depth."""
    rise = slopes(near)[:, 1:]
    return (rise * near.shape[-2] > FLOOR * near) & (slopes(rise)[:, 1:].abs_() < FLAT * rise)


def surface_guide(near: Tensor, label: Tensor | None = None) -> Tensor:
    """[B,G,H,W] values that differ by more than 1 between two surfaces, from inverse depth and any label [B,1,H,W].

    A floor and what stands on it meet at one depth, so the guide also says which of the two a pixel is.
    """
    parts = [near.clamp_min(1e-20).log_() / JUMP, 8.0 * floors(near)]
    return torch.cat(parts if label is None else [*parts, 10.0 * label], 1)


def fill(image: Tensor, known: Tensor, guide: Tensor) -> Tensor:
    """Images [B,C,H,W] kept where `known` [B,1,H,W] is 1, and elsewhere continued from pixels with a like guide."""
    return spread(image, known, guide)[0]


def spread(image: Tensor, known: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
    """`fill`, and each pixel's support, which falls from 1 with its distance from known pixels of its own surface.

    This is push-pull (Gortler et al. 1996) with bilateral weights, so it fills a hole of any size.
    """
    height, width = image.shape[-2:]
    if max(height, width) == 1:
        return image, known
    cells = F.pad(torch.cat([known, guide, image], 1), (0, width % 2, 0, height % 2), mode="replicate")
    cells = F.pixel_unshuffle(cells, 2).unflatten(1, (-1, 4))
    weights, guides, values = cells.split([1, guide.shape[1], image.shape[1]], 1)
    neediest = guides.gather(2, weights.min(2, keepdim=True).indices.expand(-1, guide.shape[1], -1, -1, -1))
    weights = weights * _alike(guides, neediest) + 1e-20
    mass, neediest = weights.sum(2), neediest[:, :, 0]
    looser = torch.cat([neediest[:, :1] / 1.5, neediest[:, 1:]], 1)  # depth changes more between larger cells
    coarse, mass = spread((values * weights).sum(2) / mass, mass.clamp_max(1), looser)

    wide = F.interpolate(F.pad(torch.cat([mass, neediest, coarse], 1), (1, 1, 1, 1), mode="replicate"), scale_factor=2)
    total, mass = torch.zeros_like(image), torch.zeros_like(known)
    for top, left in product((1, 3), repeat=2):
        weight, other, value = wide[..., top : top + height, left : left + width].split(
            [1, guide.shape[1], image.shape[1]], 1
        )
        weight = _alike(guide, other).mul_(weight).add_(1e-20)
        total.addcmul_(value, weight)
        mass += weight
    weight = (FADING / 2 * mass).clamp_max_(FADING).mul_(1 - known).add_(known)
    return total.div_(mass).lerp_(image, known / weight), weight


def _alike(guide: Tensor, other: Tensor) -> Tensor:
    return (guide - other).square_().sum(1, keepdim=True).clamp_max_(1e4).add_(1).square_().reciprocal_()


def enlarge(images: Tensor, depth: Tensor) -> Tensor:
    """Small pictures [B,3,h,w] at the size of `depth` [B,1,H,W], with silhouettes as crisp as those of the depth."""
    height, width = depth.shape[-2:]
    near, rim = 1 / depth, silhouettes(depth)
    mixed = dilate(rim, round(0.6 * width / images.shape[-1]) - 1)
    return antialias(
        fill(resize(images, (width, height)), torch.where(mixed, OWN, 1.0), surface_guide(near)), near, rim
    )


def upsample(images: Tensor, thin: Tensor, whole: Tensor, stride: int) -> Tensor:
    """Images [B,C,h,w] of every stride-th pixel at all the pixels, each read from those on its own surface.

    `thin` [B,2,h,w] and `whole` [B,2,H,W] are their inverse depths and objects.
    """
    near, xy = whole[:, :1], pixel_grid(whole.shape[-2], whole.shape[-1], whole.device)[None] / stride
    seen, around, weight = corners(thin, xy)
    gaps = seen.sub_(whole[:, :, None]).abs_()
    gaps = gaps[:, :1].addcmul_(gaps[:, 1:].clamp_max_(1), near[:, :, None])
    steep = warp(slopes(thin[:, :1]).abs_().sum(1, keepdim=True), xy, "nearest").minimum(near)
    same = gaps <= gaps.amin(2, keepdim=True).add_(steep.add_(near, alpha=JUMP)[:, :, None])
    weight = weight.add_(1e-4).mul_(same)
    xy = around.mul_(weight).sum(2).div_(weight.sum(2))
    inner = ~dilate(silhouettes(1 / thin[:, :1]) | differences(thin[:, 1:]), 1)  # bicubic taps would reach across
    plain = warp(torch.cat([images, inner], 1), xy)
    return plain[:, :-1].lerp(warp(images, xy, "bicubic"), plain[:, -1:])
