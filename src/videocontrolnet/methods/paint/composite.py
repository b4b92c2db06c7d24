"""Making each frame from the anchors on both sides of it, with no model."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import torch
from torch import Tensor

from videocontrolnet.geometry.antialiasing import antialias, antialias_creases
from videocontrolnet.geometry.filling import fill, surface_guide, upsample
from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import column, warp
from videocontrolnet.methods.paint.baking import Anchor, backdrop, baked
from videocontrolnet.methods.paint.layering import fixed_picture
from videocontrolnet.methods.paint.quality import ramp
from videocontrolnet.methods.paint.texture import Texture
from videocontrolnet.readers.cache import Cache
from videocontrolnet.surfaces.batching import batches
from videocontrolnet.surfaces.chains import own_track, tracks_to
from videocontrolnet.surfaces.correspondence import Track, correspond, some_joined
from videocontrolnet.surfaces.view import NEARLY, Passes, View, batched


class Compositor:
    def __init__(self, texture: Texture) -> None:
        self._texture, self._views = texture, texture.views
        self._plan, self._parameters = texture.plan, texture.parameters
        self._spans = max(1, self._views.count // self._parameters.gap[0])  # that are chained together
        self._chains = Cache(self._chain, 1)

    def frames(self, times: Sequence[int]) -> Iterator[Tensor]:
        """[3,H,W] each of those frames, which are in order."""
        plan, fixed = self._plan, {overlay.t for overlay in self._plan.overlays}
        coming = self._anchors(sorted({place for t in times if t not in fixed for place in plan.around(t)}))
        anchors: dict[int, Anchor] = {}
        for is_fixed, group in groupby(times, fixed.__contains__):
            if is_fixed:
                yield from map(self._fixed, group)
                continue
            for part in batches(list(group), self._views.count):
                anchors = {place: anchor for place, anchor in anchors.items() if place >= plan.around(part[0])[0]}
                while plan.around(part[-1])[1] not in anchors:
                    anchors.update([next(coming)])
                chained = [self._chained(t) for t in part]
                view = self._views.batch(part)
                yield from self._finished(part, view, *self._between(part, view, anchors, chained))

    def _fixed(self, t: int) -> Tensor:
        picture = fixed_picture(self._texture.store, t).to(self._views.device, non_blocking=True)
        if not self._texture.transparent:
            return picture[0]
        passes = self._views.passes([t])
        return (_bled(picture, passes) * (passes.alpha > 0))[0]

    def _anchors(self, places: Sequence[int]) -> Iterator[tuple[int, Anchor]]:
        for _, alike in groupby(places, lambda place: self._plan.overlays_at(self._plan.anchors[place])):
            for part in batches(list(alike), self._views.count):
                yield from zip(part, baked(self._texture, part), strict=True)

    def _chained(self, t: int) -> Sequence[Track | None]:
        """A frame's tracks to the anchors before and after it, if it needs any."""
        before, after = self._plan.around(t)
        if before == after:
            return [own_track(self._views[t]) if self._views.deforming(t, t) else None] * 2
        tracks = self._chains(before // self._spans)
        return [tracks.pop((self._plan.anchors[place], t), None) for place in (before, after)]

    def _chain(self, block: int) -> dict[tuple[int, int], Track]:
        """By anchor and frame, the tracks of the frames between a few anchors to those on both sides of them."""
        ends = pairwise(self._plan.anchors[block * self._spans :][: self._spans + 1])
        bending = [(first, last) for first, last in ends if self._views.deforming(first + 1, last - 1)]
        spans = [span for first, last in bending for span in ((first, last - 1), (last, first + 1))]
        return {(span[0], t): track for span, t, track in tracks_to(self._views, spans)}

    def _between(
        self, times: Sequence[int], view: View, anchors: dict[int, Anchor], chained: Sequence[Sequence[Track | None]]
    ) -> tuple[Tensor, Tensor]:
        """Those frames' paint, and where it is `unmoved`, from anchors that differ in how well they see a point."""
        parameters, around = self._parameters, [self._plan.around(t) for t in times]
        ends = [[self._plan.anchors[place] for place in places] for places in around]
        later = [(t - first) / max(1, last - first) for t, (first, last) in zip(times, ends, strict=True)]
        moving, own = any(map(self._views.moving, times)), view.clearance.clamp_max(1).add_(0.5)
        total = view.near.new_zeros(len(times), 4, *view.near.shape[-2:])
        mass, known = torch.zeros_like(view.near), torch.zeros_like(view.near)
        for side in range(1 + any(later)):
            source, fields = _gathered(anchors, [places[side] for places in around])
            found = correspond(view, source, some_joined([each[side] for each in chained]), moving, self._views.slip)
            (_, _, visible), lookup, jacobian = self._texture.checked(found, view, source)
            read = warp(fields, lookup)
            inner = read[:, 4:].clamp_max_(1)
            read[:, :3].lerp_(warp(fields[:, :3], lookup, "bicubic"), parameters.interpolation * inner)
            sharp = (singular_values(jacobian)[0] / parameters.sharp).clamp_(0.05, 1)
            weight = inner.add_(0.5).div_(own).clamp_max_(1).mul_(sharp).square_().mul_(visible)
            weight *= column(later if side else [1 - share for share in later], weight)
            total.addcmul_(read[:, :4], weight)
            mass, known = mass.add_(weight), known.maximum(visible)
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
            passes = self._views.passes([t])
            yield from finish(upsample(picture, thin, torch.cat([passes.near, passes.object], 1), stride), passes, 0)


def _gathered(anchors: dict[int, Anchor], places: Sequence[int]) -> tuple[View, Tensor]:
    """Those anchors' views, and their pictures with `unmoved` and clearance: a batch of one if they are the same."""
    views, pictures, unmoved = zip(
        *(anchors[place] for place in (places if places[0] < places[-1] else places[:1])), strict=True
    )
    view = batched(views)
    return view, torch.cat([torch.cat(pictures), torch.cat(unmoved), view.clearance], 1)


def _bled(picture: Tensor, passes: Passes) -> Tensor:
    """With the objects' own colour continued over transparent film, and so out to their soft edges."""
    return fill(picture, 1 - backdrop(passes).float(), 0 * passes.near)
