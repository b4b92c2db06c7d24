"""Making each frame from the anchors on both sides of it, with no model."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from videocontrolnet.geometry.antialiasing import antialias, antialias_creases
from videocontrolnet.geometry.filling import fill, surface_guide, upsample
from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import warp
from videocontrolnet.methods.paint.baking import Anchor, backdrop, baked
from videocontrolnet.methods.paint.layering import fixed_picture
from videocontrolnet.methods.paint.lookups import batch_for, column
from videocontrolnet.methods.paint.quality import ramp
from videocontrolnet.methods.paint.texture import Texture
from videocontrolnet.readers.cache import Cache
from videocontrolnet.surfaces.chains import tracks_to
from videocontrolnet.surfaces.correspondence import NEARLY, Track, correspond, joined
from videocontrolnet.surfaces.view import Passes, View, batched


class Compositor:
    def __init__(self, texture: Texture) -> None:
        self._texture, self._views = texture, texture.views
        self._plan, self._parameters = texture.plan, texture.parameters
        self._anchor = Cache(partial(baked, texture), 2)

    def frames(self, times: Sequence[int]) -> Iterator[Tensor]:
        """[3,H,W] each of those frames, which are in order."""
        fixed, count = {overlay.t for overlay in self._plan.overlays}, batch_for(self._views.size, self._views.device)
        for places, group in groupby(times, self._plan.around):
            span = list(group)
            if span[0] in fixed:
                picture = fixed_picture(self._texture.store, span[0]).to(self._views.device)
                passes = self._views.passes(span[0])
                yield (_bled(picture, passes) * (passes.alpha > 0) if self._texture.transparent else picture)[0]
                continue
            ends = {self._plan.anchors[place]: self._anchor(place) for place in places}
            chained = [self._chained(end, span) for end in ends] if self._views.deforming(span[0], span[-1]) else []
            for part in (span[start : start + count] for start in range(0, len(span), count)):
                view = batched([self._views[t] for t in part])
                paint = self._between(part, view, ends, [joined([tracks.pop(t) for t in part]) for tracks in chained])
                yield from self._finished(part, view, *paint)

    def _chained(self, end: int, span: Sequence[int]) -> dict[int, Track]:
        """The tracks of those frames to an anchor."""
        farthest = max(span[0], span[-1], key=lambda t: abs(t - end))
        return {t: track for t, track in tracks_to(self._views, end, farthest) if t in span}

    def _between(
        self, times: Sequence[int], view: View, ends: dict[int, Anchor], chained: Sequence[Track]
    ) -> tuple[Tensor, Tensor]:
        """Those frames' paint, and where it is `unmoved`, from anchors that differ in how well they see a point."""
        parameters, length = self._parameters, max(1, max(ends) - min(ends))
        moving = any(map(self._views.moving, times))
        total = view.near.new_zeros(len(times), 4, *view.near.shape[-2:])
        mass, known = torch.zeros_like(view.near), torch.zeros_like(view.near)
        for side, (end, anchor) in enumerate(ends.items()):
            found = correspond(view, anchor.view, chained[side] if chained else None, moving, self._views.slip)
            (_, _, visible), lookup, jacobian = self._texture.checked(found, view, [anchor.view])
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
            picture = self._texture.light.applied(picture, passes)
            if self._texture.transparent:  # so that softening takes nothing from the backdrop
                picture = _bled(picture, passes)
            soft = antialias(picture, passes.near, passes.rim, passes.object)
            soft = antialias_creases(soft, passes.near) if passes is view else soft
            return soft.lerp_(picture, unmoved).clamp_(0, 1) * (passes.alpha > 0)

        if (stride := self._views.stride) == 1:
            yield from finish(paint, view, unmoved)
            return
        paint = antialias_creases(paint, view.near)  # before their steps are enlarged
        for t, picture, thin in zip(
            times, paint.split(1), torch.cat([view.near, view.object], 1).split(1), strict=True
        ):
            passes = self._views.passes(t)
            yield from finish(upsample(picture, thin, torch.cat([passes.near, passes.object], 1), stride), passes, 0)


def _bled(picture: Tensor, passes: Passes) -> Tensor:
    """With the objects' own colour continued over transparent film, and so out to their soft edges."""
    return fill(picture, 1 - backdrop(passes).float(), 0 * passes.near)
