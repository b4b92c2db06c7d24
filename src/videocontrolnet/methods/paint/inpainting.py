"""What a keyframe's painter is asked to keep of the old paint, and what is kept of the painter's picture."""

from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate
from videocontrolnet.geometry.filling import spread, surface_guide
from videocontrolnet.geometry.jacobians import excess, inverse
from videocontrolnet.geometry.warping import blur, smear
from videocontrolnet.methods.paint.layering import Keyframe, Paint
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp
from videocontrolnet.painters.protocol import Canvas
from videocontrolnet.surfaces.view import View


class _Verdict(NamedTuple):
    """On the old paint of each pixel, [1,1,H,W] from 0 to 1."""

    clean: Tensor  # it is there, and no nearer to an outline than new paint would be
    sharp: Tensor
    cover: Tensor  # it is to be replaced


def canvas_for(paint: Paint, view: View, band: float, parameters: Parameters) -> Canvas:
    """Sharp paint is held. The rest gets an undercoat of its own object's paint, which sets only its broad look."""
    clean, sharp, _ = _judge(paint, view, band, parameters)
    own, (behind, weight) = clean * paint.confidence, paint.far_side.split([3, 1], 1)
    weight = weight * (1 - own) * parameters.far_side
    coat = (paint.picture * own + behind * (1 - own) * parameters.far_side) / (own + weight).clamp_min(1e-6)
    coat, support = spread(coat, own + weight, surface_guide(view.near, view.object))
    hold = (clean * sharp > 0.5).float().maximum(parameters.undercoat * (support > parameters.support[1]))
    return Canvas(paint.picture.where(clean > 0.5, coat).clamp_(0, 1), hold)


def laid(picture: Tensor, paint: Paint, view: View, band: float, pixel: float, parameters: Parameters) -> Keyframe:
    """The painter's picture [1,3,H,W] of a view as a layer over the old paint. `pixel` is the painter's, in ours."""
    (_, sharp, cover), sure = _judge(paint, view, band, parameters), confidence(view, band, parameters)
    radius = max(1, round(parameters.feather * band * view.size[0] / 2))
    picture = _levelled(picture, paint, (1 - cover) * sure, view, 2 * radius, parameters)
    finer = ramp(dilate(paint.sharpness * (1 - cover), 2 * radius), parameters.outdone[::-1])
    cover = cover.maximum(blur(dilate(cover, radius), radius) * sure).lerp(cover * paint.found, finer)
    shown = cover.maximum(1 - paint.found)
    gap, weight = picture - parameters.renewal * paint.picture, paint.found * sure + 1e-3
    footprint = parameters.crossover * pixel * excess(inverse(paint.jacobian)).clamp_(-12, 12)
    broad, mass = smear(torch.cat([gap * weight, weight], 1), view.grid, footprint).split([3, 1], 1)
    detail = (gap - broad / mass) * weight * (1 - sharp)
    whole = (paint.picture + detail).lerp(picture, shown)
    return Keyframe(view, whole, detail, cover, paint.confidence.lerp(sure, shown))


def _judge(paint: Paint, view: View, band: float, parameters: Parameters) -> _Verdict:
    clean = cleanness(paint.confidence, confidence(view, band, parameters), parameters)
    clean = ramp(clean * (paint.sharpness * parameters.sharp).clamp_min(1), parameters.clean) * paint.found
    sharp = ramp(blur(paint.sharpness * paint.found, 1) / blur(paint.found, 1).clamp_min(1e-3), parameters.held)
    return _Verdict(clean, sharp, 1 - clean * (1 - (1 - sharp) * ramp(paint.densest, parameters.outdone)))


def _levelled(picture: Tensor, paint: Paint, kept: Tensor, view: View, radius: int, parameters: Parameters) -> Tensor:
    """The picture shifted smoothly, within each surface, to meet the paint that is kept with no step of colour."""
    step = blur((paint.picture - picture) * kept, radius) / blur(kept, radius).clamp_min(1e-6)
    step, support = spread(step, kept, surface_guide(view.near, view.object))
    return picture + step * ramp(support, parameters.support)
