"""One cheap pass over a shot's geometry, before any picture is made."""

from videocontrolnet.controls import inverse_depth_range, steady_ranges
from videocontrolnet.progress import Progress, Report
from videocontrolnet.shot import Shot

CELLS = 128 * 72  # about how many pixels of a frame are looked at


class Survey:
    cuts: list[int]  # each t that a cut follows
    depth_ranges: list[tuple[float, float]]  # for each frame, if the shot has depth

    def __init__(self, shot: Shot, report: Report) -> None:
        thin = shot.thinned(max(1, round((shot.size[0] * shot.size[1] / CELLS) ** 0.5)))
        self.cuts, ranges = [], []
        for t in range(len(shot)):
            report(Progress("Planning", t, len(shot)))
            if t + 1 < len(shot) and thin.cut(t):
                self.cuts.append(t)
            ranges.append(inverse_depth_range(thin.depth(t)) if "depth" in thin.passes else (0.0, 0.0))
        self.depth_ranges = steady_ranges(ranges, self.cuts)
