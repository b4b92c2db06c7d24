"""One cheap pass over a shot's geometry, before any picture is made."""

import json
import os
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import IO, Any

import cv2
import numpy as np
import torch
from torch import Tensor

from videocontrolnet.geometry.controls import inverse_depth_range
from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.geometry.reprojection import rescaling
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.output.fingerprints import digest, files_digest, stats_digest
from videocontrolnet.output.kept import keep, open_kept
from videocontrolnet.progress import Progress, Report
from videocontrolnet.readers.cache import closed_with, read_ahead, temporary_file, temporary_room
from videocontrolnet.readers.derive.visibility import CORNERS
from videocontrolnet.readers.fields import Array, axes, flat_index
from videocontrolnet.shot import Camera, Motion, Shot, Surface
from videocontrolnet.surfaces.depth_ranges import DepthRanges, Range
from videocontrolnet.team import Team

CELLS = 128 * 72  # about how many pixels of a frame are looked at
LARGE = 100_000_000  # pixels in all the frames of a shot whose survey is worth keeping for the next command
PASSES = frozenset({"depth", "alpha", "object_index", "surface"})
LIBRARIES = ("numpy", "torch", "OpenEXR", "av", "pillow")


class Survey(Shot):
    """A thumbnail of a shot's geometry, held in a file, with its cuts and depth ranges.

    With a `team`, every rank must make it: each reads a stretch of the shot, and all get the whole. The shot is left
    with its forward flow at hand on every `flow_stride`-th pixel, if that is given.
    """

    stride: int  # pixels of the shot for each of the thumbnail's
    cuts: list[int]  # each t that a cut follows
    depth_ranges: DepthRanges
    key: str | None  # under which it is kept for the next command

    def __init__(self, shot: Shot, report: Report, team: Team | None = None, flow_stride: int | None = None) -> None:
        self.stride = stride_for(shot.size, CELLS)
        self.name, self.numbers, self.size = shot.name, shot.numbers, shot.thinned(self.stride).size
        self.exact_flow, self.exact_depth = shot.exact_flow, shot.exact_depth
        self.passes, self._lock = shot.passes & PASSES, Lock()
        self._record, self._shrink = _record(self.size, self.passes), rescaling(1 / self.stride)[:3, :3].float().numpy()
        self.key, team = _key(shot), team or Team()
        if not all(team.gather(self._open(self.key, shot))):
            self._make(shot, report, team, flow_stride if shot.files else None)
            self.key = self.key if self.key == _key(shot) else None  # the files may have changed meanwhile
            if self.key and os.environ.get("LOCAL_RANK", "0") == "0":  # once on each machine
                self._keep(self.key, shot.warnings)
        self.depth_ranges = depth_ranges(shot)
        for t in range(len(self)):
            self.depth_ranges.learn(t, tuple(self._read(t, "range").tolist()), bool(self._read(t, "cut")))
        self.cuts = list(filter(self.cut, range(len(self))))

    def depth(self, t: int) -> Tensor:
        return self._tensor(t, "depth")

    def forward(self, t: int) -> Motion:
        return Motion(self.flow(t), self._tensor(t, "visible"))

    def backward(self, t: int) -> Motion:
        return Motion(self.flow(t, -1), self._tensor(t - 1, "visible back"))

    def flow(self, t: int, step: int = 1) -> Tensor:
        return self._tensor(t, "flow") if step > 0 else self._tensor(t - 1, "flow back")

    def arrival(self, t: int) -> Tensor:
        """[H,W] each point's inverse depth in the next frame. NaN where that is hidden, or beside a silhouette."""
        return self._tensor(t, "arrival")

    def alpha(self, t: int) -> Tensor:
        return self._tensor(t, "alpha")

    def object_index(self, t: int) -> Tensor:
        return self._tensor(t, "object_index")

    def surface(self, t: int) -> Surface:
        return Surface(self._tensor(t, "rest"), self._tensor(t, "object"))

    def camera(self, t: int) -> Camera | None:
        intrinsics, to_world = self._read(t, "intrinsics"), self._read(t, "to_world")
        if not intrinsics.any():
            return None
        return Camera(torch.from_numpy(intrinsics), torch.from_numpy(to_world) if to_world.any() else None)

    def cut(self, t: int) -> bool:
        return 0 <= t < len(self) and self.depth_ranges.cut(t)

    def _tensor(self, t: int, name: str) -> Tensor:
        return torch.from_numpy(self._read(t, name))

    def _read(self, t: int, name: str) -> Array:
        """The frame before the first is the last, whose motion is blank."""
        assert self._record.fields
        kind, offset = self._record.fields[name][:2]
        field = np.empty((), kind)
        with self._lock:
            self._file.seek(t % len(self) * self._record.itemsize + offset)
            self._file.readinto(field.reshape(-1).data)  # type: ignore[attr-defined]
        return field

    def _make(self, shot: Shot, report: Report, team: Team, flow_stride: int | None) -> None:
        with temporary_room("the shot's survey"):
            self._file: IO[bytes] = temporary_file(self)
        report(Progress("Reading", 0, len(shot)))
        look, times = partial(self._look, shot, flow_stride), range(len(shot))
        for done, (t, record) in enumerate(team.pooled(times, partial(read_ahead, look, size=shot.size)), 1):
            with temporary_room("the shot's survey"):
                self._file.seek(t * len(record))
                self._file.write(record)
                self._file.flush()
            report(Progress("Reading", done, len(shot)))
        shot.release()

    def _look(self, shot: Shot, flow_stride: int | None, t: int) -> bytes:
        """Frame t's record, which has the motion both ways between it and the next."""
        record, thin = np.zeros((), self._record), shot.thinned(self.stride)
        if t + 1 < len(shot):
            # The next frame comes first, since the thread before this one is decoding frame t.
            depth = shot.depth(t + 1).numpy() if shot.solid else None
            record["flow"], record["visible"] = (field.numpy() for field in thin.forward(t))
            record["flow back"], record["visible back"] = (field.numpy() for field in thin.backward(t + 1))
            record["cut"] = shot.cut(t)
            if depth is not None:
                record["arrival"] = _arrival(record["flow"], record["visible"], depth, self.stride)
            if flow_stride and shot.exact_flow:
                shot.thinned(flow_stride).flow(t)
        record["depth"] = thin.depth(t).numpy() if "depth" in self.passes else np.inf
        record["range"] = inverse_depth_range(record["depth"])
        fields = {name: getattr(shot, name)(t) for name in self.passes & {"alpha", "object_index"}}
        for name, field in (fields | (shot.surface(t)._asdict() if "surface" in self.passes else {})).items():
            record[name] = field.numpy()[..., :: self.stride, :: self.stride]
        if camera := shot.camera(t):
            record["intrinsics"] = self._shrink @ camera.intrinsics.numpy().astype(np.float32)
            record["to_world"] = 0 if camera.to_world is None else camera.to_world.numpy()
        return record.tobytes()

    def _keep(self, key: str, warnings: Mapping[str, str]) -> None:
        """After the records come the warnings that reading gave, since each command must repeat them."""
        with temporary_room("the shot's survey"):
            self._file.seek(0, os.SEEK_END)
            self._file.write(json.dumps(dict(warnings)).encode())
            self._file.flush()
        keep(key, self._file)

    def _open(self, key: str | None, shot: Shot) -> bool:
        """Whether an earlier command has kept this survey."""
        if not key or not (file := open_kept(key)):
            return False
        self._file = closed_with(self, file)
        try:
            file.seek(len(self) * self._record.itemsize)
            warnings = json.loads(file.read())
        except (OSError, ValueError):
            return False
        for topic, text in warnings.items():
            shot.warn(topic, text)
        return True


def depth_ranges(shot: Shot) -> DepthRanges:
    """Those that a survey would have, from no more frames than it takes."""
    thin = shot.thinned(stride_for(shot.size, CELLS))

    def own(t: int) -> Range:
        return inverse_depth_range(thin.depth(t).numpy()) if "depth" in shot.passes else (0.0, 0.0)

    return DepthRanges(own, shot.cut, len(shot), shot.size)


def is_large(shot: Shot) -> bool:
    return len(shot) * shot.size[0] * shot.size[1] > LARGE


def _record(size: tuple[int, int], passes: frozenset[str]) -> np.dtype[Any]:
    """All that is held of a frame. A camera's matrices are 0 where they are not known."""
    plane, pair = size[::-1], (2, *size[::-1])
    fields = [("to_world", "f8", (4, 4)), ("range", "f8", (2,)), ("intrinsics", "f4", (3, 3))]
    fields += [("depth", "f4", plane), ("arrival", "f4", plane), ("flow", "f4", pair), ("flow back", "f4", pair)]
    fields += [(name, kind, plane) for name, kind in (("alpha", "f4"), ("object_index", "i4")) if name in passes]
    fields += [("rest", "f4", (3, *plane)), ("object", "i4", plane)] if "surface" in passes else []
    return np.dtype([*fields, ("visible", "?", plane), ("visible back", "?", plane), ("cut", "?", ())], align=True)


def _arrival(flow: Array, visible: Array, depth: Array, stride: int) -> Array:
    """Read from the next frame's whole depth, since between a thumbnail's pixels a small body is far from flat."""
    x, y = (stride * (axis + moved).ravel() for axis, moved in zip(axes(*visible.shape), flow, strict=True))
    columns, rows = np.floor(x) + CORNERS[0].astype(np.float32), np.floor(y) + CORNERS[1].astype(np.float32)
    near = 1 / depth.ravel()[flat_index(columns.astype(np.int64), rows.astype(np.int64), depth.shape)]
    smooth = near.max(0) - near.min(0) <= JUMP * near.max(0)
    found = (near * (1 - np.abs(columns - x)) * (1 - np.abs(rows - y))).sum(0)
    return np.where(smooth & visible.ravel(), found, np.nan).reshape(visible.shape)


def _key(shot: Shot) -> str | None:
    """A name for all that decides a large shot's survey, if that is known."""
    if not is_large(shot) or (reading := shot.reading()) is None:
        return None
    return "survey-" + digest([reading, sorted(shot.passes), stats_digest(shot.files), _code_digest()])


@cache
def _code_digest() -> str:
    """Of the package and what it reads with. It is not the version, which stays while a checkout changes."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([files_digest(sources), cv2.__version__, *map(version, ("videocontrolnet", *LIBRARIES))])
