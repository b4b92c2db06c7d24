"""A finished key: its picture, and where each of its pixels was first painted."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from videocontrolnet.output.store import Store

ORIGIN_GAP = 8  # sets origins so far apart that sampling takes a change of origin for a jump


@dataclass
class Key:
    """Paint is always read from its origin, so however often it is handed on, it is resampled once."""

    t: int
    origin: Tensor  # [H,W] the t of the key that painted each pixel; -1 if none has
    offset: Tensor  # [2,H,W] from each pixel to its place in that key
    clearance: Tensor  # [H,W] of that place from a silhouette
    near: Tensor  # [H,W] inverse depth
    still: Tensor  # [H,W] true where the surface moves with the camera alone
    picture: Tensor  # [C,H,W] paint, then the shot's own colour if it is used. No channels while planning

    @cached_property
    def home(self) -> Tensor:
        """[4,H,W] offset, origin and clearance, to be sampled at once."""
        return torch.cat([self.offset, self.origin[None] * ORIGIN_GAP, self.clearance[None] / 4])

    @cached_property
    def origins(self) -> list[int]:
        return [int(t) for t in self.origin.unique().tolist() if t >= 0]

    def save(self, store: Store) -> None:
        store.save(stored_name(self.t), {spec.name: getattr(self, spec.name) for spec in fields(self)[1:]})

    @classmethod
    def load(cls, store: Store, t: int, device: torch.device) -> "Key":
        return cls(t, **{name: tensor.to(device) for name, tensor in store.load(stored_name(t)).items()})


def stored_name(t: int) -> str:
    return f"key-{t}"
