"""A finished key: its picture, and where each of its pixels was first painted."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import bend, dilate
from videocontrolnet.geometry.warping import inside, sample
from videocontrolnet.methods.paint.views import View
from videocontrolnet.output.store import Store

SAME_DEPTH = 0.015


@dataclass
class Key:
    """Paint is always read from its origin, so however often it is handed on, it is resampled once."""

    t: int
    origin: Tensor  # [H,W] the t of the key that painted each pixel; -1 if none has
    offset: Tensor  # [2,H,W] from each pixel to its place in that key
    clearance: Tensor  # [H,W] pixels from that place to a silhouette
    near: Tensor  # [H,W] inverse depth
    still: Tensor  # [H,W] true where the surface moves with the camera alone
    picture: Tensor  # [C,H,W] paint, then the shot's own colour if it is used. No channels while planning

    def shows(self, place: Tensor, near: Tensor, view: View) -> Tensor:
        """Whether the points with these positions [2,...] and inverse depths are what the key sees there."""
        smooth, nearest = (sample(self.near[None], place, mode)[0] for mode in ("bilinear", "nearest"))
        level = view.same_depth(near, smooth, SAME_DEPTH) | view.same_depth(near, nearest, SAME_DEPTH)
        return level & inside(place, *self.near.shape)

    def home(self, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The origin, offset and clearance at positions [2,H,W]."""
        if self._all_own:
            return torch.full_like(place[0], self.t), torch.zeros_like(place), sample(self.clearance[None], place)[0]
        smooth, nearest = sample(self._fields[:3], place), sample(self._fields, place, "nearest")
        fields = nearest[:3].where(nearest[4] > 0, smooth)
        return nearest[3], fields[:2], fields[2]

    @cached_property
    def _all_own(self) -> bool:
        return bool((self.origin == self.t).all())

    @cached_property
    def _fields(self) -> Tensor:
        """[5,H,W] offset, clearance, origin, and the seams across which offsets must not be interpolated."""
        seams = dilate(jumps(self.origin, self.offset) > 1, 1)
        return torch.cat([self.offset, torch.stack([self.clearance, self.origin, seams])])

    @cached_property
    def origins(self) -> list[int]:
        return [int(t) for t in self.origin.unique().tolist() if t >= 0]

    def save(self, store: Store) -> None:
        store.save(stored_name(self.t), {spec.name: getattr(self, spec.name) for spec in fields(self)[1:]})

    @classmethod
    def load(cls, store: Store, t: int, device: torch.device) -> "Key":
        return cls(t, **{name: tensor.to(device) for name, tensor in store.load(stored_name(t)).items()})


def jumps(origin: Tensor, offset: Tensor) -> Tensor:
    """[H,W] how far apart, in pixels, each pixel and its neighbours were painted."""
    return bend(torch.cat([offset, origin[None] * 100])).amax(0)


def stored_name(t: int) -> str:
    return f"key-{t}"
