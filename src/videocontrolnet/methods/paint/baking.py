"""An anchor's whole picture: the texture with its holes filled, under any fixed pictures."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate, erode
from videocontrolnet.geometry.filling import OWN, fill, spread, surface_guide
from videocontrolnet.methods.paint.layering import Paint
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp
from videocontrolnet.methods.paint.texture import Texture
from videocontrolnet.surfaces.correspondence import NEARLY
from videocontrolnet.surfaces.view import Passes, View

SOFT_EDGE = 3  # pixels over which alpha may fall to 0 beside an object


class Anchor(NamedTuple):
    view: View
    picture: Tensor  # [1,3,H,W], with no hole
    unmoved: Tensor  # [1,1,H,W] where that is a fixed picture's own pixel, whose outlines are to stay as they are


def baked(texture: Texture, place: int) -> Anchor:
    t = texture.plan.anchors[place]
    view, paint = texture.views[t], texture.paint(t, texture.plan.layers[place])
    mixed = torch.where(dilate(backdrop(view), 1), OWN, texture.parameters.mixed)
    on_rim = paint.confidence * texture.band * view.size[0] < 0.95  # made less than a pixel from an outline
    known = _clean(texture, paint, view) * mixed.where(on_rim, 1)
    known = known.clamp_min_(OWN / 2) * ramp(paint.found, (0, NEARLY))
    picture = fill(paint.picture, known, surface_guide(view.near, view.object))
    return _overlaid(texture, place, Anchor(view, picture, torch.zeros_like(known)))


def backdrop(view: Passes) -> Tensor:
    """[B,1,H,W] the pixels of transparent film, with those that an object only brushes."""
    return (erode(view.alpha, SOFT_EDGE) == 0) & ((view.near == 0) | (view.alpha < 0.5))


def _clean(texture: Texture, paint: Paint, view: View) -> Tensor:
    own = confidence(view, texture.band, texture.parameters)
    return ramp(cleanness(paint.confidence, own, texture.parameters), texture.parameters.doubtful)


def _overlaid(texture: Texture, place: int, anchor: Anchor) -> Anchor:
    """The anchor with the fixed pictures, wherever one of them shows the surface. Two fade into one another."""
    plan, parameters, (view, base, unmoved) = texture.plan, texture.parameters, anchor
    t = plan.anchors[place]
    if not (overlays := plan.overlays_at(t)):
        return anchor
    pictures = [next(texture.find(t, overlay.keyframes[:1]))[1].track for overlay in overlays]
    shown, picture = torch.cat([track.visible for track in pictures]).amax(0, keepdim=True) > 0, base
    times = [overlay.t for overlay in overlays]
    for overlay, track in zip(overlays, pictures, strict=True):
        paint = texture.paint(t, overlay.keyframes[: 1 if t == overlay.t else None])
        still = ((track.position - view.grid).abs().amax(1, keepdim=True) < 0.5) * (track.visible > 0).float()
        cover = paint.found * _clean(texture, paint, view) * ramp(paint.sharpness, parameters.overlaid)
        if len(overlays) == 1:
            weight = still.clamp_min(1 - abs(place - bisect_left(plan.anchors, overlay.t)) / parameters.fade)
            change = cover * (paint.picture - base)
        else:  # what neither shows takes the change of colour from its own surface
            weight = torch.full_like(still, np.interp(t, times, [each == overlay.t for each in times]))
            change, support = spread(paint.picture - base, cover * shown, surface_guide(view.near, view.object))
            change *= ramp(support, parameters.support)
        picture, unmoved = picture + weight * change, unmoved + weight * cover * still
    return Anchor(view, picture, unmoved)
