"""The Shot over any layout's Source: it derives the motion, visibility and cuts that the files do not hold."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import combinations

import cv2
import numpy as np
import torch
from torch import Tensor

from videocontrolnet.geometry.exposure import exposure
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.output.kept import settled
from videocontrolnet.readers.cache import PICTURES_SHARE, Cache, Window, frames_kept, spill_room, weakly
from videocontrolnet.readers.derive.estimators import (
    WORKING_PIXELS,
    Estimator,
    dis_flow,
    estimate_both_ways,
    flow_estimator,
)
from videocontrolnet.readers.derive.repair import invert
from videocontrolnet.readers.derive.visibility import NEARER, TOLERANCE, Arrivals
from videocontrolnet.readers.fields import Array, fill_holes, rescale, rescale_flow, size_within
from videocontrolnet.readers.source import FLOW, Source
from videocontrolnet.readers.stash import Stash
from videocontrolnet.settings import ShotSettings
from videocontrolnet.shot import Camera, Motion, Shot, Surface

PASSES = frozenset({"depth", "normal", "colour", "alpha", "object_index", "surface"})
COLOUR_CHANGE = 0.08  # along the flow, past which a pixel is hidden if nothing better can tell
GROSS_COLOUR_CHANGE, NO_COLOUR_CHANGE = 0.2, 0.01
CUT_POINTS = 5000
THUMBNAIL_PIXELS = 160 * 90
# A cut keeps almost nothing of the picture, or much less of it than the frames around it do.
NOTHING_KEPT, LITTLE_KEPT, LITTLE_MATCHED = 0.1, 0.65, 0.4
FLASH, FLASH_FRAMES = 0.08, 3  # the least change of mean brightness, and the most frames before it is as it was


class DerivedShot(Shot):
    def __init__(self, source: Source, settings: ShotSettings) -> None:
        self.source, self.settings = source, settings
        self.name, self.numbers, self.size, self.files = source.name, source.numbers, source.size, source.files
        self.fps, self.audio = source.fps, source.audio
        self.passes = PASSES & set(source.found)
        self.exact_flow = "flow" in source.found or len(self) == 1
        self.exact_depth, self.pixel_aspect = source.exact_depth, source.pixel_aspect
        self._stash, keep = Stash(int(spill_room() * (1 - PICTURES_SHARE))), frames_kept(self.size)
        self._depth, self._alpha, self._object_index = (
            Window(partial(_stashed, self._stash, name, getattr(source, name)), keep)
            for name in ("depth", "alpha", "object_index")
        )
        self._flow = {step: Window(partial(weakly(self._whole_flow), step=step), keep) for step in FLOW}
        self._thin_flow, self._visible = Cache(self._find_thin_flow, 2 * keep), Cache(self._find_visible, 2 * keep)
        self._estimated = Window(self._estimate_pair, keep)
        small = size_within(source.size, THUMBNAIL_PIXELS)
        self._thumbnail = thumbnail = Cache(lambda t: rescale(source.planes(t)[:3], small), 4 * FLASH_FRAMES)
        self._brightness = Cache(lambda t: float(thumbnail(t).mean()), None)
        self._bridge = Cache(self._find_bridge, None)
        self._kept = Cache(self._share_kept if self.exact_flow else self._share_matched, None)

    def forward(self, t: int) -> Motion:
        return self.motion(t, 1)

    def backward(self, t: int) -> Motion:
        return self.motion(t, -1)

    def likeliest(self, t: int) -> Motion:
        """`forward` with doubtful outline pixels decided evenly, for measuring. Painting is safer without them."""
        if self.cut(t):
            return self.forward(t)
        return Motion(self.flow(t), torch.from_numpy(self._see(t, 1, cautious=False)))

    def motion(self, t: int, step: int, stride: int = 1) -> Motion:
        """To frame t + step, at every stride-th pixel and counted in such pixels."""
        flow = self.flow(t, step, stride)
        if self.cut(min(t, t + step)):
            return Motion(flow, torch.from_numpy(np.zeros(flow.shape[1:], bool)))
        return Motion(flow, torch.from_numpy(self._visible((t, step, stride))))

    def flow(self, t: int, step: int = 1, stride: int = 1) -> Tensor:
        if not 0 <= min(t, t + step) < len(self) - 1:
            raise IndexError(f"{self.name} has no motion from t = {t} to {t + step}")
        if self.cut(min(t, t + step)):
            return torch.from_numpy(np.zeros((2, *(-(-side // stride) for side in self.size[::-1])), np.float32))
        return torch.from_numpy(self._thin_flow((t, step, stride)))

    def cut(self, t: int) -> bool:
        if not 0 <= t < len(self) - 1:
            return False
        if self.source.switches(t) or (kept := self._kept(t)) < NOTHING_KEPT:
            return True
        if kept >= (LITTLE_KEPT if self.exact_flow else LITTLE_MATCHED):
            return False
        around = [self._kept(other) for other in (t - 1, t + 1) if 0 <= other < len(self) - 1]
        return all(1 - kept > 2 * (1 - share) or share < NOTHING_KEPT for share in around or [0.75])

    def depth(self, t: int) -> Tensor:
        return torch.from_numpy(self._depth(t)) if "depth" in self.passes else super().depth(t)

    def normal(self, t: int) -> Tensor:
        return torch.from_numpy(self.source.normal(t)) if "normal" in self.passes else super().normal(t)

    def colour(self, t: int) -> Tensor:
        return torch.from_numpy(self.source.planes(t)[:3]) if "colour" in self.passes else super().colour(t)

    def unclipped_colour(self, t: int) -> Tensor:
        return torch.from_numpy(self.source.unclipped(t)[:3]) if "colour" in self.passes else super().colour(t)

    def alpha(self, t: int) -> Tensor:
        return torch.from_numpy(self._alpha(t)) if "alpha" in self.passes else super().alpha(t)

    def object_index(self, t: int) -> Tensor:
        return torch.from_numpy(self._object_index(t)) if "object_index" in self.passes else super().object_index(t)

    def surface(self, t: int) -> Surface:
        if "surface" not in self.passes:
            return super().surface(t)
        rest, objects = self.source.surface(t)
        return Surface(torch.from_numpy(rest), torch.from_numpy(objects))

    def camera(self, t: int) -> Camera | None:
        view = self.source.view(t)
        if view is None or view.intrinsics is None:
            return None
        to_world = None
        if view.rotation is not None and view.centre is not None:
            to_world = torch.from_numpy(np.vstack([np.column_stack([view.rotation, view.centre]), [0.0, 0, 0, 1]]))
        return Camera(torch.from_numpy(view.intrinsics.astype(np.float32)), to_world)

    def thinned(self, stride: int) -> Shot:
        return self if stride == 1 else _Thinned(self, stride)

    @property
    def warnings(self) -> Mapping[str, str]:
        return self.source.warnings

    def warn(self, topic: str, text: str) -> None:
        self.source.warn(topic, text)

    def reading(self) -> str | None:
        source = self.source
        return repr((self.settings, source.layout, source.found)) if settled(self.files, source.opened) else None

    def release(self) -> None:
        for held in (*vars(self).values(), *self._flow.values(), *vars(self.source).values()):
            if isinstance(held, Cache):
                held.release()

    @cached_property
    def _estimate(self) -> Estimator:
        return flow_estimator(self.settings.flow, quick=True)

    def prepare(self) -> None:
        """Get the flow estimator now, if one is needed, so that its failure comes before other work."""
        if not self.exact_flow:
            _ = self._estimate

    def _estimate_pair(self, t: int) -> Sequence[Array]:
        """In half floats, which are far finer than an estimate, so that twice as many fit in the stash."""

        def estimate() -> list[Array]:
            first, last = self._bridge(t)
            flows = estimate_both_ways(self._estimate, *(self.source.planes(k)[:3] for k in (first, last)))
            return [(flow / (last - first)).astype(np.float16) for flow in flows]

        return self._stash.fetch(("estimate", t), estimate)

    def _find_bridge(self, t: int) -> tuple[int, int]:
        """The frames whose pictures show the motion from t to t + 1: those two, or the two around a flash."""
        near = range(max(t - FLASH_FRAMES, 0), min(t + FLASH_FRAMES + 2, len(self)))
        light = {k: self._brightness(k) for k in near}
        for first, last in sorted(combinations(near, 2), key=lambda span: span[0] - span[1]):
            if first <= t < last and 1 < last - first <= FLASH_FRAMES + 1:
                ends, between = (light[first], light[last]), [light[k] for k in range(first + 1, last)]
                flash = min(between) > max(ends) + FLASH or max(between) < min(ends) - FLASH
                if flash and _share_alike(self._thumbnail(first), self._thumbnail(last)) >= LITTLE_MATCHED:
                    return first, last
        return t, t + 1

    def _find_thin_flow(self, key: tuple[int, int, int]) -> Array:
        """Only the flow that was asked for is stashed, since a thin one takes a fraction of the room."""
        t, step, stride = key

        def make() -> Sequence[Array]:
            whole = self._flow[step](t)
            return whole if stride == 1 else [whole[0][:, ::stride, ::stride] / stride]

        if not self.exact_flow:  # the estimate is there already
            return make()[0]
        return self._stash.fetch(("flow", *key), make)[0]

    def _find_visible(self, key: tuple[int, int, int]) -> Array:
        return self._stash.fetch(("visible", *key), lambda: [self._see(*key)])[0]

    def _whole_flow(self, t: int, step: int) -> Sequence[Array]:
        key = ("flow", t, step, 1)
        if self.exact_flow and FLOW[step] not in self.source.found:  # inverting is slow
            return self._stash.fetch(key, lambda: self._read_flow(t, step))
        return self._stash.get(key) or self._read_flow(t, step)

    def _read_flow(self, t: int, step: int) -> tuple[Array, Array]:
        """Flow with no holes, and where it is known."""
        if not self.exact_flow:
            flow = rescale_flow(self._estimated(min(t, t + step))[step < 0].astype(np.float32), self.size)
        elif FLOW[step] in self.source.found:
            flow = self.source.flow(t, step)
        else:
            flow, known = self._flow[1](t - 1)
            return invert(flow, np.where(known, self._rank(t - 1, flow), np.float32(-1)))
        known = np.isfinite(flow[0]) & np.isfinite(flow[1])
        return fill_holes(flow, known), known

    def _rank(self, t: int, flow: Array) -> Array:
        """What is in front where two pixels of frame t arrive at one place, by the best evidence that there is."""
        if "depth" in self.passes:
            rank = 1 / self._depth(t)
        elif "colour" in self.passes:
            change = Arrivals(flow).colour_change(self.source.planes(t), self.source.planes(t + 1))
            rank = 1 / (0.02 + cv2.blur(change, (3, 3)))
        else:
            rank = cv2.magnitude(*(flow - np.median(flow[:, ::8, ::8], (1, 2), keepdims=True)))
        hidden = self.source.hidden(t)
        return rank if hidden is None else np.where(hidden, np.float32(-1), rank)

    def _see(self, t: int, step: int, stride: int = 1, cautious: bool = True) -> Array:
        flow, known = self._flow[step](t)
        arrivals = Arrivals(flow, stride)
        visible = arrivals.inside() & arrivals.thin(known)
        hidden = self.source.hidden(min(t, t + step))
        if hidden is not None and step == 1:
            return visible & ~arrivals.thin(hidden)
        back, both_ways = self._flow[-step](t + step)[0], "flow_backward" in self.source.found
        depths = (self._depth(t), self._depth(t + step)) if "depth" in self.passes else None
        tolerance = TOLERANCE if self.exact_flow else self.size[0] / size_within(self.size, WORKING_PIXELS)[0]
        seen = arrivals.seen(back, depths, tolerance, cautious)
        by_colour = "colour" in self.passes and not (self.exact_flow and (depths or both_ways or hidden is not None))
        if by_colour and self._bridge(min(t, t + step)) == (min(t, t + step), max(t, t + step)):
            own, other = self.source.planes(t)[:3], self.source.planes(t + step)[:3]
            change, few = arrivals.colour_change(own, other), Arrivals(flow, stride_for(flow.shape, CUT_POINTS))
            pair = (few.thin(own), few.there(other, False), few.inside()[None])
            gain, offset = (each[0].numpy() for each in exposure(*(torch.from_numpy(part)[None] for part in pair)))
            if np.abs([offset, gain + offset - 1]).max() > NO_COLOUR_CHANGE:  # a fade hides nothing
                change = np.minimum(change, arrivals.colour_change(own, gain * other + offset))
            seen &= change < COLOUR_CHANGE
            if not self.exact_flow:  # on a flat area the two estimates may differ though nothing is hidden
                seen |= cv2.blur(change, (max(1, round(9 * tolerance / stride)),) * 2) < NO_COLOUR_CHANGE
        if depths:
            seen &= arrivals.unhidden(*depths, 0.5 if both_ways else _approach(flow, *depths))
        return visible & seen

    def _share_kept(self, t: int) -> float:
        """How much of frame t's surface the flow finds again in the next frame."""
        flow, counted = self._flow[1](t)
        arrivals = Arrivals(flow, stride_for(flow.shape, CUT_POINTS))
        followed, counted = arrivals.inside(), arrivals.thin(counted)
        alike = np.ones_like(followed)
        if (hidden := self.source.hidden(t)) is not None:
            followed &= ~arrivals.thin(hidden)
        if "flow_backward" in self.source.found:
            followed &= arrivals.returns(self._flow[-1](t + 1)[0])
        elif "colour" in self.passes:
            alike &= arrivals.colour_change(self.source.planes(t), self.source.planes(t + 1)) < GROSS_COLOUR_CHANGE
        if "depth" in self.passes:
            alike &= arrivals.same_depth(self._depth(t), self._depth(t + 1))
            surface = np.isfinite(arrivals.thin(self._depth(t))) | np.isfinite(arrivals.there(self._depth(t + 1)))
            counted = counted & surface if surface.mean() > 0.2 else counted
        if not counted.any():
            return 0.0
        # Light may flicker and depth be scaled anew in every frame, so those two make a cut only by standing out.
        return float(max((followed & alike)[counted].mean(), min(followed[counted].mean(), NOTHING_KEPT)))

    def _share_matched(self, t: int) -> float:
        return _share_alike(*map(self._thumbnail, self._bridge(t)))


def _stashed(stash: Stash, name: str, read: Callable[[int], Array], t: int) -> Array:
    return stash.fetch((name, t), lambda: [read(t)])[0]


def _share_alike(picture: Array, other: Array) -> float:
    """How much of a picture's texture has a match in another. Flat areas match anything, even at a cut."""
    if np.abs(picture - other).mean() < 0.02:
        return 1.0
    gain = np.clip(picture.mean() / max(other.mean(), 1e-3), 0.5, 2)  # a change of exposure is no cut
    other = (other * gain).clip(0, 1)
    arrivals = Arrivals(dis_flow(picture, other))
    kept = arrivals.inside() & arrivals.returns(dis_flow(other, picture), 1.0)
    kept &= arrivals.colour_change(picture, other) < COLOUR_CHANGE
    texture = cv2.blur(np.abs(cv2.Laplacian(picture.mean(0), cv2.CV_32F)), (5, 5))
    return float(kept[texture >= np.median(texture)].mean())


def _approach(flow: Array, depth: Array, other: Array) -> float:
    """The factor by which a surface may plausibly come nearer between two frames, from how most of them do."""
    arrivals = Arrivals(flow, stride_for(flow.shape, CUT_POINTS))
    own, found = arrivals.thin(depth), arrivals.there(other)
    both = np.isfinite(own + found) & arrivals.inside()
    usual = np.exp(-np.quantile(np.abs(np.log(found[both] / own[both])), 0.75)) if both.any() else 1.0
    return float(max(NEARER * usual**3, 0.5))


class _Thinned(Shot):
    """Looks at fewer pixels, but looks them up in the whole neighbouring frame, so it sees what the shot does."""

    def __init__(self, shot: DerivedShot, stride: int) -> None:
        self._shot, self._stride = shot, stride
        self.name, self.numbers, self.passes = shot.name, shot.numbers, shot.passes & {"depth"}
        self.exact_flow, self.exact_depth = shot.exact_flow, shot.exact_depth
        self.size = (-(-shot.size[0] // stride), -(-shot.size[1] // stride))

    def forward(self, t: int) -> Motion:
        return self._shot.motion(t, 1, self._stride)

    def backward(self, t: int) -> Motion:
        return self._shot.motion(t, -1, self._stride)

    def flow(self, t: int, step: int = 1) -> Tensor:
        return self._shot.flow(t, step, self._stride)

    def cut(self, t: int) -> bool:
        return self._shot.cut(t)

    def depth(self, t: int) -> Tensor:
        return torch.from_numpy(self._shot.depth(t).numpy()[:: self._stride, :: self._stride].copy())
