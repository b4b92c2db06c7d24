"""A cheap guess at how much two views have in common, for choosing the few that are worth comparing."""

from torch import Tensor

from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.surfaces.bodies import moves
from videocontrolnet.surfaces.view import View

PROBES = 12  # along the picture's width


def overlaps(view: View, ids: Tensor, poses: Tensor) -> Tensor:
    """[B] the share of a view, if still, before the cameras of these ids and poses; less where its size differs."""
    rows = moves(view.ids[:, :1], view.inverse_poses[:, :1], ids[:, :1], poses[:, :1])[:, 0, :, :, None, None]
    stride = max(1, view.size[0] // PROBES)
    near = view.near[..., ::stride, ::stride] + 1e-9
    position, there = reproject(rows, view.grid[..., ::stride, ::stride], near)
    inside = ((position >= 0) & (position < position.new_tensor(view.size)[:, None, None])).all(1, keepdim=True)
    return (inside * near.minimum(there) / near.maximum(there)).mean((1, 2, 3))
