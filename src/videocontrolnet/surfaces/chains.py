"""Chained flow: following points from frame to frame, for whatever has no rigid body and no rest position."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch

from videocontrolnet.geometry.warping import corners
from videocontrolnet.readers.cache import Cache
from videocontrolnet.surfaces.correspondence import TORN, Track, correspond
from videocontrolnet.surfaces.view import View
from videocontrolnet.surfaces.views import Views

NEXT_DEPTH = 0.12  # the share by which a surface's depth may change from frame to frame
SAME_DEPTH = 0.03  # and by which it may be off after a chain
RETURN = 0.5  # pixels by which the flow back may miss, beside a tenth of the way
SUPPORT = {True: 0.15, False: 0.4}  # the share of the pixels around a point that must go on, by whether there is depth


def own_track(view: View) -> Track:
    return Track(view.grid, view.near, torch.ones_like(view.near))


def compose(first: Track, middle: View, second: Track, solid: bool, same_depth: float = SAME_DEPTH) -> Track:
    """The track that `first` takes to the middle view and `second` on from there, never across an edge."""
    fields = torch.cat([second.position - middle.grid, second.near, second.visible, middle.identity[:, :2]], 1)
    values, _, bilinear = corners(fields, first.position)
    offset, near, visible, depth, slack = values.split([2, 1, 1, 1, 1], 1)
    wanted = first.near[:, :, None]
    weight = (
        bilinear.add_(1e-3)
        .mul_(visible.sign())
        .mul_(depth.sub_(wanted).abs_().le_(slack.add_(wanted, alpha=same_depth)))
    )
    lead = offset.gather(2, weight.max(2, keepdim=True).indices.expand(-1, 2, -1, -1, -1))
    weight *= (offset - lead).abs_().amax(1, keepdim=True).lt_(TORN)
    support = weight.sum(2)
    offset, near, visible = ((values[:, :4] * weight).sum(2) / support.clamp_min(1e-9)).split([2, 1, 1], 1)
    return Track(first.position + offset, near, first.visible.minimum(visible) * (support > SUPPORT[solid]))


def tracks_to(views: Views, start: int, stop: int) -> Iterator[tuple[int, Track]]:
    """The track to frame `start` of each frame from there to `stop`, with no cut between."""
    way = 1 if stop > start else -1
    views.keep(range(start, stop + way, way)[: views.capacity // 2])
    track = own_track(views[start])
    yield start, track
    for before, t in pairwise(range(start, stop + way, way)):
        view, (flow, visible) = views[t], views.steps([(t, before)])
        position = view.grid + flow
        if views.shot.solid:  # visibility is cautious at silhouettes, which would wear thin things away
            back, _, weight = corners(views.flows([(before, t)]), position)
            allowed = RETURN + 0.1 * flow.abs().amax(1, keepdim=True)
            home = back.add_(flow[:, :, None]).abs_().amax(1, keepdim=True).lt_(allowed[:, :, None])
            visible = visible | (view.rim & ((weight * home).sum(2) > 0.25))
        track = compose(Track(position, view.near, visible.float()), views[before], track, views.shot.solid, NEXT_DEPTH)
        yield t, track


class Chains:
    """Tracks between some of a shot's frames, which include those on both sides of each cut, by way of one another."""

    def __init__(self, views: Views, times: Sequence[int]) -> None:
        self._views, self._times = views, times
        self._hops = {way: Cache(lambda place, way=way: self._hop(place, way), views.capacity) for way in (1, -1)}  # type: ignore[misc]

    def tracks(self, t: int, others: Sequence[int]) -> dict[int, Track]:
        """From one of the frames to itself and to each of the others in its take. None if that frame needs none."""
        views, place = self._views, bisect_left(self._times, t)
        if not views.deforming(t, t) or not others:
            return {}
        own = own_track(views[t])
        found = {t: own}
        for way, last in ((1, max(others)), (-1, min(others))):
            track, here = own, place
            while way * (last - (now := self._times[here])) > 0 and not views.shot.cut(now - (way < 0)):
                hop, here = self._hops[way](here), here + way
                track = hop if track is own else compose(track, views[now], hop, views.shot.solid)
                if self._times[here] in others:
                    found[self._times[here]] = track
        return found

    def _hop(self, place: int, way: int) -> Track:
        views, t, other, chained = self._views, self._times[place], self._times[place + way], None
        if views.deforming(min(t, other), max(t, other)):
            *_, (_, chained) = tracks_to(views, other, t)
        return correspond(views.batch([t]), views[other], chained, slip=views.slip).track
