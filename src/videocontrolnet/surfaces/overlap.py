"""A cheap guess at how much two views have in common, for choosing the few that are worth comparing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.surfaces.bodies import moves
from videocontrolnet.surfaces.view import View

PROBES = 12  # along the picture's width


def overlaps(view: View, others: Sequence[View]) -> Tensor:
    """[others] the share of a view that lies before each other camera, if still, less where its size differs."""
    ids, poses = (torch.cat([getattr(other, name)[:, :1] for other in others]) for name in ("ids", "poses"))
    rows = moves(view.ids[:, :1], view.inverse_poses[:, :1], ids, poses)[:, 0, :, :, None, None]
    stride = max(1, view.size[0] // PROBES)
    near = view.near[..., ::stride, ::stride] + 1e-9
    position, there = reproject(rows, view.grid[..., ::stride, ::stride], near)
    inside = ((position >= 0) & (position < position.new_tensor(view.size)[:, None, None])).all(1, keepdim=True)
    return (inside * near.minimum(there) / near.maximum(there)).mean((1, 2, 3))
