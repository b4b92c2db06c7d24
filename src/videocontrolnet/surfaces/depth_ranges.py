"""The inverse depths that each frame's depth control shows as black and as white, read as they are asked for."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from videocontrolnet.geometry.controls import RANGE_FRAMES, steady_ranges
from videocontrolnet.readers.cache import read_ahead

Range = tuple[float, float]

REACH = 4 * RANGE_FRAMES  # frames each way that the smoothing takes in
EVERY_FRAME_PIXELS = 64_000_000  # if a frame's reach holds more, only every SPACING-th frame in it is read
SPACING = 12  # half the smoothing's standard deviation
ALIKE = 1.1  # between two frames whose ranges are within this factor, a cut hardly matters and is not looked for


class DepthRanges:
    """`own(t)` is the range of frame t alone, and `cut(t)` whether a cut follows it. Neither is asked twice.

    A frame's range depends on the shot alone, never on which others have been asked for.
    """

    def __init__(self, own: Callable[[int], Range], cut: Callable[[int], bool], count: int, size: tuple[int, int]):
        self._read_own, self._read_cut, self._count, self._size = own, cut, count, size
        self._spacing = 1 if min(count, 2 * REACH + 1) * size[0] * size[1] <= EVERY_FRAME_PIXELS else SPACING
        self._ranges: dict[int, Range] = {}
        self._cuts: dict[int, bool] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, t: int) -> Range:
        if not 0 <= t < self._count:
            raise IndexError(t)
        low, high = max(t - REACH, 0), min(t + REACH, self._count - 1)
        spaced = range(low - low % self._spacing, high + self._spacing, self._spacing)
        knots = sorted({min(knot, self._count - 1) for knot in spaced})
        self._prepare(knots)
        before = self._first_cut([t, *(knot for knot in reversed(knots) if knot < t)])
        after = self._first_cut([t, *(knot for knot in knots if knot > t)])
        first, last = knots[0] if before is None else before + 1, knots[-1] if after is None else after
        knots = sorted({first, last, *(knot for knot in knots if first < knot < last)})
        low, high = np.array([self._own(knot) for knot in knots]).T
        return steady_ranges(_between(knots, low, high), [])[t - first]

    def look(self, t: int) -> tuple[Range, bool]:
        """Frame t's own range, and whether a cut follows it."""
        cut = self.cut(t)
        return self._own(t), cut

    def learn(self, t: int, own: Range, cut: bool) -> None:
        """Take what another process, or a survey, has found."""
        self._ranges[t], self._cuts[t] = own, cut

    def cut(self, t: int) -> bool:
        if t not in self._cuts:
            self._cuts[t] = t + 1 < self._count and self._read_cut(t)
        return self._cuts[t]

    def _own(self, t: int) -> Range:
        if t not in self._ranges:
            self._ranges[t] = self._read_own(t)
        return self._ranges[t]

    def _prepare(self, knots: Sequence[int]) -> None:
        if missing := [knot for knot in knots if knot not in self._ranges]:
            list(read_ahead(self.look if self._spacing == 1 else self._own, missing, self._size))

    def _first_cut(self, way: Iterable[int]) -> int | None:
        """The first on a way through some frames, in either direction. A jump in range is halved until it is found."""
        for start, end in pairwise(way):
            if self._spacing > 1 and _alike(self._own(start), self._own(end)):
                continue
            if abs(end - start) == 1:
                found = min(start, end) if self.cut(min(start, end)) else None
            else:
                found = self._first_cut([start, (start + end) // 2, end])
            if found is not None:
                return found
        return None


def _alike(one: Range, other: Range) -> bool:
    """Whether no depth is shown much otherwise."""
    return max(abs(one[0] - other[0]), abs(one[1] - other[1])) <= (ALIKE - 1) * min(one[1], other[1])


def _between(knots: Sequence[int], low: Sequence[float], high: Sequence[float]) -> list[Range]:
    """Every frame's range from those of the knots. A frame of sky alone has none, and nor have those nearest to it."""
    times = np.arange(knots[0], knots[-1] + 1)
    *sums, share = (np.interp(times, knots, values) for values in (low, high, np.greater(high, 0)))
    return (np.stack(sums, 1) * ((share >= 0.5) / np.maximum(share, 0.5))[:, None]).tolist()
