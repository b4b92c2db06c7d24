"""Footage's black frames, fades and bars, where a model that is shown no edges would invent scenery.

A shot with a depth pass has none: its geometry tells what is there, however dark the render is.
"""

from collections.abc import Iterator
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.bars import BLACK, bar_mask, is_footage, is_lit, known_bars, opaque_colour
from videocontrolnet.readers.cache import Cache
from videocontrolnet.shot import Shot

LEVEL = 0.003  # a change of mean brightness by less than this share is none
HELD = 3  # frames for which a fade may stand still, as drawings do
EASED = 0.2  # of a fade's largest step; a smaller one is the scene's own change


class Blacks:
    def __init__(self, shot: Shot, fades: bool) -> None:
        """`fades` is false where the generated frames follow the shot's light already."""
        self._shot, self._fades = shot, fades
        self._footage = is_footage(shot)
        self._level = Cache(self._read_level, None)

    def exist(self) -> bool:
        """Whether the shot has any bars or black frames."""
        return self._footage and bool(known_bars(self._shot) or not all(map(self._level, range(len(self._shot)))))

    def __call__(self, t: int, image: Tensor) -> Tensor:
        """The generated frame [3,H,W], black where the footage is."""
        if not self._footage:
            return image
        if not self._level(t):
            return torch.zeros_like(image)
        if self._fades and (gain := min(self._gain(t, step) for step in (1, -1))) < 1:
            image = image * gain
        if not (mask := bar_mask(self._shot, t)).any():
            return image
        colour = self._shot.colour(t)
        subtitles = colour * is_lit(colour, 2 * BLACK)
        return torch.where(mask.to(image.device), subtitles.to(image.device), image)

    def _read_level(self, t: int) -> float:
        """The mean brightness, which is 0 only for a black frame. A lone pixel of noise does not light one."""
        colour = F.avg_pool2d(opaque_colour(self._shot, t), 2, ceil_mode=True)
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
