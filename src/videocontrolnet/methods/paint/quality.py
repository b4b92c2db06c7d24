"""How well paint serves a pixel. The plan and the paint are judged alike."""

from functools import lru_cache

import torch
from torch import Tensor

from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.methods.paint.parameters import Parameters, Ramp
from videocontrolnet.surfaces.view import View


def ramp(value: Tensor, ends: Ramp) -> Tensor:
    return ((value - ends[0]) / (ends[1] - ends[0])).clamp_(0, 1)


def ramp_number(value: float, ends: Ramp) -> float:
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1)


def confidence(view: View, band: float, parameters: Parameters) -> Tensor:
    """[B,1,H,W] in paint from a view: 0 on an outline, where it may hold the other side, and 1 a band away."""
    width, height = view.size
    return (view.clearance / (band * width)).minimum(_border(height, width, band, parameters.border, view.near.device))


@lru_cache(4)
def _border(height: int, width: int, band: float, least: float, device: torch.device) -> Tensor:
    x, y = pixel_grid(height, width, device)
    return (torch.minimum(x.minimum(width - 1 - x), y.minimum(height - 1 - y)) / (band * width) + least).clamp_max_(1)


def cleanness(old: Tensor, new: Tensor, parameters: Parameters) -> Tensor:
    """One confidence over another."""
    return (old + parameters.leeway) / (new + parameters.leeway)
