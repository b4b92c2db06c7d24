"""Keyframes as layers of one texture, which is the same from every view.

A keyframe covers the paint beneath it where it sees a surface first, cleanly or better in every direction. Where it is
sharper only in some direction, as on ground that is seen from another side, it adds just the detail that was lacking.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate
from videocontrolnet.geometry.jacobians import excess, singular_values
from videocontrolnet.geometry.sparse import only_where
from videocontrolnet.geometry.warping import constant, warp, warp_filtered
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.output.store import Store
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.view import NEARLY, View

DETAIL_REACH = 2  # pixels from which a lookup takes enough detail to show


class Layer(NamedTuple):
    """A keyframe's paint, as it is laid."""

    picture: Tensor  # [1,3,H,W] all that it shows, old paint and new
    detail: Tensor  # [1,3,H,W] to add to the paint beneath
    cover: Tensor  # [1,1,H,W] how far it replaces that
    confidence: Tensor  # [1,1,H,W]

    def stored(self, view: View) -> dict[str, Tensor]:
        return view.tensors() | {"paint": torch.cat(self, 1).half()}


class Keyframe(NamedTuple):
    """A stored layer, ready to be looked at."""

    view: View
    picture: Tensor
    detail: Tensor
    masks: Tensor  # [1,3,H,W] cover, confidence, and 1 where there is any detail around

    @classmethod
    def of(cls, stored: dict[str, Tensor]) -> "Keyframe":
        view = View(**{name: tensor for name, tensor in stored.items() if name != "paint"})
        picture, detail, masks = stored["paint"].float().split([3, 3, 2], 1)
        detailed = dilate(detail.abs().sum(1, keepdim=True), DETAIL_REACH).sign_()
        return cls(view, *map(_interleaved, (picture, detail, torch.cat([masks, detailed], 1))))


def stored_bytes(view: View) -> int:
    """Of the keyframe of such a view."""
    return sum(tensor.nbytes for tensor in view.tensors().values()) + 8 * 2 * view.near.numel()


def _interleaved(picture: Tensor) -> Tensor:
    return picture.contiguous(memory_format=torch.channels_last)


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
    """The layers as some views see them. Fields are [B,C,H,W], and mean nothing where none is `found`."""

    picture: Tensor
    found: Tensor
    confidence: Tensor
    sharpness: Tensor  # of the layer that has most. It and the next two have no channels unless they were asked for
    jacobian: Tensor  # to that layer
    densest: Tensor  # the most pixels of paint for one of the view's, in any layer and direction
    far_side: Tensor  # [B,4,H,W] the paint on the other side of an object, premultiplied by a last channel

    @classmethod
    def none(cls, view: View, measured: bool) -> "Paint":
        channels = 3, 1, 1, measured, 4 * measured, measured, 4
        zero = constant((0,), view.near.device)
        return cls(*(zero.expand(len(view.near), int(count), *view.near.shape[-2:]) for count in channels))


def layered(paint: Paint, keyframe: Keyframe, found: Correspondence) -> Paint:
    """The paint with a keyframe laid over it."""
    cover, sure, detailed = warp(keyframe.masks, found.lookup).contiguous().split(1, 1)
    seen = (found.track.visible / NEARLY).clamp_max_(1)
    kept = paint.found.addcmul(paint.found * seen, cover, value=-1)
    added = seen.addcmul(seen, kept, value=-1)
    total = kept.add_(added)
    take = added.div_(total.clamp_min(1e-6))
    detailed = seen * detailed
    wanted = take, detailed.addcmul(detailed, take, value=-1)

    def colours(xy: Tensor, jacobian: Tensor, *weights: Tensor) -> Tensor:
        places, images = (xy, excess(jacobian)), (keyframe.picture, keyframe.detail)
        pairs = zip(weights, images, strict=True)
        return torch.cat([only_where(weight, warp_filtered, places, 3, [image]) for weight, image in pairs], 1)

    new, detail = only_where(torch.add(*wanted), colours, (found.lookup, found.jacobian, *wanted), 6).split(3, 1)
    picture = paint.picture.addcmul(detail, detailed).lerp_(new, take)
    paint = paint._replace(picture=picture, found=total, confidence=paint.confidence.lerp(sure, take))
    if not paint.sharpness.shape[1]:
        return paint
    (least, most), counts, left = singular_values(found.jacobian), seen * torch.maximum(take, sure), 1 - take
    sharpness, offered = paint.sharpness * left, least * counts
    return paint._replace(
        sharpness=sharpness.maximum(offered),
        jacobian=paint.jacobian.lerp(found.jacobian, offered.gt_(sharpness)),
        densest=(paint.densest * left).maximum(most * counts),
    )


def seen_through(view: View, keyframe: Keyframe, found: Correspondence, parameters: Parameters) -> Tensor:
    """A keyframe's part of `Paint.far_side`: a point that faced away from a keyframe lay behind its own object."""
    position, near, _ = found.track
    sure = keyframe.masks[:, 1:2]
    fields = torch.cat([keyframe.picture, torch.ones_like(sure), sure, keyframe.view.identity], 1)
    picture, sure, front, _, label = warp(fields.contiguous(), position, "nearest").split([4, 1, 1, 1, 1], 1)
    inside = position.clamp_min(0).minimum(view.grid[..., -1:, -1:]).eq_(position).amin(1, keepdim=True)
    own = label.eq_(view.identity[:, 2:]).mul_((front - near).gt_(0)).mul_(front.lt_(parameters.thickness * near))
    weight = own.mul_(sure).mul_(inside).mul_(singular_values(found.jacobian)[0].lt_(0))
    return picture.mul_(weight)
