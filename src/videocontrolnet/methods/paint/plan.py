"""Which frames are painted, and what every frame is made from."""

import json
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch

from videocontrolnet.output.store import Store
from videocontrolnet.surfaces.bodies import Bodies

STORED = "plan"


class Planned(NamedTuple):
    """A keyframe. Its id is its place in the plan, which is also the order of the layers."""

    t: int
    wave: int  # it is painted around the keyframes of earlier waves
    beneath: tuple[int, ...] = ()  # the earlier keyframes whose paint it shows
    style: int | None = 0  # the keyframe whose look it takes; None if its picture is fixed, or free of all others


class Overlay(NamedTuple):
    """A fixed picture, with the keyframes that paint what it hides."""

    t: int
    keyframes: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    keyframes: tuple[Planned, ...]
    anchors: tuple[int, ...]  # the frames that are composited from keyframes. Each other lies between two
    layers: tuple[tuple[int, ...], ...]  # the keyframes of each anchor
    overlays: tuple[Overlay, ...]  # in order of time
    bodies: Bodies

    @property
    def root(self) -> int:
        """The frame that sets the look."""
        return self.keyframes[0].t

    def around(self, t: int) -> tuple[int, int]:
        """The places among the anchors of those on both sides of a frame, or twice that of the frame itself."""
        after = bisect_left(self.anchors, t)
        return after - (self.anchors[after] != t), after

    def overlays_at(self, t: int) -> tuple[Overlay, ...]:
        """Those on both sides of a frame, or else the nearest two."""
        after = bisect_left([overlay.t for overlay in self.overlays], t)
        return self.overlays[max(0, min(after - 1, len(self.overlays) - 2)) :][:2]

    def waves(self, times: Iterable[int]) -> list[list[int]]:
        """The keyframes that those frames need, in groups that can be painted at once."""
        needed: set[int] = set()
        for place in {place for t in times for place in self.around(t)}:
            needed.update(self.layers[place], *(each.keyframes for each in self.overlays_at(self.anchors[place])))
        for id, keyframe in reversed(list(enumerate(self.keyframes))):
            if id in needed:
                needed.update(keyframe.beneath, [keyframe.style or 0])
        return [list(wave) for _, wave in groupby(sorted(needed), lambda id: self.keyframes[id].wave)]

    def tensors(self) -> dict[str, torch.Tensor]:
        text = json.dumps([self.keyframes, self.anchors, self.layers, self.overlays])
        return self.bodies.tensors() | {"json": torch.tensor(list(text.encode()), dtype=torch.uint8)}

    @classmethod
    def load(cls, store: Store) -> "Plan":
        stored = store.load(STORED)
        keyframes, anchors, layers, overlays = json.loads(stored.pop("json").numpy().tobytes())
        return cls(
            tuple(Planned(t, wave, tuple(beneath), style) for t, wave, beneath, style in keyframes),
            tuple(anchors),
            tuple(map(tuple, layers)),
            tuple(Overlay(t, tuple(ids)) for t, ids in overlays),
            Bodies(**stored),
        )
