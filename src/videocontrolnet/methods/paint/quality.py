"""How well paint serves a pixel. The plan and the paint are judged alike."""

import torch
from torch import Tensor

from videocontrolnet.methods.paint.parameters import Parameters, Ramp
from videocontrolnet.surfaces.view import View


def ramp(value: Tensor, ends: Ramp) -> Tensor:
    return ((value - ends[0]) / (ends[1] - ends[0])).clamp_(0, 1)


def ramp_number(value: float, ends: Ramp) -> float:
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1)


def confidence(view: View, band: float, parameters: Parameters) -> Tensor:
    """[B,1,H,W] in paint from a view: 0 on an outline, where it may hold the other side, and 1 a band away."""
    (width, height), (x, y) = view.size, view.grid.split(1, 1)
    border = torch.minimum(x.minimum(width - 1 - x), y.minimum(height - 1 - y))
    return (view.clearance / (band * width)).minimum(border / (band * width) + parameters.border).clamp_max_(1)


def cleanness(old: Tensor, new: Tensor, parameters: Parameters) -> Tensor:
    """One confidence over another."""
    return (old + parameters.leeway) / (new + parameters.leeway)
