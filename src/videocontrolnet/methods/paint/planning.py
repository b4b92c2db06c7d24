"""Choosing keyframes that cover the shot, from a thumbnail of its geometry and the painter's band alone.

Anchors are both the frames to be served and the candidates. The one that serves them most is added, again and again:
so whole fresh views come first, and then the gaps between finished sides. A long shot is planned a window at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import column, warp
from videocontrolnet.methods.paint.anchors import choose_anchors, choose_root, importance
from videocontrolnet.methods.paint.lookups import Lookups
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Overlay, Plan, Planned
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp_number
from videocontrolnet.progress import Progress, Report
from videocontrolnet.surfaces.batching import batches
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.overlap import overlaps
from videocontrolnet.surfaces.segmentation import find_bodies
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.view import View, batched
from videocontrolnet.surfaces.views import Views

GAIN_PIXELS = 4_000_000  # that are weighed at once


@torch.no_grad()
def make_plan(
    survey: Survey, fixed: Sequence[int], band: float, alpha: bool, parameters: Parameters, report: Report
) -> Plan:
    """`fixed` frames have pictures of their own, and the first of them is the root. `band` is in picture widths."""
    bodies, first = find_bodies(survey, report), list(fixed) or [choose_root(survey)]
    views = Views(survey, bodies, band, alpha=alpha)
    anchors = choose_anchors(views, set(survey.cuts), sorted(first), parameters)
    cover = _Cover(Lookups(views, anchors, parameters), anchors, band, parameters)
    windows = list(_windows(anchors, first[0], parameters.window))
    for t in first:
        cover.add(t, wave=0)
    for done, window in enumerate(windows):
        report(Progress("Planning", done, len(windows)))
        cover.complete(window)
    layers = {}
    for window in sorted(windows, key=min):
        views.keep(window)
        layers |= {t: cover.layers(t) for t in window}
    keyframes = [
        Planned(chosen.t, chosen.wave, cover.beneath(id, layers[chosen.t]), None if id < len(first) else 0)
        for id, chosen in enumerate(cover.chosen)
    ]
    overlays = [cover.overlay(t, sorted(fixed), keyframes) for t in sorted(fixed)]
    report(Progress("Planning", len(windows), len(windows)))
    return Plan(tuple(keyframes), tuple(anchors), tuple(layers.values()), tuple(overlays), bodies)


def _windows(anchors: Sequence[int], root: int, most: int) -> Iterator[Sequence[int]]:
    """The root's first, and then in ever finer steps, so that the longest chain grows only with the log of length."""
    count = -(-len(anchors) // most)
    windows = [anchors[len(anchors) * k // count : len(anchors) * (k + 1) // count] for k in range(count)]
    first = next(k for k, window in enumerate(windows) if root in window)
    return (windows[k] for k in sorted(range(count), key=lambda k: -((k - first) & (first - k) or count)))


@dataclass(frozen=True)
class _Chosen:
    t: int
    wave: int
    view: View
    fresh: Tensor  # [1,1,H,W] where it betters the paint of earlier keyframes


class _Sources(NamedTuple):
    """A batch of views that paint might come from."""

    times: Sequence[int]
    view: View
    confidence: Tensor


class _Cover:
    def __init__(self, lookups: Lookups, anchors: Sequence[int], band: float, parameters: Parameters) -> None:
        self.chosen: list[_Chosen] = []
        self._lookups, self._views, self._anchors = lookups, lookups.views, anchors
        self._band, self._parameters = band, parameters
        frames, (long, short), (least, most) = len(self._views.shot), parameters.budget, parameters.few
        self._rate = max(long * frames, least, min(short * frames, most)) / frames
        self._keyframes = lru_cache(1)(self._batch_keyframes)

    def add(self, t: int, wave: int | None = None) -> None:
        """By default it joins the latest wave, unless it would paint much that a keyframe of that wave does."""
        view, parameters, ids = self._views[t], self._parameters, self._relevant(t)
        qualities = self._qualities(t, self._keyframes(ids))
        best = _best(qualities)
        if wave is None:
            wave = self.chosen[-1].wave
            earlier = sum(self.chosen[id].wave < wave for id in ids)
            shared = self._use(best) - self._use(_best(qualities[:earlier]))
            wave += wave == 0 or float(shared @ importance(view, parameters).flatten()) > parameters.independent
        self.chosen.append(_Chosen(t, wave, view, best.lt_(0.95).view_as(view.near)))

    def complete(self, window: Sequence[int]) -> None:
        """Add keyframes among these anchors until they are served, or the window's budget is spent."""
        parameters, candidates = self._parameters, self._sources(window)
        weights = torch.cat([importance(each.view, parameters).flatten(1) for each in candidates]) / 255
        use = torch.stack([self._levels(self._qualities(t, candidates)) for t in window])  # [anchor,candidate,N]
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

    def layers(self, t: int) -> tuple[int, ...]:
        """The keyframes whose own paint an anchor shows."""
        ids, shares = self._relevant(t), list[float]()
        for sources, found in self._correspond(t, self._keyframes(ids)):
            fresh = torch.cat([self.chosen[id].fresh for id in ids[len(shares) :][: len(sources.times)]])
            shares += warp(fresh, found.lookup).mul_(found.track.visible).mean((1, 2, 3)).tolist()
        ranked = sorted(zip(shares, ids, strict=True), reverse=True)[: self._parameters.layers]
        return tuple(
            sorted(id for part, id in ranked if part > self._parameters.contribution or self.chosen[id].t == t)
        )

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
        sources = self._sources([t, *others, *window] if window else [])
        if window:
            use = torch.stack([self._use(self._qualities(other, sources)) for other in window], 1)
            weights = torch.stack([importance(self._views[other], parameters).flatten() for other in window])
            have, wanted, use = use[0], use[1 : 1 + len(others)].amax(0), use[1 + len(others) :]
            for _ in range(parameters.patches):
                gains = ((use.minimum(wanted) - have).clamp_min_(0) * weights).sum((1, 2))
                if gains.max() < parameters.worth * len(window) / 4:
                    break
                have = have.maximum(use[best := int(gains.argmax())])
                keyframes.append(Planned(window[best], keyframes[-1].wave + 1, tuple(ids), ids[0]))
                ids.append(len(keyframes) - 1)
        return Overlay(t, tuple(ids))

    def _relevant(self, t: int) -> tuple[int, ...]:
        """The keyframes worth looking in: the nearest in time, and those whose cameras see most of the same."""
        most, ids = self._parameters.layers, range(len(self.chosen))
        if len(ids) <= most:
            return tuple(ids)
        seen = overlaps(self._views[t], [chosen.view for chosen in self.chosen]).argsort(descending=True, stable=True)
        nearest = sorted(ids, key=lambda id: abs(self.chosen[id].t - t))
        return tuple(sorted({*nearest[: most // 2], *seen[:most].tolist()}))

    def _served(self, t: int, window: Sequence[int], use: Tensor) -> Tensor:
        """[N] how well the keyframes serve an anchor. `use` is what is known already, of those in the window."""
        times = {id: self.chosen[id].t for id in self._relevant(t)}
        served = [use[window.index(other)] for other in times.values() if other in window]
        if others := tuple(id for id, other in times.items() if other not in window):
            served.append(self._levels(_best(self._qualities(t, self._keyframes(others)))))
        return torch.stack(served).amax(0)

    def _sources(self, times: Sequence[int], views: Sequence[View] | None = None) -> list[_Sources]:
        count, views = self._views.count, self._views.keep(times) if views is None else views
        parts = zip(batches(times, count), map(batched, batches(views, count)), strict=True)
        return [_Sources(part, view, confidence(view, self._band, self._parameters)) for part, view in parts]

    def _batch_keyframes(self, ids: tuple[int, ...]) -> list[_Sources]:
        return self._sources([self.chosen[id].t for id in ids], [self.chosen[id].view for id in ids])

    def _correspond(self, t: int, sources: Sequence[_Sources]) -> Iterator[tuple[_Sources, Correspondence]]:
        chained = iter(self._lookups.chained(t, [other for each in sources for other in each.times]))
        for each in sources:
            yield each, self._lookups.correspond([t], self._views[t], each.view, list(islice(chained, len(each.times))))

    def _qualities(self, t: int, sources: Sequence[_Sources]) -> Tensor:
        """[sources,N] how well paint from each would serve each pixel of an anchor, from 0 to 1."""
        parameters, own = self._parameters, confidence(self._views[t], self._band, self._parameters)
        qualities = [own.view(1, -1)[:0]]
        for each, found in self._correspond(t, sources):
            quality = (singular_values(found.jacobian)[0] / parameters.sharp).clamp_(0.02, 1).mul_(found.track.visible)
            quality *= cleanness(warp(each.confidence, found.lookup), own, parameters).clamp_max_(1)
            if not self._views.shot.exact_flow and not self._views.shot.solid:
                quality *= column([ramp_number(abs(other - t), parameters.estimated_life) for other in each.times], own)
            qualities.append(quality.flatten(1))
        return torch.cat(qualities)

    def _levels(self, quality: Tensor) -> Tensor:
        return self._use(quality).mul_(255).round_().byte()

    def _use(self, quality: Tensor) -> Tensor:
        return (quality / self._parameters.served).clamp_max(1).sqrt_()


def _gains(use: Tensor, have: Tensor, weights: Tensor) -> Tensor:
    """[anchor,candidate] what each candidate's `use` would add to what an anchor has."""
    rows = max(1, GAIN_PIXELS // use[0].numel())
    parts = zip(use.split(rows), have[:, None].split(rows), weights[..., None].split(rows), strict=True)
    return torch.cat([use.maximum(have).sub_(have).float() @ weights for use, have, weights in parts])[..., 0]


def _best(qualities: Tensor) -> Tensor:
    return qualities.amax(0) if len(qualities) else qualities.sum(0)
