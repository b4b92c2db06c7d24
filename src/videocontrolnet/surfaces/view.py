"""One frame's geometry as a value: all that is needed to find its points in another frame, or another's in it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.edges import dilate, slopes
from videocontrolnet.geometry.jacobians import Stencil, stencil
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.surfaces.bodies import SKY

SAME_DEPTH = 0.006  # the share by which a point's inverse depth may miss, beside its surface's slope
JOINED = 0.02  # and by which that of two neighbours may differ
NEARLY = 0.5  # the visibility of a point that is found by a body which it only nearly moves with
BESIDE = 0.1  # picture widths from something that bends, within which a point may be part of it
OBJECTS = 4099  # a prime, by which a body and an Object Index make one label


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
    def slot_index(self) -> Tensor:
        """[B,1,N] `slot`, to gather by."""
        return self.slot.flatten(2).long()

    @cached_property
    def inverse_poses(self) -> Tensor:
        return torch.linalg.inv_ex(self.poses).inverse

    @property
    def body(self) -> Tensor:
        """The id of each pixel's body, or -1."""
        return F.pad(self.ids, (0, 1), value=-1).float().gather(1, self.slot.flatten(1).long()).view_as(self.near)

    @cached_property
    def identity(self) -> Tensor:
        """[B,3,H,W] what a point is recognised by: inverse depth, how far that may miss, and its object and body."""
        most = torch.add(0.1 * self.near, dilate(self.near, 1), alpha=0.01)
        slack = slopes(self.near).abs_().sum(1, keepdim=True).minimum(most).add_(self.near, alpha=SAME_DEPTH)
        return torch.cat([self.near, slack, self.object.add(self.body, alpha=OBJECTS)], 1)

    @cached_property
    def certainty(self) -> Tensor:
        """The visibility of a point that is found by its body."""
        return self.rigid.float().maximum(NEARLY * (self.slot > SKY))

    @cached_property
    def beside_bending(self) -> Tensor:
        return dilate(~self.rigid, round(BESIDE * self.size[0]))

    @cached_property
    def joins(self) -> tuple[Tensor, Tensor]:
        """[B,1,H,W-1] and [B,1,H-1,W]: 1 where a pixel lies on one surface with the next in its row, and column."""
        reach, label = self.identity[:, 1:2].add(self.near, alpha=JOINED), self.identity[:, 2:]

        def joined(axis: int) -> Tensor:
            count = reach.shape[axis] - 1
            close = self.near.diff(dim=axis).abs_().le_(reach.narrow(axis, 0, count) + reach.narrow(axis, 1, count))
            return close.mul_(label.diff(dim=axis).eq_(0))

        return joined(3), joined(2)

    @cached_property
    def stencil(self) -> Stencil:
        return stencil(*self.joins)

    def tensors(self) -> dict[str, Tensor]:
        return {spec.name: getattr(self, spec.name) for spec in fields(View)}

    def split(self) -> list["View"]:
        """Each frame of the batch."""
        return [_known(*parts) for parts in zip(*(field.split(1) for field in _parts(self)), strict=True)]


def batched(views: Sequence[View]) -> View:
    """One batch, which need not work out again what each view is recognised by. What else it works out is its own."""
    return _known(
        *(torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*map(_parts, views), strict=True))
    )


def _parts(view: View) -> tuple[Tensor, ...]:
    return view.identity, *view.tensors().values()


def _known(identity: Tensor, *parts: Tensor) -> View:
    view = View(*parts)
    vars(view)["identity"] = identity
    return view
