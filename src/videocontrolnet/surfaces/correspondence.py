"""Where the pixels of one view are in another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.jacobians import jacobian, stencil
from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.geometry.sparse import only_where
from videocontrolnet.geometry.warping import constant, corners
from videocontrolnet.surfaces.bodies import SKY, moves, rows_by_slot
from videocontrolnet.surfaces.rest_positions import locate
from videocontrolnet.surfaces.view import View

SUPPORT = 0.1  # the share of the four pixels around a point that must show its surface
TORN = 3.0  # pixels between the places of two neighbours, from which chained flow has torn them apart


class Track(NamedTuple):
    """Where each pixel's point is in another frame. What has no visibility means nothing."""

    position: Tensor  # [B,2,H,W]
    near: Tensor  # [B,1,H,W] its inverse depth there
    visible: Tensor  # [B,1,H,W] from 0 to 1

    def where(self, mask: Tensor, other: "Track") -> "Track":
        share = mask.float()
        return Track(*(theirs.lerp(own, share) for own, theirs in zip(self, other, strict=True)))

    def split(self) -> list["Track"]:
        """Each of the batch."""
        return list(map(Track, *(field.split(1) for field in self)))


def some_joined(tracks: Sequence[Track | None]) -> Track | None:
    """One batch, in which nothing is visible where a track is missing, or None if all are."""
    if (first := next(filter(None, tracks), None)) is None:
        return None
    missing = first if all(tracks) else first._replace(visible=torch.zeros_like(first.visible))
    return (
        Track(*map(torch.cat, zip(*(track or missing for track in tracks), strict=True))) if len(tracks) > 1 else first
    )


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
    table = moves(target.ids, target.inverse_poses, source.ids, source.poses)
    position, near = reproject(rows_by_slot(table, target.slot_index, target.size), target.grid, target.near)
    lookup, found = _agreement(position, near, source.identity, target.identity[:, 2:])
    track, other = Track(position, near, found * target.certainty), chained
    if chained is not None:
        slipped = ((chained.position - position).abs_().amax(1, keepdim=True) > slip) & target.beside_bending
        other = chained._replace(visible=chained.visible * (slipped | (track.visible < 1)))
    final = None
    if by_rest and target.rest.shape[1] and source.rest.shape[1]:
        final = (target.rest[:, 3:] > 0) & ~(target.rigid & (target.slot <= SKY) & (table[:, :1, 2:, 2:3] != 0))
        located = only_where(final.expand_as(near), locate, (target.rest, position), 4, (source.rest, source.near))
        other = Track(*located.split([2, 1, 1], 1)).where(final, other or Track(position, near, torch.zeros_like(near)))
    if other is None:
        return Correspondence(track, lookup, jacobian(position, target.stencil))
    identity = torch.cat([source.identity[:, :2], source.object], 1)
    other_lookup, agrees = _agreement(other.position, other.near, identity, target.object)
    other = other._replace(visible=other.visible * agrees)
    taken = other.visible > 0 if final is None else final | (other.visible > 0)
    track, lookup = other.where(taken, track), lookup.lerp(other_lookup, taken.float())
    doubtful, scale = taken | ~target.rigid, source.size[0] / target.size[0]
    joins = (pairs * ~_torn(track, doubtful, axis, scale) for pairs, axis in zip(target.joins, (3, 2), strict=True))
    return Correspondence(track, lookup, jacobian(track.position, stencil(*joins)))


def _agreement(position: Tensor, near: Tensor, identity: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Positions moved to the pixels around them that show the same surface, and 1 where enough do.

    Masks are numbers here, since a CPU multiplies many times as fast as it chooses.
    """
    (height, width), (seen, around, weight) = identity.shape[-2:], corners(identity, position)
    depth, slack, theirs = seen.split(1, 1)
    weight.mul_(depth.sub_(near[:, :, None]).abs_().le_(slack)).mul_(theirs.eq_(label[:, :, None]))
    middle, reach = constant(tuple(((width + more) / 2, (height + more) / 2) for more in (-1, 1)), near.device)
    inside, support = (position - middle).abs_().lt_(reach), weight.sum(2).clamp_min_(1e-6)
    lookup = around.mul_(weight).sum(2).div_(support)
    return lookup, support.gt_(SUPPORT).mul_(inside[:, :1]).mul_(inside[:, 1:])


def _torn(track: Track, doubtful: Tensor, axis: int, scale: float) -> Tensor:
    """Which pairs of neighbours say nothing of how the surface is stretched."""

    def either(mask: Tensor) -> Tensor:
        return mask.narrow(axis, 0, mask.shape[axis] - 1) | mask.narrow(axis, 1, mask.shape[axis] - 1)

    apart = track.position.diff(dim=axis).abs_().amax(1, keepdim=True) > TORN * scale
    return either(doubtful & (track.visible == 0)) | (apart & either(doubtful))
