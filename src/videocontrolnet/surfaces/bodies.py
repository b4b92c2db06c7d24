"""A shot's rigid bodies, and the pose of each in every frame that shows it. What stands still is one: the world."""

from dataclasses import dataclass, fields

import torch.nn.functional as F
from torch import Tensor

SLOTS = 16  # bodies that a frame can show
WORLD, SKY = 0, 1  # the slots that every frame fills. The sky is apart, since its flow is often only a guess
LOOSE = 255  # in place of a slot: the pixel moves with no body


@dataclass(frozen=True)
class Bodies:
    ids: Tensor  # [T,SLOTS] the body in each slot, or -1. Frames share a world's id only if their cameras are related
    poses: Tensor  # [T,SLOTS,4,4] float64, from each body to the thumbnail's points (see `geometry.reprojection`)
    slots: Tensor  # [T,h,w] uint8, the slot of each of the thumbnail's pixels
    deforming: Tensor  # [T] whether the frame shows surface that only chained flow can follow
    stride: Tensor  # [] pixels of the shot for each of the thumbnail's

    def tensors(self) -> dict[str, Tensor]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}


def moves(ids: Tensor, inverse_poses: Tensor, other_ids: Tensor, other_poses: Tensor) -> Tensor:
    """[B,SLOTS,3,4] the first rows of each slot's move to another frame, or 0 if that does not show the body."""
    same = (ids[:, :, None] == other_ids[:, None]) & (ids[:, :, None] >= 0)
    there = (same.to(other_poses.dtype) @ other_poses.flatten(2)).unflatten(2, (4, 4))
    return (there @ inverse_poses)[:, :, :3].float()


def rows_by_slot(table: Tensor, slot: Tensor, size: tuple[int, int]) -> Tensor:
    """[B,3,4,H,W] each pixel's move, from a table of `moves` and slots [B,1,N]. Slot SLOTS has none."""
    rows = F.pad(table.flatten(2).transpose(1, 2), (0, 1))
    return rows.gather(2, slot.expand(len(rows), 12, -1)).view(len(rows), 3, 4, size[1], size[0])
