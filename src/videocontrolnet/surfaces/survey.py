"""One cheap pass over a shot's geometry, before any picture is made."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

import torch
from torch import Tensor

from videocontrolnet.geometry.controls import inverse_depth_range, steady_ranges
from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.geometry.reprojection import rescaling
from videocontrolnet.geometry.warping import corners, pixel_grid, stride_for
from videocontrolnet.progress import Progress, Report
from videocontrolnet.readers.cache import temporary_file, temporary_room
from videocontrolnet.shot import Camera, Motion, Shot, Surface

CELLS = 128 * 72  # about how many pixels of a frame are looked at
READERS = min(8, os.cpu_count() or 1)
PLANES = {"depth": 1, "forward": 3, "backward": 3, "arrival": 1, "alpha": 1, "object_index": 1, "surface": 4}

T = TypeVar("T")


def read_ahead(read: Callable[[int], T], times: Iterable[int]) -> Iterator[T]:
    """`read` of each frame in order, with the next few under way on other threads."""
    with ThreadPoolExecutor(READERS) as pool:
        pending: deque[Future[T]] = deque()
        for t in times:
            pending.append(pool.submit(read, t))
            if len(pending) > READERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Survey(Shot):
    """A thumbnail of a shot's geometry, held in a temporary file, with its cuts and depth ranges."""

    stride: int  # pixels of the shot for each of the thumbnail's
    cuts: list[int]  # each t that a cut follows
    depth_ranges: list[tuple[float, float]]  # the inverse depths that each frame shows as black and as white

    def __init__(self, shot: Shot, report: Report) -> None:
        self.stride = stride_for(shot.size, CELLS)
        thin = shot.thinned(self.stride)
        self.name, self.numbers, self.size = shot.name, shot.numbers, thin.size
        self.exact_flow, self.exact_depth = shot.exact_flow, shot.exact_depth
        self.passes = shot.passes & PLANES.keys()
        held = [name for name in PLANES if name in self.passes | {"depth", "forward", "backward", "arrival"}]
        self._first = {name: sum(PLANES[other] for other in held[:place]) for place, name in enumerate(held)}
        self._count = sum(PLANES[name] for name in held)
        with temporary_room("the shot's survey"):
            self._file, self._lock = temporary_file(self), Lock()
        self.cuts, self._cameras, ranges = [], [], []
        report(Progress("Reading", 0, len(shot)))
        looks = read_ahead(lambda t: (self._look(shot, thin, t), shot.cut(t), shot.camera(t)), range(len(shot)))
        for t, (planes, cut, camera) in enumerate(looks):
            shrink = rescaling(1 / self.stride)[:3, :3].float()
            self._cameras.append(camera and Camera(shrink @ camera.intrinsics.float(), camera.to_world))
            with temporary_room("the shot's survey"):
                self._file.write(planes.numpy().tobytes())
                self._file.flush()
            self.cuts += [t] * bool(cut and t + 1 < len(shot))
            ranges.append(inverse_depth_range(planes[0]))
            report(Progress("Reading", t + 1, len(shot)))
        self.depth_ranges = steady_ranges(ranges, self.cuts)

    def depth(self, t: int) -> Tensor:
        return self._read(t, "depth")[0]

    def forward(self, t: int) -> Motion:
        planes = self._read(t, "forward")
        return Motion(planes[:2], planes[2] > 0)

    def backward(self, t: int) -> Motion:
        planes = self._read(t, "backward")
        return Motion(planes[:2], planes[2] > 0)

    def arrival(self, t: int) -> Tensor:
        """[H,W] each point's inverse depth in the next frame. NaN where that is hidden, or beside a silhouette."""
        return self._read(t, "arrival")[0]

    def alpha(self, t: int) -> Tensor:
        return self._read(t, "alpha")[0]

    def object_index(self, t: int) -> Tensor:
        return self._read(t, "object_index")[0].int()

    def surface(self, t: int) -> Surface:
        planes = self._read(t, "surface")
        return Surface(planes[:3], planes[3].int())

    def camera(self, t: int) -> Camera | None:
        return self._cameras[t]

    def cut(self, t: int) -> bool:
        return t in self.cuts

    def _read(self, t: int, name: str) -> Tensor:
        planes = torch.empty(PLANES[name], *self.size[::-1])
        with self._lock:
            self._file.seek((self._count * t + self._first[name]) * planes[0].nbytes)
            self._file.readinto(planes.numpy().data)  # type: ignore[attr-defined]
        return planes

    def _look(self, shot: Shot, thin: Shot, t: int) -> Tensor:
        planes = torch.zeros(self._count, *self.size[::-1])
        part = {name: planes[first : first + PLANES[name]] for name, first in self._first.items()}
        every = (..., slice(None, None, self.stride), slice(None, None, self.stride))
        part["depth"][:] = thin.depth(t) if "depth" in self.passes else torch.inf
        if t > 0:
            part["backward"][:2], part["backward"][2] = thin.backward(t)
        if t + 1 < len(shot):
            part["forward"][:2], part["forward"][2] = motion = thin.forward(t)
            if shot.solid:
                part["arrival"][:] = _arrival(motion, shot.depth(t + 1), self.stride)
        for name in self.passes & {"alpha", "object_index"}:
            part[name][:] = getattr(shot, name)(t)[every]
        if "surface" in self.passes:
            part["surface"][:3], part["surface"][3] = (field[every] for field in shot.surface(t))
        return planes


def _arrival(motion: Motion, depth: Tensor, stride: int) -> Tensor:
    """Read from the next frame's whole depth, since between a thumbnail's pixels a small body is far from flat."""
    depths, _, weights = corners(depth[None, None], stride * (pixel_grid(*motion.visible.shape) + motion.flow)[None])
    near = 1 / depths[0, 0]
    smooth = near.amax(0) - near.amin(0) <= JUMP * near.amax(0)
    return (near * weights[0, 0]).sum(0).where(smooth & motion.visible, torch.nan)
