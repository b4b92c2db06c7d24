"""Chained flow: following points from frame to frame, for whatever has no rigid body and no rest position."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from videocontrolnet.geometry.warping import corners, pixel_grid
from videocontrolnet.readers.cache import Cache
from videocontrolnet.surfaces.batching import batches
from videocontrolnet.surfaces.correspondence import TORN, Track, correspond, some_joined
from videocontrolnet.surfaces.view import View, batched
from videocontrolnet.surfaces.views import Views

NEXT_DEPTH = 0.12  # the share by which a surface's depth may change from frame to frame
SAME_DEPTH = 0.03  # and by which it may be off after a chain
RETURN = 0.5  # pixels by which the flow back may miss, beside a tenth of the way
SUPPORT = {True: 0.15, False: 0.4}  # the share of the pixels around a point that must go on, by whether there is depth


def own_track(view: View) -> Track:
    return Track(view.grid.expand(len(view.near), -1, -1, -1), view.near, torch.ones_like(view.near))


def compose(first: Track, middle: Tensor, second: Track, solid: bool, same_depth: float = SAME_DEPTH) -> Track:
    """The track that `first` takes to a view with the `middle` identity, and `second` on, never across an edge."""
    flow = second.position - pixel_grid(middle.shape[-2], middle.shape[-1], middle.device)
    fields = torch.cat([flow, second.near, second.visible, middle[:, :2]], 1)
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


Span = tuple[int, int]
"""Two frames with no cut between, in either order."""


def tracks_to(views: Views, spans: Sequence[Span]) -> Iterator[tuple[Span, int, Track]]:
    """The track to each span's first frame from each of its others, the nearest first. Spans are followed together."""
    for part in batches(sorted(spans, key=lambda span: -abs(span[1] - span[0])), views.count):
        walks = [range(start, stop + way, way) for start, stop in part for way in [1 if stop > start else -1]]
        if len(times := sorted({t for walk in walks for t in walk})) <= views.capacity:
            views.keep(times)  # in whole batches
        view = batched(views.keep([start for start, _ in part]))
        track = own_track(view)
        for step in range(1, len(walks[0])):
            pairs = [(walk[step], walk[step - 1]) for walk in walks if step < len(walk)]
            middle, going = view.identity[: len(pairs)], Track(*(field[: len(pairs)] for field in track))
            view = batched(views.keep([t for t, _ in pairs]))
            track = compose(_step(views, view, pairs), middle, going, views.shot.solid, NEXT_DEPTH)
            yield from zip(part, (t for t, _ in pairs), track.split(), strict=False)


def _step(views: Views, view: View, pairs: Sequence[tuple[int, int]]) -> Track:
    """From the view's frames to their neighbours."""
    flow, visible = views.steps(pairs)
    position = view.grid + flow
    if views.shot.solid:  # visibility is cautious at silhouettes, which would wear thin things away
        back, _, weight = corners(views.flows([(other, t) for t, other in pairs]), position)
        allowed = RETURN + 0.1 * flow.abs().amax(1, keepdim=True)
        home = back.add_(flow[:, :, None]).abs_().amax(1, keepdim=True).lt_(allowed[:, :, None])
        visible = visible | (view.rim & ((weight * home).sum(2) > 0.25))
    return Track(position, view.near, visible.float())


class Chains:
    """Tracks between some of a shot's frames, which include those on both sides of each cut, by way of one another."""

    def __init__(self, views: Views, times: Sequence[int]) -> None:
        self._views, self._times = views, times
        self._hops = Cache(self._hop_block, 2 * max(2, views.capacity // views.count))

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
                hop, here = self._hops(way * (1 + here // views.count))[here], here + way
                track = hop if track is own else compose(track, views[now].identity, hop, views.shot.solid)
                if self._times[here] in others:
                    found[self._times[here]] = track
        return found

    def _hop_block(self, block: int) -> dict[int, Track]:
        """By place, the tracks of a batch of the frames to the next; for a negative block, to those before."""
        views, times, way = self._views, self._times, 1 if block > 0 else -1
        own = range(len(times))[(abs(block) - 1) * views.count :][: views.count]
        places = [p for p in own if 0 <= p + way < len(times) and not views.shot.cut(times[p] - (way < 0))]
        spans = [(times[place + way], times[place]) for place in places]
        bending = [span for span in spans if views.deforming(min(span), max(span))]
        chained = {span: track for span, _, track in tracks_to(views, bending)}
        source, target = (batched(views.keep(ends)) for ends in zip(*spans, strict=True))
        found = correspond(target, source, some_joined([chained.get(span) for span in spans]), slip=views.slip)
        return dict(zip(places, found.track.split(), strict=True))
