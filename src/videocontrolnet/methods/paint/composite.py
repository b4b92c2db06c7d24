"""Making frames of keyframes, with no model: anchors from all the layers, and each other frame from two anchors."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from videocontrolnet.geometry.antialiasing import antialias, antialias_creases
from videocontrolnet.geometry.edges import dilate, erode
from videocontrolnet.geometry.filling import OWN, fill, spread, surface_guide, upsample
from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import blur, warp
from videocontrolnet.methods.paint.layering import Keyframe, Paint, layered, seen_through
from videocontrolnet.methods.paint.light import Light
from videocontrolnet.methods.paint.lookups import Lookups, batch_for, column
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Plan
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp
from videocontrolnet.output.store import Store
from videocontrolnet.readers.cache import Cache
from videocontrolnet.shot import Shot
from videocontrolnet.surfaces.chains import tracks_to
from videocontrolnet.surfaces.correspondence import NEARLY, Correspondence, Track, correspond, joined
from videocontrolnet.surfaces.view import Passes, View, batched
from videocontrolnet.surfaces.views import Views

SOFT_EDGE = 3  # pixels over which alpha may fall to 0 beside an object


def fixed_name(t: int) -> str:
    """In the store, of a picture that stands unchanged at its frame."""
    return f"fixed-{t}"


class _Anchor(NamedTuple):
    view: View
    picture: Tensor  # [1,3,H,W], with no hole
    unmoved: Tensor  # [1,1,H,W] where that is a fixed picture's own pixel, whose outlines are to stay as they are


class Compositor:
    """Paint is composited on every `stride`-th pixel of the shot. `band` is in picture widths."""

    def __init__(
        self,
        shot: Shot,
        plan: Plan,
        store: Store,
        band: float,
        parameters: Parameters,
        stride: int,
        device: torch.device,
        transparent: bool,
        lit: bool,
    ) -> None:
        self._plan, self._store, self._band, self._parameters = plan, store, band, parameters
        self._transparent, self.light = transparent and "alpha" in shot.passes, Light(lit, band, parameters)
        colour = lit or (not shot.exact_flow and "colour" in shot.passes)
        self.views = Views(shot, plan.bodies, band, stride, device, colour, transparent)
        self._lookups = Lookups(self.views, plan.anchors, parameters)
        self.keyframe = Cache(lambda id: Keyframe.load(store, id, device), self.views.capacity)
        self._anchor = Cache(self._bake, 2)

    def paint(self, t: int, ids: Sequence[int], limited: bool = True, far_side: bool = False) -> Paint:
        """Those keyframes as an anchor sees them."""
        view = self.views[t]
        paint = Paint.none(view)
        for keyframes, found in self._find(t, ids, limited):
            paint = layered(paint, keyframes, found)
            if far_side and self.views.shot.solid:
                paint = seen_through(paint, view, keyframes, found, self._parameters)
        return paint

    def frames(self, times: Sequence[int]) -> Iterator[Tensor]:
        """[3,H,W] each of those frames, which are in order."""
        fixed, count = {overlay.t for overlay in self._plan.overlays}, batch_for(self.views.size, self.views.device)
        for places, group in groupby(times, self._plan.around):
            span = list(group)
            if span[0] in fixed:
                picture = next(iter(self._store.load(fixed_name(span[0])).values())).to(self.views.device)
                passes = self.views.passes(span[0])
                yield (_bled(picture, passes) * (passes.alpha > 0) if self._transparent else picture)[0]
                continue
            ends = {self._plan.anchors[place]: self._anchor(place) for place in places}
            chained = [self._chained(end, span) for end in ends] if self.views.deforming(span[0], span[-1]) else []
            for part in (span[start : start + count] for start in range(0, len(span), count)):
                view = batched([self.views[t] for t in part])
                paint = self._between(part, view, ends, [joined([tracks.pop(t) for t in part]) for tracks in chained])
                yield from self._finished(part, view, *paint)

    def _find(
        self, t: int, ids: Sequence[int], limited: bool = True
    ) -> Iterator[tuple[list[Keyframe], Correspondence]]:
        chained = self._lookups.chained(t, [self._plan.keyframes[id].t for id in ids], limited)
        for part in self._lookups.batches(len(ids)):
            keyframes = [self.keyframe(id) for id in ids[part]]
            sources = [keyframe.view for keyframe in keyframes]
            found = self._lookups.correspond(t, sources, chained[part])
            yield keyframes, self._checked(found, self.views[t], sources)

    def _bake(self, place: int) -> _Anchor:
        t = self._plan.anchors[place]
        view, paint = self.views[t], self.paint(t, self._plan.layers[place])
        mixed = torch.where(dilate(_backdrop(view), 1), OWN, self._parameters.mixed)
        on_rim = paint.confidence * self._band * view.size[0] < 0.95  # made less than a pixel from an outline
        known = self._clean(paint, view) * mixed.where(on_rim, 1)
        known = known.clamp_min_(OWN / 2) * ramp(paint.found, (0, NEARLY))
        picture = fill(paint.picture, known, surface_guide(view.near, view.object))
        return self._overlaid(place, _Anchor(view, picture, torch.zeros_like(known)))

    def _clean(self, paint: Paint, view: View) -> Tensor:
        own = confidence(view, self._band, self._parameters)
        return ramp(cleanness(paint.confidence, own, self._parameters), self._parameters.doubtful)

    def _overlaid(self, place: int, anchor: _Anchor) -> _Anchor:
        """The anchor with the fixed pictures, wherever one of them shows the surface. Two fade into one another."""
        plan, parameters, (view, base, unmoved) = self._plan, self._parameters, anchor
        t = plan.anchors[place]
        if not (overlays := plan.overlays_at(t)):
            return anchor
        pictures = [next(self._find(t, overlay.keyframes[:1]))[1].track for overlay in overlays]
        shown, picture = torch.cat([track.visible for track in pictures]).amax(0, keepdim=True) > 0, base
        times = [overlay.t for overlay in overlays]
        for overlay, track in zip(overlays, pictures, strict=True):
            paint = self.paint(t, overlay.keyframes[: 1 if t == overlay.t else None])
            still = ((track.position - view.grid).abs().amax(1, keepdim=True) < 0.5) * (track.visible > 0).float()
            cover = paint.found * self._clean(paint, view) * ramp(paint.sharpness, parameters.overlaid)
            if len(overlays) == 1:
                weight = still.clamp_min(1 - abs(place - bisect_left(plan.anchors, overlay.t)) / parameters.fade)
                change = cover * (paint.picture - base)
            else:  # what neither shows takes the change of colour from its own surface
                weight = torch.full_like(still, np.interp(t, times, [each == overlay.t for each in times]))
                change, support = spread(paint.picture - base, cover * shown, surface_guide(view.near, view.object))
                change *= ramp(support, parameters.support)
            picture, unmoved = picture + weight * change, unmoved + weight * cover * still
        return _Anchor(view, picture, unmoved)

    def _chained(self, end: int, span: Sequence[int]) -> dict[int, Track]:
        """The tracks of those frames to an anchor."""
        farthest = max(span[0], span[-1], key=lambda t: abs(t - end))
        return {t: track for t, track in tracks_to(self.views, end, farthest) if t in span}

    def _between(
        self, times: Sequence[int], view: View, ends: dict[int, _Anchor], chained: Sequence[Track]
    ) -> tuple[Tensor, Tensor]:
        """Those frames' paint, and where it is `unmoved`, from anchors that differ in how well they see a point."""
        parameters, length = self._parameters, max(1, max(ends) - min(ends))
        moving = any(map(self.views.moving, times))
        total = view.near.new_zeros(len(times), 4, *view.near.shape[-2:])
        mass, known = torch.zeros_like(view.near), torch.zeros_like(view.near)
        for side, (end, anchor) in enumerate(ends.items()):
            found = correspond(view, anchor.view, chained[side] if chained else None, moving, self.views.slip)
            (_, _, visible), lookup, jacobian = self._checked(found, view, [anchor.view])
            fields = warp(torch.cat([anchor.picture, anchor.unmoved, anchor.view.clearance], 1), lookup)
            inner = fields[:, 4:].clamp_max(1)
            fields[:, :3].lerp_(warp(anchor.picture, lookup, "bicubic"), parameters.interpolation * inner)
            sharp = (singular_values(jacobian)[0] / parameters.sharp).clamp_(0.05, 1)
            clean = ((inner + 0.5) / (view.clearance.clamp_max(1) + 0.5)).clamp_max_(1)
            weight = visible * (sharp * clean).square_() * column([1 - abs(t - end) / length for t in times], clean)
            total.addcmul_(fields[:, :4], weight)
            mass, known = mass + weight, known.maximum(visible)
        picture, unmoved = total.div_(mass.clamp_min_(1e-12)).split([3, 1], 1)
        return fill(picture, ramp(known, (0, NEARLY)), surface_guide(view.near, view.object)), unmoved

    def _finished(self, times: Sequence[int], view: View, paint: Tensor, unmoved: Tensor) -> Iterator[Tensor]:
        """Those frames at the shot's size, lit, and with soft silhouettes."""

        def finish(picture: Tensor, passes: Passes, unmoved: Tensor | float) -> Tensor:
            picture = self.light.applied(picture, passes)
            if self._transparent:  # so that softening takes nothing from the backdrop
                picture = _bled(picture, passes)
            picture = antialias(picture, passes.near, passes.rim).lerp_(picture, unmoved).clamp_(0, 1)
            return picture * (passes.alpha > 0)

        paint = antialias_creases(paint, view.near).lerp_(paint, unmoved)
        if (stride := self.views.stride) == 1:
            yield from finish(paint, view, unmoved)
            return
        for t, picture, thin in zip(
            times, paint.split(1), torch.cat([view.near, view.object], 1).split(1), strict=True
        ):
            passes = self.views.passes(t)
            yield from finish(upsample(picture, thin, torch.cat([passes.near, passes.object], 1), stride), passes, 0)

    def _checked(self, found: Correspondence, view: View, sources: Sequence[View]) -> Correspondence:
        """With less visibility where estimated flow has led from one colour of the shot to another."""
        if self.views.shot.exact_flow or not view.colour.shape[1]:
            return found
        there, visible = warp(torch.cat([source.colour for source in sources]), found.lookup), found.track.visible
        change = blur((there - view.colour).abs_().mean(1, keepdim=True) * (visible > 0), 2)
        return found._replace(
            track=found.track._replace(visible=visible * ramp(change, self._parameters.colour_change))
        )


def _backdrop(view: Passes) -> Tensor:
    """[B,1,H,W] the pixels of transparent film, with those that an object only brushes."""
    return (erode(view.alpha, SOFT_EDGE) == 0) & ((view.near == 0) | (view.alpha < 0.5))


def _bled(picture: Tensor, passes: Passes) -> Tensor:
    """With the objects' own colour continued over transparent film, and so out to their soft edges."""
    return fill(picture, 1 - _backdrop(passes).float(), 0 * passes.near)
