"""The stored keyframes as one texture, which any anchor can look at."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.exposure import colour_change
from videocontrolnet.geometry.warping import blur, column, warp
from videocontrolnet.methods.paint.layering import Keyframe, Paint, layered, seen_through, stored_name
from videocontrolnet.methods.paint.light import Light
from videocontrolnet.methods.paint.lookups import Lookups
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Plan
from videocontrolnet.methods.paint.quality import ramp
from videocontrolnet.output.store import Store
from videocontrolnet.readers.cache import Cache
from videocontrolnet.shot import Shot
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.view import View, batched
from videocontrolnet.surfaces.views import Views

KEPT_PIXELS = (
    17_000_000  # of keyframes: an anchor's layers are read in turn, so a few too many would all be loaded anew
)

Layers = Sequence[Sequence[int]]
"""The ids of some keyframes for each anchor of a batch."""


class Target(NamedTuple):
    """A batch of anchors."""

    times: Sequence[int]
    view: View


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
        kept = min(max(KEPT_PIXELS // math.prod(self.views.size), 3), 2 * parameters.layers)
        self.keyframe, self._laid = Cache(self._load, kept), dict[int, dict[str, Tensor]]()

    def add(self, id: int, stored: dict[str, Tensor]) -> None:
        """Store a keyframe, and keep it as it would be loaded."""
        self.store.save(stored_name(id), stored)
        self._laid[id] = stored
        self.keyframe(id)

    def _load(self, id: int) -> Keyframe:
        tensors = self._laid.pop(id, None) or self.store.load(stored_name(id))
        return Keyframe.of({name: tensor.to(self.views.device, non_blocking=True) for name, tensor in tensors.items()})

    def target(self, times: Sequence[int]) -> Target:
        return Target(times, batched(self.views.keep(times)))

    def paint(
        self, target: Target, layers: Layers, paint: Paint, limited: bool = True, far_side: bool = False
    ) -> Paint:
        """Each anchor's own keyframes as it sees them, over some paint."""
        for id, keyframe, found in self.find(target, layers, limited):
            paint = layered(paint, keyframe, found)
            if far_side and self.views.shot.solid:
                behind = seen_through(target.view, keyframe, found, self.parameters)
                room = (1 - paint.far_side[:, 3:]).mul_(_among(id, layers, behind))
                paint = paint._replace(far_side=paint.far_side.addcmul(behind, room))
        return paint

    def find(
        self, target: Target, layers: Layers, limited: bool = True
    ) -> Iterator[tuple[int, Keyframe, Correspondence]]:
        """In each of the keyframes in turn. An anchor sees nothing of one that is not its own."""
        (times, view), planned = target, self.plan.keyframes
        chained = [
            dict(zip(ids, self._lookups.chained(t, [planned[id].t for id in ids], limited), strict=True))
            for t, ids in zip(times, layers, strict=True)
        ]
        for id in sorted({id for ids in layers for id in ids}):
            keyframe = self.keyframe(id)
            found = self._lookups.correspond(times, view, keyframe.view, [tracks.pop(id, None) for tracks in chained])
            if not all(id in ids for ids in layers):
                found.track.visible.mul_(_among(id, layers, view.near))
            yield id, keyframe, self.checked(found, view, keyframe.view)

    def checked(self, found: Correspondence, view: View, source: View) -> Correspondence:
        """With less visibility where estimated flow has led from one colour of the shot to another."""
        if self.views.shot.exact_flow or not view.colour.shape[1]:
            return found
        there, visible = warp(source.colour, found.lookup), found.track.visible
        change = blur(colour_change(view.colour, there, visible) * (visible > 0), 2)
        return found._replace(track=found.track._replace(visible=visible * ramp(change, self.parameters.colour_change)))


def _among(id: int, layers: Layers, like: Tensor) -> Tensor:
    return column([id in ids for ids in layers], like)
