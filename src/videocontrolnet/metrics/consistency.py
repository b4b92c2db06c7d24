"""How steady and how sharp frames are, against a shot's true motion, in one pass with a bounded window."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import torch
from torch import Tensor

from videocontrolnet.geometry.edges import silhouettes
from videocontrolnet.geometry.warping import pixel_grid, sample
from videocontrolnet.metrics.scores import DRIFT_GAP, Scores
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.shot import Motion, Shot

WAKE_GAP = 8  # frames before and after a silhouette passes, in which it may leave a ghost
RIM = 1.5  # pixels from a silhouette: these mix two surfaces, so even a perfect video changes there
OPEN = 4.0  # pixels from a silhouette, past which texture is the surface's own
MOTION_EDGE = 0.1  # pixels between interpolated and nearest flow, from which the nearest stands
SLICE_ROWS = 1024

Estimate = Callable[[int, Tensor, Tensor], Tensor]
"""Flow [2,H,W] from the picture of frame t to the next, both [3,H,W] in [0, 1]. NaN where it has no answer."""


@dataclass(frozen=True)
class Measurement:
    scores: Scores
    curves: dict[str, dict[int, float]]  # by figure, then by frame number; a pair counts for its earlier frame
    heat: Tensor  # [H,W] RMS flicker at each pixel of the screen, NaN where it was never measured
    middle_rows: Tensor  # [3,N,W] uint8: the middle row of each frame, or of evenly spaced frames of a long clip


class _Frame(NamedTuple):
    t: int
    picture: Tensor  # [3,H,W] whole levels of 255
    surface: Tensor  # [H,W] not sky
    distance: Tensor  # [H,W] pixels to the nearest silhouette


class _Tally:
    """A mean over pixels, kept frame by frame."""

    def __init__(self) -> None:
        self.parts: dict[int, tuple[float, int]] = {}

    def add(self, t: int, values: Tensor, where: Tensor) -> None:
        if count := int(where.count_nonzero()):
            self.parts[t] = float(torch.where(where, values, 0).sum()), count

    def by_frame(self) -> dict[int, float]:
        return {t: total / count for t, (total, count) in self.parts.items()}

    def mean(self) -> float | None:
        count = sum(count for _, count in self.parts.values())
        return sum(total for total, _ in self.parts.values()) / count if count else None


class _ColourChange:
    """The squared colour change of each surface point over `gap` frames, along its track."""

    def __init__(self, gap: int, last: int, size: tuple[int, int]) -> None:
        self.tally = _Tally()
        self.sums, self.counts = torch.zeros(size[::-1]), torch.zeros(size[::-1])
        self._gap, self._last, self._grid = gap, last, pixel_grid(*size[::-1])
        self._open: deque[tuple[int, Tensor, Tensor, Tensor]] = deque()

    def step(self, before: _Frame, motion: Motion, after: _Frame) -> None:
        if before.t + self._gap <= self._last:
            self._open.append((before.t, before.picture.byte(), self._grid, before.distance > RIM))
        for _ in range(len(self._open)):
            t, picture, xy, alive = self._open.popleft()
            xy, alive = _follow(xy, alive, motion)
            if t + self._gap > after.t:
                self._open.append((t, picture, xy, alive))
                continue
            alive = alive & (sample(after.distance[None], xy, "nearest")[0] > RIM)
            error = (sample(after.picture, xy, "bicubic") - picture).square().mean(0)
            self.tally.add(t, error, alive)
            self.sums += torch.where(alive, error, 0)
            self.counts += alive


def _follow(xy: Tensor, alive: Tensor, motion: Motion) -> tuple[Tensor, Tensor]:
    """Positions one frame on, and which stay visible.

    This is part of the figures' definition, and not the methods' own `follow`: a few stray tracks weigh heavily in an
    RMS, so that any change to the methods' tracking would move every drift figure.
    """
    nearest = sample(torch.cat([motion.flow, motion.visible[None]]), xy, "nearest")
    smooth = sample(motion.flow, xy)
    on_edge = torch.hypot(*(smooth - nearest[:2])) >= MOTION_EDGE
    return xy + torch.where(on_edge, nearest[:2], smooth), alive & (nearest[2] > 0)


class _Texture:
    """Fine texture on silhouettes, in their wake and elsewhere. A frame is judged once its future wake is known."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.outline, self.wake, self.calm = _Tally(), _Tally(), _Tally()
        self._touched_at = torch.full(size[::-1], -WAKE_GAP - 1, dtype=torch.int32)
        self._waiting: deque[tuple[int, Tensor, Tensor, Tensor]] = deque()

    def add(self, frame: _Frame) -> None:
        grey = cv2.cvtColor(cv2.merge(list(frame.picture.numpy())), cv2.COLOR_RGB2GRAY)
        texture = torch.from_numpy(cv2.Laplacian(grey, cv2.CV_32F)).abs()
        self.outline.add(frame.t, texture, frame.distance < RIM)
        self._touched_at.masked_fill_(frame.distance < 1, frame.t)
        self._waiting.append((frame.t, texture, frame.distance > OPEN, frame.surface))
        self.settle(keep=WAKE_GAP)

    def settle(self, keep: int = 0) -> None:
        while len(self._waiting) > keep:
            t, texture, clear, surface = self._waiting.popleft()
            touched = self._touched_at >= t - WAKE_GAP
            self.wake.add(t, texture, clear & touched)
            self.calm.add(t, texture, clear & ~touched & surface)


def measure(
    pictures: Iterable[Tensor],
    shot: Shot,
    times: range,
    forward: Callable[[int], Motion],
    estimate: Estimate,
    report: Report = ignore,
) -> Measurement:
    """Score pictures [3,H,W] in [0, 1], one for each of the shot's frames in `times`, against `forward` motion.

    Pictures are rounded to 8 bits, so that a tensor scores as its PNG file does. Without depth there are no silhouettes
    and no sky: every visible pixel counts, and ghosts and outline are None.
    """
    flicker = _ColourChange(1, times[-1], shot.size)
    drift = _ColourChange(min(DRIFT_GAP, len(times) - 1), times[-1], shot.size)
    texture, epe, epe_all = _Texture(shot.size), _Tally(), _Tally()
    rows, before = [], None
    for done, (t, picture) in enumerate(zip(times, pictures, strict=True)):
        frame = _frame(t, picture, shot.depth(t) if "depth" in shot.passes else None)
        texture.add(frame)
        if done % math.ceil(len(times) / SLICE_ROWS) == 0:
            rows.append(frame.picture[:, shot.size[1] // 2].byte())
        if before is not None:
            motion = forward(before.t)
            flicker.step(before, motion, frame)
            drift.step(before, motion, frame)
            if not shot.cut(before.t):
                error = torch.hypot(*(estimate(before.t, before.picture / 255, frame.picture / 255) - motion.flow))
                epe_all.add(before.t, error, error.isfinite())
                epe.add(before.t, error, error.isfinite() & motion.visible & before.surface)
        before = frame
        report(Progress("Measuring", done + 1, len(times)))
    texture.settle()
    scores, curves = _summarise(flicker.tally, drift.tally, epe, epe_all, texture)
    numbered = {name: {shot.numbers[t]: value for t, value in curve.items()} for name, curve in curves.items()}
    return Measurement(scores, numbered, (flicker.sums / flicker.counts).sqrt(), torch.stack(rows, 1))


def detail_at(picture: Tensor, shot: Shot, t: int) -> float | None:
    """One frame's detail, on the pixels that `measure` takes for it in the whole shot."""
    texture = _Texture(shot.size)
    for near in range(max(0, t - WAKE_GAP), min(len(shot), t + WAKE_GAP + 1)):
        texture.add(_frame(near, picture, shot.depth(near) if "depth" in shot.passes else None))
    texture.settle()
    return texture.calm.by_frame().get(t)


def _frame(t: int, picture: Tensor, depth: Tensor | None) -> _Frame:
    picture = (picture.clamp(0, 1) * 255).round()
    if depth is None:
        return _Frame(t, picture, torch.ones_like(picture[0], dtype=torch.bool), torch.full_like(picture[0], math.inf))
    distance = cv2.distanceTransform((~silhouettes(depth)).byte().numpy(), cv2.DIST_L2, 3)
    return _Frame(t, picture, depth.isfinite(), torch.from_numpy(distance))


def _summarise(
    flicker: _Tally, drift: _Tally, epe: _Tally, epe_all: _Tally, texture: _Texture
) -> tuple[Scores, dict[str, dict[int, float]]]:
    def root(square: float | None) -> float | None:
        return None if square is None else math.sqrt(square)

    details, wake = texture.calm.by_frame(), texture.wake.mean()
    detail = sum(details.values()) / len(details) if details else None
    scores = Scores(
        flicker=root(flicker.mean()),
        drift=root(drift.mean()),
        epe=epe.mean(),
        epe_all=epe_all.mean(),
        detail=detail,
        detail_worst=min(details.values(), default=None),
        ghosts=wake / detail if wake is not None and detail else None,
        outline=texture.outline.mean(),
    )
    return scores, {
        "flicker": {t: math.sqrt(square) for t, square in flicker.by_frame().items()},
        "drift": {t: math.sqrt(square) for t, square in drift.by_frame().items()},
        "epe": epe.by_frame(),
        "epe_all": epe_all.by_frame(),
        "detail": details,
        "ghosts": {t: value / detail for t, value in texture.wake.by_frame().items()} if detail else {},
        "outline": texture.outline.by_frame(),
    }
