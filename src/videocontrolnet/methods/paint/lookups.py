"""Finding an anchor's points in other anchors."""

from bisect import bisect_left
from collections.abc import Sequence

from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.methods.paint.quality import ramp_number
from videocontrolnet.surfaces.chains import Chains
from videocontrolnet.surfaces.correspondence import Correspondence, Track, correspond, some_joined
from videocontrolnet.surfaces.view import View
from videocontrolnet.surfaces.views import Views


class Lookups:
    def __init__(self, views: Views, anchors: Sequence[int], parameters: Parameters) -> None:
        self.views, self._anchors, self._parameters = views, anchors, parameters
        self._chains = Chains(views, anchors)

    def chained(self, t: int, times: Sequence[int], limited: bool = True) -> list[Track | None]:
        """Anchor t's chained flow to each of those anchors, if it needs any. If `limited`, it fades with distance."""
        place = bisect_left(self._anchors, t)
        gaps = [abs(bisect_left(self._anchors, other) - place) * limited for other in times]
        trust = [ramp_number(gap, self._parameters.reach) for gap in gaps]
        found = self._chains.tracks(t, [other for other, part in zip(times, trust, strict=True) if part])

        def faded(other: int, part: float) -> Track | None:
            track = found.get(other)
            return track._replace(visible=track.visible * part) if track and part < 1 else track

        return list(map(faded, times, trust))

    def correspond(
        self, times: Sequence[int], target: View, source: View, chained: Sequence[Track | None]
    ) -> Correspondence:
        """Of the target, which shows those frames. Each pair has its `chained` track, or None."""
        by_rest = any(map(self.views.moving, times)) or not self.views.one_world
        return correspond(target, source, some_joined(chained), by_rest, self.views.slip)
