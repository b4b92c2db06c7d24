"""Choosing the root, and the anchors: frames so close in what they show that those between can be made from them."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import slopes
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.surfaces.bodies import SKY
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.view import View
from videocontrolnet.surfaces.views import Views

ZOOM = 0.15  # the change in log size that moves the root from the middle to where surfaces are largest


def importance(view: View, parameters: Parameters) -> Tensor:
    """[1,1,H,W] each pixel's share of attention: more for small and moving objects, and none where alpha hides."""
    moving = (view.slot > SKY) & (view.ids[0, 0] >= 0)
    _, group, sizes = (2 * view.object + moving).unique(return_inverse=True, return_counts=True)
    emphasis = (parameters.small * view.alpha.sum() / sizes[group]).sqrt().clamp(1, parameters.emphasis)
    weight = view.alpha * emphasis.where(view.near > 0, parameters.sky)
    return weight / weight.sum().clamp_min(1e-6)


def choose_anchors(views: Views, cuts: Collection[int], fixed: Sequence[int], parameters: Parameters) -> list[int]:
    """`fixed` frames, which are in order, are among them."""
    count = len(views.shot)
    anchors, change, usual = [0], 0.0, 1.0
    for t in range(1, count):
        if t - 1 in cuts:
            new, strain = 1.0, 0.0
        else:
            (flow, visible), weight = views.step(t, t - 1), importance(views[t], parameters)
            new = float((weight * ~visible).sum())
            strain = float((weight * slopes(flow).norm(dim=1, keepdim=True).clamp_max(1)).sum())
            change += float((weight * flow.abs().amax(1, keepdim=True)).sum()) / views.size[0]
        change += new + strain / 2
        longest = parameters.gap[change < parameters.unchanged]
        if 0 < (after := bisect_left(fixed, t)) < len(fixed):
            longest = min(longest, (fixed[after] - fixed[after - 1]) // parameters.fade_steps)
        due = change > parameters.change or t - anchors[-1] >= longest or new > 2 * usual + parameters.sudden
        if due or t in fixed or t in cuts or t == count - 1:
            anchors.append(t)
            change = 0.0
        usual = new
    return anchors


@torch.no_grad()
def choose_root(survey: Survey) -> int:
    """In the longest take, the frame in which surfaces are largest, or the middle one if they hardly grow or shrink."""
    edges = [0, *(cut + 1 for cut in survey.cuts), len(survey)]
    take, growth = max((range(*ends) for ends in pairwise(edges)), key=len), [0.0]
    for t in take[:-1]:
        flow, visible = survey.forward(t)
        spreading = (flow[0].diff(dim=1)[1:] + flow[1].diff(dim=0)[:, 1:])[visible[1:, 1:]] / 2
        growth.append(growth[-1] + (float(spreading.median()) if len(spreading) else 0.0))
    middle = len(take) // 2
    return take[middle if max(growth) - growth[middle] < ZOOM else growth.index(max(growth))]
