"""Choosing keyframes that cover the shot, from a thumbnail of its geometry and the painter's band alone.

A long shot is planned a window at a time.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch

from videocontrolnet.methods.paint.anchors import choose_anchors, choose_root
from videocontrolnet.methods.paint.cover import Cover
from videocontrolnet.methods.paint.lookups import Lookups
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.plan import Plan, Planned
from videocontrolnet.progress import Progress, Report
from videocontrolnet.surfaces.batching import batches
from videocontrolnet.surfaces.segmentation import find_bodies
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.views import Views


@torch.no_grad()
def make_plan(
    survey: Survey, fixed: Sequence[int], band: float, alpha: bool, parameters: Parameters, report: Report
) -> Plan:
    """`fixed` frames have pictures of their own, and the first of them is the root. `band` is in picture widths."""
    bodies, first = find_bodies(survey, report), list(fixed) or [choose_root(survey)]
    views = Views(survey, bodies, band, alpha=alpha)
    anchors = choose_anchors(views, set(survey.cuts), sorted(first), parameters)
    cover = Cover(Lookups(views, anchors, parameters), anchors, band, parameters)
    windows = list(_windows(anchors, first[0], parameters.window))
    for t in first:
        cover.add(t, wave=0)
    for done, window in enumerate(windows):
        report(Progress("Planning", done, len(windows)))
        cover.complete(window)
    layers = dict(zip(anchors, chain.from_iterable(map(cover.layers, batches(anchors, views.count))), strict=True))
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
