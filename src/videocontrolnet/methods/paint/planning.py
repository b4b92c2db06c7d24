"""Choosing keys from geometry alone, by rehearsing the whole method on the survey's thumbnail with no paint."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import dilate
from videocontrolnet.geometry.reprojection import fit_step, rescaling
from videocontrolnet.methods.paint.carrying import GOOD, Carried, best, carry, nothing, scales, settle, slope_of
from videocontrolnet.methods.paint.key import Key
from videocontrolnet.methods.paint.plan import Effort, Plan, Planned
from videocontrolnet.methods.paint.tracking import completed, tracks
from videocontrolnet.methods.paint.views import View, Views
from videocontrolnet.methods.survey import Survey
from videocontrolnet.progress import Progress, Report

# Areas are shares of the picture.
ANCHOR_NEW = 0.6  # an anchor comes before this much is new,
ANCHOR_SHRUNK = (1.35, 0.2)  # or paint has shrunk by this factor on this area, since what it paints will grow as much,
ANCHOR_GAP = 48  # or this many frames have passed
MAX_SPAN = {True: 24, False: 8}  # frames between keys, by whether motion is exact
WIDE_HOLES = 2e-3  # a frame with this much unpainted surface, three thumbnail pixels wide or more, becomes a key
POOR = 0.03  # as does one with this much that lacks good paint
WORTH_PAINTING = 0.004
WORTH_RECALLING = 0.001  # from a key that comes before this one anyway
WORTH_WAITING = 0.01  # from any other, since the two can then not be painted at once
RECALL_CANDIDATES = 12
RECALLED = 3
REMEMBERED = 16  # anchors, and as many other keys
SPANS_BEHIND = 4  # so that a key between anchors can recall the next anchors too
LOOKS = 8  # of the frames of a long span, about this many are judged
SMALL = 0.04  # a key with less new surface than this is only touched up
BAND = 1.4  # thumbnail pixels
ZOOM = 0.15  # the change in log size that moves the root from the middle to where surfaces are largest


@torch.no_grad()
def make_plan(survey: Survey, fixed: Sequence[int], report: Report) -> Plan:
    """`fixed` frames are painted free of all others, and the first of them is the root."""
    edges = [0, *(cut + 1 for cut in survey.cuts), len(survey)]
    takes = [range(start, stop) for start, stop in pairwise(edges)]
    takes.sort(key=lambda take: (not (fixed and fixed[0] in take), -len(take)))
    cameras = _cameras(survey)
    views = Views(survey, survey.cuts, cameras, BAND)
    keys: list[Planned] = []
    done = 0
    for take in takes:
        rehearsal = _Rehearsal(views)
        for frames in rehearsal.run(take, [t for t in fixed if t in take] or [_largest(survey, take)]):
            report(Progress("Planning", done := done + frames, len(survey)))
        keys += rehearsal.planned
    return Plan(tuple(keys), rescaling(survey.stride) @ cameras)


def _cameras(survey: Survey) -> Tensor:
    """[T,4,4] from the world to the thumbnail's points: by the shot's own cameras where it has them, else by a fit."""
    cameras, step = [torch.eye(4).double()] * len(survey), None
    for t in range(len(survey) - 1) if survey.solid else ():
        if survey.cut(t):
            step = None
            continue
        here, there = survey.cameras[t : t + 2]
        if here is not None and there is not None:
            step = torch.linalg.solve(here, there, left=False)
        else:
            before = None if step is None else (step, survey.backward(t))
            step = fit_step(1 / survey.depth(t), 1 / survey.depth(t + 1), survey.forward(t), before)
        cameras[t + 1] = step @ cameras[t]
    return torch.stack(cameras)


def _largest(survey: Survey, take: range) -> int:
    """The frame in which surfaces are seen largest, or the middle one if they hardly grow or shrink."""
    growth = [0.0]
    for t in take[:-1]:
        flow, visible = survey.forward(t)
        spreading = (flow[0].diff(dim=1)[1:] + flow[1].diff(dim=0)[:, 1:])[visible[1:, 1:]] / 2
        growth.append(growth[-1] + (float(spreading.median()) if len(spreading) else 0.0))
    middle = len(take) // 2
    return take[middle if max(growth) - growth[middle] < ZOOM else growth.index(max(growth))]


def _area(mask: Tensor) -> float:
    return int(mask.count_nonzero()) / mask.numel()


class _Reach(dict[int, Carried]):
    """What a key gives each frame from itself to `stop`, tracked and worked out only as far as it is asked for."""

    def __init__(self, key: Key, views: Views, stop: int) -> None:
        self._key, self._views, self._walk = key, views, tracks(key, views, stop, recall=False)
        self.tracks: dict[int, Tensor] = {}

    def __missing__(self, t: int) -> Carried:
        while t not in self.tracks:
            view, track = next(self._walk)
            self.tracks[view.t] = track
        view = self._views[t]
        self[t] = carry(self._key, completed(self._key, view, self.tracks[t]), view)
        return self[t]


class _Rehearsal:
    """The keys of one take, between two cuts."""

    def __init__(self, views: Views) -> None:
        self.planned: list[Planned] = []
        self._views = views
        self._keys: dict[int, Key] = {}
        self._before: dict[int, set[int]] = {}  # the keys that each depends on
        self._anchors: deque[int] = deque(maxlen=REMEMBERED)

    def run(self, take: range, roots: Sequence[int]) -> Iterator[int]:
        """Anchors go outward from the roots, and the keys between follow some way behind. Yields counts of frames."""
        for t in roots:
            self._add(self._views[t], [])
        heads = deque([(min(roots), take[0]), *pairwise(sorted(roots)), (max(roots), take[-1])])
        spans: deque[tuple[int, int, _Reach]] = deque()
        yield 1
        while heads or spans:
            if heads and len(spans) < SPANS_BEHIND:
                start, stop = heads.popleft()
                if start != stop:
                    anchor, ahead = self._advance(start, stop)
                    heads.append((anchor, stop))
                    spans.append((start, anchor, ahead))
            else:
                a, b, ahead = spans.popleft()
                self._fill(a, b, ahead, self._reach(b, a), take)
                self._forget({*roots, *self._anchors, *(t for t, _ in heads), *(t for s in spans for t in s[:2])})
                yield abs(b - a)

    def _advance(self, start: int, stop: int) -> tuple[int, _Reach]:
        """Add the next anchor from `start` towards `stop`. Return it, and what `start` gives each frame up to it."""
        last = _even_step(start, stop, ANCHOR_GAP)
        ahead, most = self._reach(start, last), 0
        while most < abs(last - start):
            gap = min(most + max(1, most // 4), abs(last - start))
            t = start + gap if stop > start else start - gap
            trust = ahead[t].trust
            shrunk = (scales(slope_of(ahead.tracks[t][:2]))[1] > ANCHOR_SHRUNK[0]) & (trust > 0)
            if most and (_area(trust < GOOD) > ANCHOR_NEW or _area(shrunk) > ANCHOR_SHRUNK[1]):
                break
            most = gap
        anchor = _even_step(start, stop, most)
        if anchor not in self._keys:
            self._add(self._views[anchor], [(start, ahead[anchor])])
            self._anchors.append(anchor)
        ahead.clear()  # its tracks are enough to keep while it waits
        return anchor, ahead

    def _add(self, view: View, parents: Sequence[tuple[int, Carried]]) -> None:
        carried = best([carried for _, carried in parents] or [nothing(view)])
        beside = tuple(t for t, _ in parents)
        before = set(beside).union(*(self._before[t] for t in beside))
        others = self._keys.keys() - beside if parents and self._views.solid else set()
        recalled: list[int] = []
        nearest = heapq.nsmallest(RECALL_CANDIDATES, sorted(others), lambda t: abs(t - view.t))
        for t in sorted(nearest, key=lambda t: t not in before):
            worth = WORTH_RECALLING if t in before or (len(parents) == 2 and t in self._anchors) else WORTH_WAITING
            if len(recalled) == RECALLED or _area(carried.trust < GOOD) < worth:
                break
            other = carry(self._keys[t], completed(self._keys[t], view), view)
            if _area((other.trust >= GOOD) & (carried.trust < GOOD)) > worth:
                carried = best([carried, other])
                recalled.append(t)
        self._before[view.t] = before.union(recalled, *(self._before[t] for t in recalled)) & self._keys.keys()
        effort = self._effort(carried.trust)
        self._keys[view.t] = settle(view, carried, effort > Effort.NONE, torch.empty(0))
        self.planned.append(Planned(view.t, effort, beside, tuple(recalled)))

    def _effort(self, trust: Tensor) -> Effort:
        new = _area(trust < GOOD)
        if new > SMALL or not self._views.shot.exact_flow:
            return Effort.FULL
        return Effort.TOUCH_UP if new > WORTH_PAINTING or _wide_holes(trust) > 0 else Effort.NONE

    def _reach(self, start: int, stop: int) -> _Reach:
        return _Reach(self._keys[start], self._views, stop)

    def _fill(self, a: int, b: int, from_a: _Reach, from_b: _Reach, doubtful: range) -> None:
        """Add a key among the frames that keys a and b serve worst, until they serve all the doubtful ones well."""
        doubtful = range(max(doubtful.start, min(a, b) + 1), min(doubtful.stop, max(a, b)))
        step = max(1, len(doubtful) // LOOKS)
        need = {t: _need(torch.maximum(from_a[t].trust, from_b[t].trust), self._views[t]) for t in doubtful[::step]}
        if poor := [t for t, value in need.items() if value > 1]:
            t = round(sum(t * value**4 for t, value in need.items()) / sum(value**4 for value in need.values()))
            doubtful = range(poor[0] - step + 1, poor[-1] + step)
        elif abs(b - a) > MAX_SPAN[self._views.shot.exact_flow]:
            t, doubtful = (a + b) // 2, range(0)
        else:
            return
        self._add(self._views[t], [(a, from_a[t]), (b, from_b[t])])
        self._fill(a, t, from_a, self._reach(t, a), doubtful)
        self._fill(t, b, self._reach(t, b), from_b, doubtful)

    def _forget(self, needed: set[int]) -> None:
        """Keep only the latest of the other keys, so that memory does not grow with length."""
        for t in [t for t in self._keys if t not in needed][:-REMEMBERED]:
            del self._keys[t], self._before[t]


def _even_step(start: int, stop: int, most: int) -> int:
    """The first of the fewest equal steps of at most `most` frames, which leave no short one at the end."""
    return start + round((stop - start) / math.ceil(abs(stop - start) / most))


def _need(trust: Tensor, view: View) -> float:
    """Above 1 if a frame with this trust in its paint is too poorly served."""
    return max(_wide_holes(trust) / WIDE_HOLES, _area((trust < GOOD) & ~view.rim) / POOR)


def _wide_holes(trust: Tensor) -> float:
    return _area(~dilate(trust > 0, 1))
