"""One frame's geometry as a value: all that is needed to find its points in another frame, or another's in it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate, slopes
from videocontrolnet.geometry.warping import pixel_grid

SAME_DEPTH = 0.006  # the share by which a point's inverse depth may miss, beside its surface's slope
JOINED = 0.02  # and by which that of two neighbours may differ


@dataclass(frozen=True)
class Passes:
    """What a batch of frames shows. Fields are [B,1,H,W] unless they say otherwise."""

    near: Tensor  # inverse depth; 1 everywhere if the shot's depth cannot tell surfaces apart
    object: Tensor  # Object Index
    rim: Tensor  # the pixels on both sides of a silhouette
    alpha: Tensor
    colour: Tensor  # [B,3,H,W] the shot's own; no channels unless it was asked for

    @property
    def size(self) -> tuple[int, int]:
        return self.near.shape[-1], self.near.shape[-2]


@dataclass(frozen=True)
class View(Passes):
    slot: Tensor  # uint8, of the body that the pixel moves with, or nearly; SLOTS for none
    rigid: Tensor  # whether it moves exactly so
    ids: Tensor  # [B,SLOTS] the body in each slot
    poses: Tensor  # [B,SLOTS,4,4] from each body to this view's points. The first is where the camera stood
    clearance: Tensor  # pixels to the nearest silhouette or contact line
    rest: Tensor  # [B,4,H,W] rest position and its object; no channels if the shot has no surface passes

    @cached_property
    def grid(self) -> Tensor:
        return pixel_grid(*self.size[::-1], self.near.device)[None]

    @cached_property
    def body(self) -> Tensor:
        """The id of each pixel's body, or -1."""
        ids = torch.cat([self.ids, -torch.ones_like(self.ids[:, :1])], 1).float()
        return ids.gather(1, self.slot.flatten(1).long()).view_as(self.near)

    @cached_property
    def identity(self) -> Tensor:
        """[B,4,H,W] what a point is recognised by: inverse depth, how far that may miss, its object and its body."""
        steep = slopes(self.near).abs_().sum(1, keepdim=True).minimum(0.1 * self.near + 0.01 * dilate(self.near, 1))
        return torch.cat([self.near, steep.add_(self.near, alpha=SAME_DEPTH), self.object, self.body], 1)

    @cached_property
    def joins(self) -> tuple[Tensor, Tensor]:
        """[B,1,H,W-1] and [B,1,H-1,W]: whether a pixel lies on one surface with the next in its row, and column."""
        reach = self.identity[:, 1:2] + JOINED * self.near
        along, down = (
            (self.near.diff(dim=axis).abs_() <= reach.unfold(axis, 2, 1).sum(-1))
            & (self.identity[:, 2:].diff(dim=axis) == 0).all(1, keepdim=True)
            for axis in (3, 2)
        )
        return along, down

    def tensors(self) -> dict[str, Tensor]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}


def batched(views: Sequence[View]) -> View:
    """One batch, which need not work out again what each view has."""
    if len(views) == 1:
        return views[0]
    batch = View(**{spec.name: torch.cat([getattr(view, spec.name) for view in views]) for spec in fields(View)})
    vars(batch)["identity"] = torch.cat([view.identity for view in views])
    return batch
