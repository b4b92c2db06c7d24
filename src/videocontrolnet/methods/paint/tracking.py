"""Where the pixels of a frame are in a key.

A track is [4,H,W] on a frame's grid: the offset to the same point in the key (x, y), the inverse depth that the point
has there, and how surely it was followed, from 0 to 1. It is handed from frame to frame, while the paint is not.
"""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.geometry.warping import constant, flat_indices, inside, pick, sample
from videocontrolnet.methods.paint.key import Key
from videocontrolnet.methods.paint.views import View, Views

LOST = (1e5, 1e5, 0.0, 0.0)  # so far off that interpolating towards it is seen as a jump
JUMP = 0.6  # pixels
NEXT_DEPTH = 0.12  # by this share a surface's depth may change from frame to frame


def own_track(key: Key) -> Tensor:
    return torch.stack([torch.zeros_like(key.near), torch.zeros_like(key.near), key.near, torch.ones_like(key.near)])


def tracks(key: Key, views: Views, stop: int, recall: bool = True) -> Iterator[tuple[View, Tensor]]:
    """Each view and its track, from the frame next to the key as far as `stop`.

    With `recall`, a still surface is found again as it comes out from behind something. That takes half the time of a
    step, so a caller that wants only a few of the tracks leaves it out, and has those `completed`.
    """
    track = own_track(key)
    for there, here in pairwise(views.walk(key.t, stop)):
        motion = here.motions[there.t]
        target = views.grid + motion.flow
        pulled = sample(track, target)
        rough = sample(track[:2], target, "nearest").sub_(pulled[:2]).abs_().amax(0) > JUMP
        pulled[:2] += motion.flow
        index = flat_indices(rough | here.rim | ~motion.visible)
        found = _pull_same_surface(track, here, there, index)
        pulled.view(4, -1)[:, index] = _recall(key, here, index, found) if recall and views.solid else found
        yield here, (track := pulled)


def completed(key: Key, view: View, track: Tensor | None = None) -> Tensor:
    """The track with its lost still surfaces found by the camera's motion, which reaches a key however far away."""
    track = _lost(view.near)[..., None].repeat(1, *view.near.shape) if track is None else track.clone()
    if view.views.solid:
        index = flat_indices(~arrives(key, view, track))
        track.view(4, -1)[:, index] = _recall(key, view, index, _lost(view.near))
    return track


def arrives(key: Key, view: View, track: Tensor) -> Tensor:
    """[H,W] where a track leads to a point that the key sees."""
    return (track[3] > (0.2 if view.views.solid else 0.5)) & key.shows(view.views.grid + track[:2], track[2], view)


def _lost(like: Tensor) -> Tensor:
    return constant(LOST, like.device)[:, None]


def _pull_same_surface(track: Tensor, here: View, there: View, index: Tensor) -> Tensor:
    """[4,N] the track of some pixels, interpolated from only those neighbours that lie on their own surface.

    With depth, a little of that surface is enough, so that tracks do not wear away along silhouettes; a point that this
    carries behind something in the key is caught there by its depth.
    """
    motion, (height, width) = here.motions[there.t], here.near.shape
    flow = pick(motion.flow, index)
    target = pick(here.views.grid, index) + flow
    corners = target.floor()[:, None] + constant(((0, 1, 0, 1), (0, 0, 1, 1)), target.device)[..., None]
    weight = (1 - (corners - target[:, None]).abs()).prod(0) + 1e-3
    taps = corners[1].long().clamp(0, height - 1) * width + corners[0].long().clamp(0, width - 1)
    values = pick(track, taps)

    returns = (pick(there.motions[here.t].flow, taps) + flow[:, None]).abs().amax(0)
    same = (returns < 0.5 + 0.1 * flow.abs().amax(0)) & inside(target, height, width)
    visible = pick(motion.visible, index)
    if here.views.solid:
        level = here.same_depth(pick(here.near, index), pick(there.near, taps), NEXT_DEPTH)
        same &= level | ~(pick(there.rim, taps) | pick(here.rim, index))
        support = (weight * same).sum(0)
        sure = (weight * same * values[3]).sum(0) / support.clamp_min(1e-9) * (visible | (support > 0.25))
    else:
        sure = (weight * same * values[3]).sum(0).clamp_max(1) * visible
    same &= values[3] > 0

    lead = values[:2].gather(1, (weight * same).max(0).indices.expand(2, 1, -1))
    weight = weight * (same & ((values[:2] - lead).abs().amax(0) < 4 * JUMP))
    found = (values * weight).sum(1) / weight.sum(0).clamp_min(1e-9)
    found[:2] += flow
    found[3] = sure
    return found.where(sure > 0.05, _lost(found))


def _recall(key: Key, view: View, index: Tensor, otherwise: Tensor) -> Tensor:
    """[4,N] the track of those pixels that are still and that the key saw, even if they were hidden in between."""
    xy = pick(view.views.grid, index)
    place, near = reproject(view.views.between(view.t, key.t), xy, pick(view.near, index))
    found = view.still(index) & (sample(key.still[None].float(), place, "nearest")[0] > 0)
    found &= key.shows(place, near, view)
    return torch.cat([place - xy, near[None], torch.ones_like(near)[None]]).where(found, otherwise)
