"""Finding an anchor's points in other anchors, a batch at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.quality import ramp_number
from videocontrolnet.surfaces.chains import Chains
from videocontrolnet.surfaces.correspondence import Correspondence, Track, correspond, joined
from videocontrolnet.surfaces.view import View, batched
from videocontrolnet.surfaces.views import Views

BATCH_PIXELS = {"cpu": 100_000, "cuda": 4_000_000}


def batch_for(size: tuple[int, int], device: torch.device) -> int:
    return max(1, BATCH_PIXELS.get(device.type, 0) // (size[0] * size[1]))


class Lookups:
    def __init__(self, views: Views, anchors: Sequence[int], parameters: Parameters) -> None:
        self.views, self._anchors, self._parameters = views, anchors, parameters
        self._chains, self.batch = Chains(views, anchors), batch_for(views.size, views.device)

    def chained(self, t: int, times: Sequence[int], limited: bool = True) -> list[Track]:
        """Anchor t's chained flow to each of those anchors, if it needs any. If `limited`, it fades with distance."""
        place = bisect_left(self._anchors, t)
        gaps = [abs(bisect_left(self._anchors, other) - place) * limited for other in times]
        trust = [ramp_number(gap, self._parameters.reach) for gap in gaps]
        found = self._chains.tracks(t, [other for other, part in zip(times, trust, strict=True) if part])
        if not found:
            return []
        tracks = (found.get(other, found[t]) for other in times)
        return [
            track._replace(visible=track.visible * (part * (other in found)))
            for track, part, other in zip(tracks, trust, times, strict=True)
        ]

    def correspond(self, t: int, sources: Sequence[View], chained: Sequence[Track]) -> Correspondence:
        target, source = self.views[t], batched(sources)
        by_rest = self.views.moving(t) or not self.views.one_world
        return correspond(target, source, joined(chained) if chained else None, by_rest, self.views.slip)

    def batches(self, count: int) -> Iterator[slice]:
        return (slice(start, start + self.batch) for start in range(0, count, self.batch))


def column(values: Sequence[float], like: Tensor) -> Tensor:
    """[B,1,1,1]"""
    return torch.tensor(values).to(like.device, non_blocking=True).view(-1, 1, 1, 1)
