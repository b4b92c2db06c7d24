"""Keyframes as layers of one texture, which is the same from every view.

A keyframe covers the paint beneath it where it sees a surface first, cleanly or better in every direction. Where it is
sharper only in some direction, as on ground that is seen from another side, it adds just the detail that was lacking.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import warp, warp_filtered
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.quality import ramp
from videocontrolnet.output.store import Store
from videocontrolnet.surfaces.correspondence import NEARLY, Correspondence
from videocontrolnet.surfaces.view import View


@dataclass(frozen=True)
class Keyframe:
    view: View
    picture: Tensor  # [1,3,H,W] all that it shows, old paint and new
    detail: Tensor  # [1,3,H,W] to add to the paint beneath
    cover: Tensor  # [1,1,H,W] how far it replaces that
    confidence: Tensor  # [1,1,H,W]

    def save(self, store: Store, id: int) -> None:
        paint = torch.cat([self.picture, self.detail, self.cover, self.confidence], 1)
        store.save(stored_name(id), self.view.tensors() | {"paint": paint.half()})

    @classmethod
    def load(cls, store: Store, id: int, device: torch.device) -> "Keyframe":
        stored = {name: tensor.to(device) for name, tensor in store.load(stored_name(id)).items()}
        paint = stored.pop("paint").float().split([3, 3, 1, 1], 1)
        return cls(View(**stored), *paint)


def stored_name(id: int) -> str:
    return f"keyframe-{id}"


def fixed_name(t: int) -> str:
    """In the store, of a picture that stands unchanged at its frame."""
    return f"fixed-{t}"


def fixed_picture(store: Store, t: int) -> Tensor:
    """[1,3,H,W], whether it was given or painted."""
    (picture,) = store.load(fixed_name(t)).values()
    return picture


class Paint(NamedTuple):
    """The layers as a view sees them. Fields are [1,C,H,W], and mean nothing where none is `found`."""

    picture: Tensor
    found: Tensor
    confidence: Tensor
    sharpness: Tensor  # of the layer that has most
    jacobian: Tensor  # to that layer
    densest: Tensor  # the most pixels of paint for one of the view's, in any layer and direction
    far_side: Tensor  # [1,4,H,W] the paint on the other side of an object, premultiplied by a last channel

    @classmethod
    def none(cls, view: View) -> "Paint":
        return cls(*(torch.zeros_like(view.near).expand(-1, count, -1, -1) for count in (3, 1, 1, 1, 4, 1, 4)))


def layered(paint: Paint, keyframes: Sequence[Keyframe], found: Correspondence) -> Paint:
    """The paint with a batch of keyframes laid over it in order."""
    colours = torch.cat([torch.cat([each.picture, each.detail], 1) for each in keyframes])
    masks = torch.cat([torch.cat([each.cover, each.confidence], 1) for each in keyframes])
    batch = (
        *warp_filtered(colours, found.lookup, found.jacobian).split(3, 1),
        *warp(masks, found.lookup).split(1, 1),
        ramp(found.track.visible, (0, NEARLY)),
        *singular_values(found.jacobian),
        found.jacobian,
    )
    for layer in zip(*(part.split(1) for part in batch), strict=True):
        picture, detail, cover, sure, seen, least, most, jacobian = layer
        kept = paint.found * (1 - seen * cover)
        added = seen * (1 - kept)
        take = added / (kept + added).clamp_min_(1e-6)
        counts = seen * torch.maximum(take, sure)
        sharpness, offered = paint.sharpness * (1 - take), least * counts
        paint = paint._replace(
            picture=torch.addcmul(paint.picture, detail, seen).lerp_(picture, take),
            found=kept + added,
            confidence=paint.confidence.lerp(sure, take),
            sharpness=sharpness.maximum(offered),
            jacobian=jacobian.where(offered > sharpness, paint.jacobian),
            densest=(paint.densest * (1 - take)).maximum(most * counts),
        )
    return paint


def seen_through(
    paint: Paint, view: View, keyframes: Sequence[Keyframe], found: Correspondence, parameters: Parameters
) -> Paint:
    """The paint with more of its `far_side`: a point that faced away from a keyframe lay behind its own object."""
    fields = torch.cat([torch.cat([each.picture, each.confidence, each.view.identity], 1) for each in keyframes])
    position, near, _ = found.track
    picture, sure, front, _, labels = warp(fields, position, "nearest").split([3, 1, 1, 1, 2], 1)
    own = (labels == view.identity[:, 2:]).all(1, keepdim=True) & (front > near) & (front < parameters.thickness * near)
    inside = (position == position.clamp_min(0).minimum(view.grid[..., -1:, -1:])).all(1, keepdim=True)
    weight = sure * (own & inside & (singular_values(found.jacobian)[0] < 0))
    far_side = paint.far_side
    for layer in torch.cat([picture * weight, weight], 1).split(1):
        far_side = far_side.addcmul(layer, 1 - far_side[:, 3:])
    return paint._replace(far_side=far_side)
