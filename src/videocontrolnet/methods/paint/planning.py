"""Choosing keyframes that cover the shot, from a thumbnail of its geometry and the painter's band alone.

Anchors are both the frames to be served and the candidates. The one that serves them most is added, again and again:
so whole fresh views come first, and then the gaps between finished sides. A long shot is planned a window at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from videocontrolnet.geometry.jacobians import singular_values
from videocontrolnet.geometry.warping import warp
from videocontrolnet.methods.paint.anchors import choose_anchors, choose_root, importance
from videocontrolnet.methods.paint.lookups import Lookups, column
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Overlay, Plan, Planned
from videocontrolnet.methods.paint.quality import cleanness, confidence, ramp_number
from videocontrolnet.progress import Progress, Report
from videocontrolnet.surfaces.correspondence import Correspondence
from videocontrolnet.surfaces.overlap import overlaps
from videocontrolnet.surfaces.segmentation import find_bodies
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.view import View
from videocontrolnet.surfaces.views import Views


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
    layers = {t: cover.layers(t) for t in anchors}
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


class _Cover:
    def __init__(self, lookups: Lookups, anchors: Sequence[int], band: float, parameters: Parameters) -> None:
        self.chosen: list[_Chosen] = []
        self._lookups, self._views, self._anchors = lookups, lookups.views, anchors
        self._band, self._parameters = band, parameters
        frames, (long, short), (least, most) = len(self._views.shot), parameters.budget, parameters.few
        self._rate = max(long * frames, least, min(short * frames, most)) / frames

    def add(self, t: int, wave: int | None = None) -> None:
        """By default it joins the latest wave, unless it would paint much that a keyframe of that wave does."""
        view, parameters, ids = self._views[t], self._parameters, self._relevant(t)
        qualities = self._qualities(t, [(self.chosen[id].t, self.chosen[id].view) for id in ids])
        if wave is None:
            wave = self.chosen[-1].wave
            earlier = torch.tensor([self.chosen[id].wave < wave for id in ids], dtype=torch.bool)
            shared = self._use(_best(qualities)) - self._use(_best(qualities[earlier]))
            wave += wave == 0 or float(shared @ importance(view, parameters).flatten()) > parameters.independent
        self.chosen.append(_Chosen(t, wave, view, (_best(qualities) < 0.95).float().view_as(view.near)))

    def complete(self, window: Sequence[int]) -> None:
        """Add keyframes among these anchors until they are served, or the window's budget is spent."""
        parameters, candidates = self._parameters, [(t, self._views[t]) for t in window]
        weights = torch.stack([importance(view, parameters).flatten() for _, view in candidates])
        use = torch.stack([self._use(self._qualities(t, candidates)).mul_(255).round_().byte() for t in window], 1)
        have = torch.stack([self._served(t) for t in window]).mul_(255).round_().byte()
        edges = torch.tensor([window[0] - 1, *window, window[-1] + 1])
        spans, budget = (edges[2:] - edges[:-2]) / 2, self._rate * (window[-1] - window[0] + 1)
        while True:
            lack = ((255 - have) * weights).sum(1) / 255
            spent = sum(window[0] <= chosen.t <= window[-1] for chosen in self.chosen) + 1 > budget
            needy = lack > (parameters.bad if spent else parameters.poor)
            gains = torch.stack([((each.maximum(have) - have) * weights).sum(1) / 255 for each in use])
            best = int((gains @ (spans * (needy + 0.2))).argmax())
            if gains[best] @ (spans * needy) < parameters.worth:
                best = int((gains @ (spans * needy)).argmax())
            if gains[best] @ (spans * needy) < parameters.worth:
                return
            self.add(window[best])
            have = have.maximum(use[best])

    def layers(self, t: int) -> tuple[int, ...]:
        """The keyframes whose own paint an anchor shows."""
        ids, shares = self._relevant(t), []
        for part, found in self._correspond(t, [(self.chosen[id].t, self.chosen[id].view) for id in ids]):
            fresh = warp(torch.cat([self.chosen[id].fresh for id in ids[part]]), found.lookup)
            shares += (fresh * found.track.visible).mean((1, 2, 3)).tolist()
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
        sources = [(other, self._views[other]) for other in (t, *others, *window)]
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

    def _relevant(self, t: int) -> list[int]:
        """The keyframes worth looking in: the nearest in time, and those whose cameras see most of the same."""
        most, ids = self._parameters.layers, range(len(self.chosen))
        if len(ids) <= most:
            return list(ids)
        seen = overlaps(self._views[t], [chosen.view for chosen in self.chosen]).argsort(descending=True, stable=True)
        nearest = sorted(ids, key=lambda id: abs(self.chosen[id].t - t))
        return sorted({*nearest[: most // 2], *seen[:most].tolist()})

    def _served(self, t: int) -> Tensor:
        return self._use(
            _best(self._qualities(t, [(self.chosen[id].t, self.chosen[id].view) for id in self._relevant(t)]))
        )

    def _correspond(self, t: int, sources: Sequence[tuple[int, View]]) -> Iterator[tuple[slice, Correspondence]]:
        chained = self._lookups.chained(t, [other for other, _ in sources])
        for part in self._lookups.batches(len(sources)):
            yield part, self._lookups.correspond(t, [view for _, view in sources[part]], chained[part])

    def _qualities(self, t: int, sources: Sequence[tuple[int, View]]) -> Tensor:
        """[sources,N] how well paint from each would serve each pixel of an anchor, from 0 to 1."""
        parameters, own = self._parameters, confidence(self._views[t], self._band, self._parameters)
        qualities = [torch.empty(0, own.numel())]
        for part, found in self._correspond(t, sources):
            theirs = torch.cat([confidence(view, self._band, parameters) for _, view in sources[part]])
            quality = (singular_values(found.jacobian)[0] / parameters.sharp).clamp_(0.02, 1) * found.track.visible
            quality *= cleanness(warp(theirs, found.lookup), own, parameters).clamp_max_(1)
            if not self._views.shot.exact_flow and not self._views.shot.solid:
                quality *= column(
                    [ramp_number(abs(other - t), parameters.estimated_life) for other, _ in sources[part]], own
                )
            qualities.append(quality.flatten(1))
        return torch.cat(qualities)

    def _use(self, quality: Tensor) -> Tensor:
        return (quality / self._parameters.served).clamp_max(1).sqrt_()


def _best(qualities: Tensor) -> Tensor:
    return qualities.amax(0) if len(qualities) else qualities.sum(0)
