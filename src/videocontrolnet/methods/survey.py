"""One cheap pass over a shot's geometry, before any picture is made."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import TypeVar

import torch
from torch import Tensor

from videocontrolnet.geometry.controls import inverse_depth_range, steady_ranges
from videocontrolnet.geometry.reprojection import camera_matrix, rescaling
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.output.files import writing
from videocontrolnet.progress import Progress, Report
from videocontrolnet.shot import Motion, Shot

CELLS = 128 * 72  # about how many pixels of a frame are looked at
READERS = min(8, os.cpu_count() or 1)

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
    """A thumbnail of a shot's depth and motion, held in a temporary file, with its cuts and depth ranges."""

    stride: int  # pixels of the shot for each of the thumbnail's
    cuts: list[int]  # each t that a cut follows
    cameras: list[Tensor | None]  # from the world to each frame's points (see `rigid`), where the shot knows that
    depth_ranges: list[tuple[float, float]]  # the inverse depths that each frame shows as black and as white

    def __init__(self, shot: Shot, report: Report) -> None:
        self.stride = stride_for(shot.size, CELLS)
        thin = shot.thinned(self.stride)
        self.name, self.numbers, self.size, self.exact_flow = shot.name, shot.numbers, thin.size, shot.exact_flow
        self.exact_depth = shot.exact_depth
        self.passes = thin.passes & {"depth"}
        self._file, self._lock = tempfile.TemporaryFile(), Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.cuts, self.cameras, ranges = [], [], []
        report(Progress("Reading", 0, len(shot)))
        looks = read_ahead(lambda t: (*_look(thin, t), camera_matrix(shot.camera(t))), range(len(shot)))
        for t, (planes, cut, camera) in enumerate(looks):
            self.cameras.append(None if camera is None else rescaling(1 / self.stride) @ camera)
            with writing(Path(tempfile.gettempdir())):
                self._file.write(planes.numpy().tobytes())
            self.cuts += [t] * cut
            ranges.append(inverse_depth_range(planes[0]))
            report(Progress("Reading", t + 1, len(shot)))
        self.depth_ranges = steady_ranges(ranges, self.cuts)

    def depth(self, t: int) -> Tensor:
        return self._planes(t, 0, 1)[0]

    def forward(self, t: int) -> Motion:
        planes = self._planes(t, 1, 3)
        return Motion(planes[:2], planes[2] > 0)

    def backward(self, t: int) -> Motion:
        planes = self._planes(t, 4, 3)
        return Motion(planes[:2], planes[2] > 0)

    def cut(self, t: int) -> bool:
        return t in self.cuts

    def _planes(self, t: int, first: int, count: int) -> Tensor:
        planes = torch.empty(count, *self.size[::-1])
        with self._lock:
            self._file.seek((7 * t + first) * planes[0].nbytes)
            self._file.readinto(planes.numpy().data)
        return planes


def _look(shot: Shot, t: int) -> tuple[Tensor, bool]:
    """[7,H,W] a frame's depth, then its flow and visibility both ways; and whether a cut follows it."""
    planes = torch.zeros(7, *shot.size[::-1])
    planes[0] = shot.depth(t) if "depth" in shot.passes else torch.inf
    if t > 0:
        planes[4:6], planes[6] = shot.backward(t)
    if t + 1 == len(shot):
        return planes, False
    planes[1:3], planes[3] = shot.forward(t)
    return planes, bool(shot.cut(t))
