"""Where the pixels of one view are in another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate
from videocontrolnet.geometry.jacobians import jacobian
from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.geometry.warping import constant, corners
from videocontrolnet.surfaces.bodies import SKY, moves, rows_by_slot
from videocontrolnet.surfaces.rest_positions import locate
from videocontrolnet.surfaces.view import View

SUPPORT = 0.1  # the share of the four pixels around a point that must show its surface
NEARLY = 0.5  # the visibility of a point that is found by a body which it only nearly moves with
BESIDE = 0.1  # picture widths from something that bends, within which a point may be part of it
TORN = 3.0  # pixels between the places of two neighbours, from which chained flow has torn them apart


class Track(NamedTuple):
    """Where each pixel's point is in another frame. What has no visibility means nothing."""

    position: Tensor  # [B,2,H,W]
    near: Tensor  # [B,1,H,W] its inverse depth there
    visible: Tensor  # [B,1,H,W] from 0 to 1

    def where(self, mask: Tensor, other: "Track") -> "Track":
        return Track(*(own.where(mask, theirs) for own, theirs in zip(self, other, strict=True)))


def joined(tracks: Sequence[Track]) -> Track:
    """One batch."""
    return Track(*map(torch.cat, zip(*tracks, strict=True)))


class Correspondence(NamedTuple):
    track: Track
    lookup: Tensor  # [B,2,H,W] the position, moved off any pixels of another surface: where to read pictures
    jacobian: Tensor  # [B,4,H,W] of the position (see `geometry.jacobians`)


def correspond(
    target: View, source: View, chained: Track | None = None, by_rest: bool = True, slip: float = math.inf
) -> Correspondence:
    """Each point of the target by the best means that there is. Either batch may be of one.

    In order: the camera, for what stands still; its rest position; its rigid body; the `chained` flow; and a body that
    it nearly moves with. Every match must agree in depth and in object. Beside something that bends, chained flow
    that leaves a body by more than `slip` pixels shows that the point is not fixed to it.
    """
    table = moves(target.ids, target.poses, source.ids, source.poses)
    position, near = reproject(rows_by_slot(table, target.slot), target.grid, target.near)
    lookup, found = _agreement(position, near, source, target.identity[:, 2:])
    exact = found & target.rigid
    track, other = Track(position, near, torch.where(exact, 1.0, NEARLY * (found & (target.slot > SKY)))), chained
    if chained is not None:
        slipped = (chained.position - position).abs_().amax(1, keepdim=True) > slip
        slipped &= dilate(~target.rigid, round(BESIDE * target.size[0]))
        other = chained._replace(visible=chained.visible * (slipped | ~exact))
    final = torch.zeros_like(exact)
    if by_rest and target.rest.shape[1] and source.rest.shape[1]:
        located = Track(*locate(target.rest, source.rest, source.near, position))
        final = (target.rest[:, 3:] > 0) & ~(target.rigid & (target.slot <= SKY) & (table[:, :1, 2:, 2:3] != 0))
        other = located.where(final, other or Track(position, near, torch.zeros_like(near)))
    along, down = target.joins
    if other is not None:
        other_lookup, agrees = _agreement(other.position, other.near, source, target.object)
        other = other._replace(visible=other.visible * agrees)
        taken = final | (other.visible > 0)
        track, lookup = other.where(taken, track), other_lookup.where(taken, lookup)
        along, down = (
            pairs & ~_torn(track, taken | ~target.rigid, axis, source.size[0] / target.size[0])
            for pairs, axis in ((along, 3), (down, 2))
        )
    return Correspondence(track, lookup, jacobian(track.position, along, down))


def _agreement(position: Tensor, near: Tensor, source: View, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Positions moved to the pixels around them that show the same surface, and whether enough do."""
    seen, around, weight = corners(source.identity[:, : 2 + labels.shape[1]], position)
    same = (seen[:, :1] - near[:, :, None]).abs_() <= seen[:, 1:2]
    for channel in range(labels.shape[1]):
        same &= seen[:, 2 + channel, None] == labels[:, channel, None, None]
    support = weight.mul_(same).sum(2)
    middle = constant(source.size, near.device)[:, None, None] / 2
    inside = (position - (middle - 0.5)).abs_() < middle + 0.5
    return around.mul_(weight).sum(2) / support.clamp_min(1e-6), (support > SUPPORT) & inside[:, :1] & inside[:, 1:]


def _torn(track: Track, doubtful: Tensor, axis: int, scale: float) -> Tensor:
    """Which pairs of neighbours say nothing of how the surface is stretched."""
    lost = (doubtful & (track.visible == 0)).unfold(axis, 2, 1).any(-1)
    apart = track.position.diff(dim=axis).abs_().amax(1, keepdim=True) > TORN * scale
    return lost | (apart & doubtful.unfold(axis, 2, 1).any(-1))
