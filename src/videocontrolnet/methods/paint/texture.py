"""The stored keyframes as one texture, which any anchor can look at."""

from collections.abc import Iterator, Sequence

import torch

from videocontrolnet.geometry.warping import blur, warp
from videocontrolnet.methods.paint.layering import Keyframe, Paint, layered, seen_through
from videocontrolnet.methods.paint.light import Light
from videocontrolnet.methods.paint.lookups import Lookups
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Plan
from videocontrolnet.methods.paint.quality import ramp
from videocontrolnet.output.store import Store
from videocontrolnet.readers.cache import Cache
from videocontrolnet.shot import Shot
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.view import View
from videocontrolnet.surfaces.views import Views


class Texture:
    """Paint lies on every `stride`-th pixel of the shot. `band` is in picture widths."""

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
        self.plan, self.store, self.band, self.parameters = plan, store, band, parameters
        self.transparent, self.light = transparent and "alpha" in shot.passes, Light(lit, band, parameters)
        colour = lit or (not shot.exact_flow and "colour" in shot.passes)
        self.views = Views(shot, plan.bodies, band, stride, device, colour, transparent)
        self._lookups = Lookups(self.views, plan.anchors, parameters)
        self.keyframe = Cache(lambda id: Keyframe.load(store, id, device), self.views.capacity)

    def paint(self, t: int, ids: Sequence[int], limited: bool = True, far_side: bool = False) -> Paint:
        """Those keyframes as an anchor sees them."""
        view = self.views[t]
        paint = Paint.none(view)
        for keyframes, found in self.find(t, ids, limited):
            paint = layered(paint, keyframes, found)
            if far_side and self.views.shot.solid:
                paint = seen_through(paint, view, keyframes, found, self.parameters)
        return paint

    def find(self, t: int, ids: Sequence[int], limited: bool = True) -> Iterator[tuple[list[Keyframe], Correspondence]]:
        chained = self._lookups.chained(t, [self.plan.keyframes[id].t for id in ids], limited)
        for part in self._lookups.batches(len(ids)):
            keyframes = [self.keyframe(id) for id in ids[part]]
            sources = [keyframe.view for keyframe in keyframes]
            found = self._lookups.correspond(t, sources, chained[part])
            yield keyframes, self.checked(found, self.views[t], sources)

    def checked(self, found: Correspondence, view: View, sources: Sequence[View]) -> Correspondence:
        """With less visibility where estimated flow has led from one colour of the shot to another."""
        if self.views.shot.exact_flow or not view.colour.shape[1]:
            return found
        there, visible = warp(torch.cat([source.colour for source in sources]), found.lookup), found.track.visible
        change = blur((there - view.colour).abs_().mean(1, keepdim=True) * (visible > 0), 2)
        return found._replace(track=found.track._replace(visible=visible * ramp(change, self.parameters.colour_change)))
