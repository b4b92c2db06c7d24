"""Footage's black frames, fades and bars, where a model that is shown no edges would invent scenery.

A shot with a depth pass has none: its geometry tells what is there, however dark the render is.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.output.video import BLUE, RED
from videocontrolnet.readers.cache import Cache
from videocontrolnet.readers.source import samples
from videocontrolnet.shot import Shot

BLACK = 0.07  # coding noise and a wrongly stated video range stay under it
BLEEDING = 0.35  # the most that one channel of a black pixel gets from a colour beside it
LUMA = torch.tensor([RED, 1 - RED - BLUE, BLUE])
BAR_SHARE = 0.97  # of a line's pixels that are black, if it is in a bar; the rest ring beside its edge
CAPTIONED_SHARE = 0.6  # of a known bar's pixels that are black, while subtitles lie on it
STRAIGHT = 0.6  # of the line just inside a bar that is lit; beside a black sky or backdrop, less is
LOPSIDED = 3  # times as thick as the bar opposite, at most
LOOKED_AT = 9  # frames throughout the shot, for bars that a dark or subtitled frame does not show by itself
LEVEL = 0.003  # a change of mean brightness by less than this share is none
HELD = 3  # frames for which a fade may stand still, as drawings do
EASED = 0.2  # of a fade's largest step; a smaller one is the scene's own change


class Bars(NamedTuple):
    """Two that face each other."""

    axis: int  # of [H,W]: 0 for a letterbox, and 1 for a pillarbox
    first: int  # lines
    last: int


class Blacks:
    def __init__(self, shot: Shot, fades: bool) -> None:
        """`fades` is false where the generated frames follow the shot's light already."""
        self._shot, self._fades = shot, fades
        self._footage = "colour" in shot.passes and not shot.solid
        self._level = Cache(self._read_level, None)

    def exist(self) -> bool:
        """Whether the shot has any bars or black frames."""
        return self._footage and bool(self._known_bars or not all(map(self._level, range(len(self._shot)))))

    def __call__(self, t: int, image: Tensor) -> Tensor:
        """The generated frame [3,H,W], black where the footage is."""
        if not self._footage:
            return image
        if not self._level(t):
            return torch.zeros_like(image)
        if self._fades and (gain := min(self._gain(t, step) for step in (1, -1))) < 1:
            image = image * gain
        known, colour = self._known_bars, self._seen(t)
        lit = _lit(colour)
        if not (mask := _covered(known | _bars(lit), lit)).any():
            return image
        subtitles = colour * _lit(colour, 2 * BLACK)
        return torch.where(mask.to(image.device), subtitles.to(image.device), image)

    def _seen(self, t: int) -> Tensor:
        """A frame's colour, or white if it has any transparency: the black of a cut-out is an object's."""
        colour = self._shot.colour(t)
        return torch.ones_like(colour) if "alpha" in self._shot.passes and self._shot.alpha(t).min() < 0.99 else colour

    @cached_property
    def _known_bars(self) -> set[Bars]:
        return {bars for t in samples(len(self._shot), LOOKED_AT) for bars in _bars(_lit(self._seen(t)))}

    def _read_level(self, t: int) -> float:
        """The mean brightness, which is 0 only for a black frame. A lone pixel of noise does not light one."""
        colour = F.avg_pool2d(self._seen(t), 2, ceil_mode=True)
        return float(colour.mean()) if colour.max() > BLACK else 0.0

    def _gain(self, t: int, step: int) -> float:
        """How far a fade that ends in black, on that side of t, has dimmed it."""
        black = [t, *self._slope(t, step, -1)][-1]
        if self._level(black):
            return 1.0
        top = largest = 0.0
        for other in self._slope(black, -step, 1):
            if (rise := self._level(other) - top) < EASED * largest:
                break
            top, largest, reached = top + rise, max(largest, rise), other
        return min(self._level(t) / top, 1.0) if top and (t - reached) * step > 0 else 1.0

    def _slope(self, t: int, step: int, sign: int) -> Iterator[int]:
        """The frames on that side of t for as long as each is brighter (sign 1) or darker (-1) than the last."""
        while True:
            level = self._level(t)
            ahead = takewhile(range(len(self._shot)).__contains__, range(t + step, t + step * (HELD + 1), step))
            t = next((other for other in ahead if abs(self._level(other) - level) > LEVEL * level), t)
            if sign * (self._level(t) - level) <= 0:
                return
            yield t


def _lit(colour: Tensor, black: float = BLACK) -> Tensor:
    """[H,W] true where a pixel is not black. It goes by luma, since a video's chroma bleeds into its bars."""
    return (torch.tensordot(LUMA, colour, 1) > black) | (colour.amax(0) > BLEEDING)


def _bars(lit: Tensor) -> set[Bars]:
    """The bars that one frame shows: black lines on both sides, which end in a straight edge."""
    shares = [lit.float().mean(1 - axis) for axis in (0, 1)]
    lines = [(share > 1 - BAR_SHARE).nonzero()[:, 0].tolist() for share in shares]
    if not all(lines):
        return set()
    sides = [(lines[axis][0], lit.shape[axis] - 1 - lines[axis][-1]) for axis in (0, 1)]
    spans = [1 - sum(sides[axis]) / lit.shape[axis] for axis in (0, 1)]
    straight = [
        [float(shares[axis][ends].max()) > STRAIGHT * spans[1 - axis] for ends in (lines[axis][:2], lines[axis][-2:])]
        for axis in (0, 1)
    ]
    if min(sides[0] + sides[1]) and not (all(straight[0] + straight[1]) and min(spans) > 0.5):
        return set()  # an object on a black backdrop, not a picture with bars all round
    found = set()
    for axis in (0, 1):
        thin = min(sides[axis]) if spans[1 - axis] > 0.5 else 0
        if thin and all(straight[axis]) and max(sides[axis]) <= LOPSIDED * thin:
            found.add(Bars(axis, *sides[axis]))
        elif thin and straight[axis][sides[axis].index(thin)]:  # the other side's black goes on into the picture
            found.add(Bars(axis, thin, thin))
    return found


def _covered(candidates: set[Bars], lit: Tensor) -> Tensor:
    """[H,W] true in those bars that are black in this frame: one wholly, and the other but for subtitles."""
    mask = torch.zeros_like(lit)
    for axis, first, last in candidates:
        parts = ((0, first), (lit.shape[axis] - last, last))
        black = sorted(1 - float(lit.narrow(axis, *part).float().mean()) for part in parts)
        if black[0] > CAPTIONED_SHARE and black[1] > BAR_SHARE:
            for part in parts:
                mask.narrow(axis, *part).fill_(True)
    return mask
