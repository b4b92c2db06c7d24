"""The greedy cover: anchors are both the frames to be served and the candidates for keyframes.

The one that serves them most is added, again and again: so whole fresh views come first, and then the gaps between
finished sides.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import column, warp
from videocontrolnet.methods.paint.anchors import importance
from videocontrolnet.methods.paint.lookups import Lookups
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Overlay, Planned
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp_number
from videocontrolnet.surfaces.batching import batch_for, batches
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.overlap import overlaps
from videocontrolnet.surfaces.view import View, batched

LIGHTER = 16  # pixels whose gain is weighed in the memory that finding one point takes


class _Frames(NamedTuple):
    """A batch of anchors."""

    times: Sequence[int]
    view: View
    confidence: Tensor


class _Chosen(NamedTuple):
    t: int
    wave: int
    fresh: Tensor  # [1,1,H,W] bool, where it betters the paint of earlier keyframes


class Cover:
    def __init__(self, lookups: Lookups, anchors: Sequence[int], band: float, parameters: Parameters) -> None:
        self.chosen: list[_Chosen] = []
        self._lookups, self._views, self._anchors = lookups, lookups.views, anchors
        self._band, self._parameters = band, parameters
        frames, (long, short), (least, most) = len(self._views.shot), parameters.budget, parameters.few
        self._rate = max(long * frames, least, min(short * frames, most)) / frames

    def add(self, t: int, wave: int | None = None) -> None:
        """By default it joins the latest wave, unless it would paint much that a keyframe of that wave does."""
        (alone,), parameters, ids = self._batches([t]), self._parameters, self._relevant(t)
        view, qualities = self._views[t], self._qualities(alone, self._keyframes(ids))[0]
        best = _best(qualities)
        if wave is None:
            wave = self.chosen[-1].wave
            earlier = sum(self.chosen[id].wave < wave for id in ids)
            shared = self._use(best) - self._use(_best(qualities[:earlier]))
            wave += wave == 0 or float(shared @ importance(view, parameters).flatten()) > parameters.independent
        self.chosen.append(_Chosen(t, wave, (best < 0.95).view_as(view.near)))

    def complete(self, window: Sequence[int]) -> None:
        """Add keyframes among these anchors until they are served, or the window's budget is spent."""
        parameters, (use, weights) = self._parameters, self._uses(window, window)
        have = torch.stack([self._served(t, window, own) for t, own in zip(window, use, strict=True)])
        edges = torch.tensor([window[0] - 1, *window, window[-1] + 1])
        spans, budget = (edges[2:] - edges[:-2]) / 2, self._rate * (window[-1] - window[0] + 1)
        while True:
            lack = ((255 - have) * weights).sum(1)
            spent = sum(window[0] <= chosen.t <= window[-1] for chosen in self.chosen) + 1 > budget
            needy, gains = lack > (parameters.bad if spent else parameters.poor), _gains(use, have, weights)
            wanted = (spans * needy) @ gains
            best = int(((spans * (needy + 0.2)) @ gains).argmax())
            if wanted[best] < parameters.worth:
                best = int(wanted.argmax())
            if wanted[best] < parameters.worth:
                return
            self.add(window[best])
            have = have.maximum(use[:, best])

    def layers(self, times: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """The keyframes whose own paint each of a batch of anchors shows."""
        parameters, relevant = self._parameters, [self._relevant(t) for t in times]
        ids = sorted(set(chain(*relevant)))
        found = self._correspond(self._batches(times)[0], self._batches([self.chosen[id].t for id in ids], count=1))
        shares = [
            warp(self.chosen[id].fresh.float(), each.lookup).mul_(each.track.visible).mean((1, 2, 3))
            for id, each in zip(ids, found, strict=True)
        ]
        for t, own, row in zip(times, relevant, torch.stack(shares, 1).tolist(), strict=True):
            ranked = sorted((pair for pair in zip(row, ids, strict=True) if pair[1] in own), reverse=True)
            shown = (
                id
                for part, id in ranked[: parameters.layers]
                if part > parameters.contribution or self.chosen[id].t == t
            )
            yield tuple(sorted(shown))

    def beneath(self, id: int, layers: Sequence[int]) -> tuple[int, ...]:
        """The earlier layers of a keyframe. What bends is also followed to the nearest on each side, however far."""
        t, found = self.chosen[id].t, {other for other in layers if other < id}
        if self._views.deforming(t, t):
            gaps = {other: self.chosen[other].t - t for other in range(id)}
            for way in (1, -1):
                side = [other for other, gap in gaps.items() if way * gap > 0]
                found.update(sorted(side, key=lambda other: abs(gaps[other]))[:1])
        return tuple(sorted(found))

    def overlay(self, t: int, fixed: Sequence[int], keyframes: list[Planned]) -> Overlay:
        """A fixed picture's overlay, whose keyframes are added to the list."""
        place, parameters = fixed.index(t), self._parameters
        ids = [0] if t == keyframes[0].t else [len(keyframes)]
        keyframes += [Planned(t, keyframes[-1].wave + 1, (), None)] * (ids != [0])
        others = [other for other in fixed[max(0, place - 1) : place + 2] if other != t]
        low, high = (fixed[place - 1] if place else 0), (fixed[place + 1 :] or self._anchors[-1:])[0]
        between = [other for other in self._anchors if low <= other <= high] if others else []
        window = between[:: len(between) // parameters.window + 1]
        if window:
            use, weights = self._uses(window, [t, *others, *window])
            have, wanted = use[:, 0], use[:, 1 : 1 + len(others)].amax(1, keepdim=True)
            use = use[:, 1 + len(others) :]
            for _ in range(parameters.patches):
                gains = _gains(use.minimum(wanted), have, weights).sum(0)
                if gains.max() < parameters.worth * len(window) / 4:
                    break
                have = have.maximum(use[:, best := int(gains.argmax())])
                keyframes.append(Planned(window[best], keyframes[-1].wave + 1, tuple(ids), ids[0]))
                ids.append(len(keyframes) - 1)
        return Overlay(t, tuple(ids))

    def _relevant(self, t: int) -> tuple[int, ...]:
        """The keyframes worth looking in: the nearest in time, and those whose cameras see most of the same."""
        most, ids = self._parameters.layers, range(len(self.chosen))
        if len(ids) <= most:
            return tuple(ids)
        shares = overlaps(self._views[t], *self._views.bodies_at([chosen.t for chosen in self.chosen]))
        seen = shares.argsort(descending=True, stable=True)
        nearest = sorted(ids, key=lambda id: abs(self.chosen[id].t - t))
        return tuple(sorted({*nearest[: most // 2], *seen[:most].tolist()}))

    def _uses(self, times: Sequence[int], candidates: Sequence[int]) -> tuple[Tensor, Tensor]:
        """[times,candidates,N] how well each would serve those anchors, in 255 levels; [times,N] a level's worth."""
        sources, count, pixels = self._batches(candidates, count=1), self._views.count, math.prod(self._views.size)
        use, weights = torch.empty(len(times), len(sources), pixels, dtype=torch.uint8), torch.empty(len(times), pixels)
        for part, own, weight in zip(batches(times, count), use.split(count), weights.split(count), strict=True):
            (targets,) = self._batches(part)
            own.copy_(self._qualities(targets, sources, self._levels))
            weight.copy_(importance(targets.view, self._parameters).flatten(1))
        return use, weights.div_(255)

    def _served(self, t: int, window: Sequence[int], use: Tensor) -> Tensor:
        """[N] how well the keyframes serve an anchor. `use` is what is known already, of those in the window."""
        times = {id: self.chosen[id].t for id in self._relevant(t)}
        served = [use[window.index(other)] for other in times.values() if other in window]
        if others := tuple(id for id, other in times.items() if other not in window):
            served.append(self._qualities(self._batches([t])[0], self._keyframes(others), self._levels)[0].amax(0))
        return torch.stack(served).amax(0)

    def _batches(self, times: Sequence[int], count: int = 0) -> list[_Frames]:
        count, views = count or self._views.count, self._views.keep(times)
        parts = zip(batches(times, count), map(batched, batches(views, count)), strict=True)
        return [_Frames(part, view, confidence(view, self._band, self._parameters)) for part, view in parts]

    def _keyframes(self, ids: tuple[int, ...]) -> list[_Frames]:
        return self._batches([self.chosen[id].t for id in ids])

    def _correspond(self, targets: _Frames, sources: Sequence[_Frames]) -> Iterator[Correspondence]:
        """With each batch of sources. Either that or the targets are a batch of one."""
        others = [t for each in sources for t in each.times]
        chained = [iter(self._lookups.chained(t, others)) for t in targets.times]
        for each in sources:
            tracks = [next(own) for own in chained for _ in each.times]
            yield self._lookups.correspond(targets.times, targets.view, each.view, tracks)

    def _qualities(
        self, targets: _Frames, sources: Sequence[_Frames], scale: Callable[[Tensor], Tensor] = Tensor.float
    ) -> Tensor:
        """[targets,sources,N] how well paint from each source would serve each pixel, from 0 to 1, on some scale."""
        parameters, own = self._parameters, targets.confidence
        qualities = [scale(own.flatten(2)[:, :0])]
        for each, found in zip(sources, self._correspond(targets, sources), strict=True):
            quality = (singular_values(found.jacobian)[0] / parameters.sharp).clamp_(0.02, 1).mul_(found.track.visible)
            quality *= cleanness(warp(each.confidence, found.lookup), own, parameters).clamp_max_(1)
            if not self._views.shot.exact_flow and not self._views.shot.solid:
                gaps = (abs(other - t) for t in targets.times for other in each.times)
                quality *= column([ramp_number(gap, parameters.estimated_life) for gap in gaps], own)
            qualities.append(scale(quality).view(len(own), len(each.times), -1))
        return torch.cat(qualities, 1)

    def _levels(self, quality: Tensor) -> Tensor:
        return self._use(quality).mul_(255).round_().byte()

    def _use(self, quality: Tensor) -> Tensor:
        return (quality / self._parameters.served).clamp_max(1).sqrt_()


def _gains(use: Tensor, have: Tensor, weights: Tensor) -> Tensor:
    """[anchor,candidate] what each candidate's `use` would add to what an anchor has."""
    rows = batch_for((use.shape[1], use.shape[2] // LIGHTER + 1), use.device)
    parts = zip(use.split(rows), have[:, None].split(rows), weights[..., None].split(rows), strict=True)
    return torch.cat([use.maximum(have).sub_(have).float() @ weights for use, have, weights in parts])[..., 0]


def _best(qualities: Tensor) -> Tensor:
    return qualities.amax(0) if len(qualities) else qualities.sum(0)
