"""Which paint a frame's pixels can have from a key, and how far it is to be trusted there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.warping import blur, resize
from videocontrolnet.methods.paint.key import Key
from videocontrolnet.methods.paint.tracking import arrives
from videocontrolnet.methods.paint.views import View

GOOD = 0.5  # the trust from which a key keeps paint and does not paint again
BLURRED = 0.1  # the trust of paint that is right but stretched: it guides the colours of the new
LAST_RESORT = 1e-3  # the trust of wrong paint, which is still better than a hole
MAGNIFIED = (1.4, 2.2)  # trust falls from 1 to 0 as paint is stretched by this much
CLEARED = (0.45, 0.9)  # and as its clearance grows by half and this many pixels: it may hold a spilt outline
LONELY = 0.4  # paint with less trust than this around it is a crumb of an outline
SHRUNK = 2.0  # a key takes over paint that is this much smaller than it was painted, so that it can shrink on
MAX_ORIGINS = 6
SLOPE_ROWS = 180  # stretch is measured on about this many rows


class Carried(NamedTuple):
    """Fields on a frame's grid."""

    trust: Tensor  # [H,W] 0 where there is no paint
    origin: Tensor  # [H,W]
    offset: Tensor  # [2,H,W] to the pixel's place in its origin
    clearance: Tensor  # [H,W] of that place
    slope: Tensor  # [4,h,w] on a coarser grid, the place's derivatives: of x and y along a row, then down a column


def carry(key: Key, track: Tensor, view: View) -> Carried:
    origin, offset, clearance = key.home(view.views.grid + track[:2])
    offset += track[:2]
    found = arrives(key, view, track) & (origin >= 0)
    slope = slope_of(offset)
    sharp = _falling(1 / scales(slope)[0].clamp_min(0.01), *MAGNIFIED).clamp_min_(BLURRED)
    trust = _falling(view.clearance.sub(clearance, alpha=1.5), *CLEARED)
    trust.mul_(view.rim | (blur((trust * found)[None], 1)[0] > LONELY))
    trust.mul_(resize(sharp, view.views.shot.size, "bilinear"))
    return Carried(trust.clamp_min_(LAST_RESORT).mul_(found), origin, offset, clearance, slope)


def best(options: Sequence[Carried]) -> Carried:
    """For each pixel the first option that is good, or else the most trusted."""
    chosen = options[0]
    for other in options[1:]:
        better = (other.trust > chosen.trust) & (chosen.trust < GOOD)
        coarse = resize(better.float(), (chosen.slope.shape[2], chosen.slope.shape[1]), "nearest") > 0
        masks = (better, better, better, better, coarse)
        chosen = Carried(*(new.where(mask, old) for new, old, mask in zip(other, chosen, masks, strict=True)))
    return chosen


def nothing(view: View) -> Carried:
    """What the first key is given."""
    zero = torch.zeros_like(view.near)
    offset = zero.expand(2, -1, -1)
    return Carried(zero, zero - 1, offset, zero, slope_of(offset))


def settle(view: View, carried: Carried, painted: bool, picture: Tensor) -> Key:
    """The key that keeps the good carried paint and, if it is `painted`, is the origin of all the rest."""
    fresh = (carried.trust < GOOD) & painted
    origin = carried.origin.masked_fill(carried.trust == 0, -1).masked_fill(fresh, view.t)
    shrunk = resize(scales(carried.slope)[0], view.views.shot.size, "nearest") > SHRUNK
    origins, counts = origin[origin >= 0].unique(return_counts=True)
    rare = origins[counts.argsort(descending=True, stable=True)[MAX_ORIGINS:]]
    own = fresh | torch.isin(origin, rare) | (shrunk & (origin >= 0))
    contact = view.rim & ~view.outlines  # here depth cannot tell a track on which side it has landed
    index = torch.arange(origin.numel(), device=origin.device)
    return Key(
        view.t,
        origin.masked_fill(own, view.t),
        carried.offset.masked_fill(own | (origin < 0), 0),
        view.clearance.where(fresh | contact, carried.clearance),
        view.near,
        view.still(index).view_as(origin) if view.views.solid else torch.zeros_like(own),
        picture,
    )


def scales(slope: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the most origin pixels that a step of one pixel covers: the slope's singular values."""
    a, c, b, d = slope
    turn, shear = torch.hypot(a + d, c - b) / 2, torch.hypot(a - d, c + b) / 2
    return (turn - shear).abs(), turn + shear


def _falling(value: Tensor, start: float, end: float) -> Tensor:
    return ((end - value) / (end - start)).clamp_(0, 1)


def slope_of(offset: Tensor) -> Tensor:
    """[4,h,w] from the gentler one-sided difference, so that a jump is not taken for a stretch."""
    stride = max(1, round(offset.shape[1] / SLOPE_ROWS))
    wide = F.pad(offset[:, ::stride, ::stride] / stride, (1, 1, 1, 1), value=1e9)
    middle, parts = wide[:, 1:-1, 1:-1], []
    for before, after in ((wide[:, 1:-1, :-2], wide[:, 1:-1, 2:]), (wide[:, :-2, 1:-1], wide[:, 2:, 1:-1])):
        left, right = middle - before, after - middle
        left_size, right_size = left.abs().sum(0), right.abs().sum(0)
        parts.append(left.where(left_size < right_size, right) * (torch.minimum(left_size, right_size) < 4))
    parts[0][0] += 1
    parts[1][1] += 1
    return blur(torch.cat(parts), 1)
