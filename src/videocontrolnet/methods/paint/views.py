"""Each frame's geometry on the device, with what tracking derives from it."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import bend, clearance, silhouettes
from videocontrolnet.geometry.reprojection import reproject
from videocontrolnet.geometry.warping import pick, pixel_grid
from videocontrolnet.methods.survey import Survey, read_ahead
from videocontrolnet.shot import Motion, Shot

MOTION_EDGE = 0.4  # pixels a frame
STILL = 5e-4  # of the picture's width a frame: how closely a still surface's flow follows the camera
CACHED = (4, 100)  # views, at least and at most
CACHED_PIXELS = 26 * 1920 * 1080  # those of a whole span at 1080p


@dataclass
class View:
    t: int
    depth: Tensor  # [H,W]; 1 everywhere if the shot is not solid
    motions: dict[int, Motion]  # by the neighbouring frame that each leads to
    colour: Tensor | None
    views: "Views"

    @cached_property
    def near(self) -> Tensor:
        return 1 / self.depth

    @cached_property
    def floor(self) -> Tensor:
        """The step in inverse depth from one row of a ground plane to the next, about."""
        return self.near[::4, ::4].mean() * (4 / len(self.near))

    @cached_property
    def outlines(self) -> Tensor:
        return silhouettes(self.depth)

    @cached_property
    def rim(self) -> Tensor:
        """[H,W] the outlines, and where an actor meets the ground, which only its motion shows."""
        if not (self.motions and self.views.shot.exact_flow):
            return self.outlines
        return self.outlines | (bend(next(iter(self.motions.values())).flow).amax(0) > MOTION_EDGE)

    @cached_property
    def clearance(self) -> Tensor:
        return clearance(self.rim, 1.5 * self.views.band)

    def still(self, index: Tensor) -> Tensor:
        """Whether the pixels with these flat indices move with the camera alone."""
        xy, near = pick(self.views.grid, index), pick(self.near, index)
        if not self.motions:
            return near >= 0
        other, motion = next(iter(self.motions.items()))
        expected = reproject(self.views.between(self.t, other), xy, near)[0] - xy
        miss = (pick(motion.flow, index) - expected).abs_().amax(0)
        return (miss < expected.abs_().amax(0).mul_(0.01).add_(STILL * self.near.shape[1])) | (near == 0)

    def same_depth(self, near: Tensor, other: Tensor, share: float) -> Tensor:
        return (near - other).abs() <= share * near + self.floor


class Views:
    """A shot's views, of which the latest are kept."""

    def __init__(
        self,
        shot: Shot,
        cuts: Sequence[int],
        cameras: Tensor,
        band: float,
        device: torch.device | str = "cpu",
        colour: bool = False,
    ) -> None:
        """`cameras` [T,4,4] take the world to each frame's points (see `rigid`). `band` is in pixels."""
        self.shot, self.band, self.solid = shot, band, shot.solid
        self.grid = pixel_grid(*shot.size[::-1], device)
        self._cuts, self._cameras, self._colour = set(cuts), cameras, colour
        self._limit = min(max(CACHED_PIXELS // self.grid[0].numel(), CACHED[0]), CACHED[1])
        self._kept: OrderedDict[int, View] = OrderedDict()

    def __getitem__(self, t: int) -> View:
        return self._keep(self._read(t))

    def walk(self, start: int, stop: int) -> Iterator[View]:
        """The views from `start` to `stop`, both included, in either direction."""
        step = 1 if stop >= start else -1
        times = range(start, stop + step, step)
        ready = isinstance(self.shot, Survey) or all(t in self._kept for t in times)  # then threads only cost time
        for view in map(self._read, times) if ready else read_ahead(self._read, times):
            yield self._keep(view)

    def between(self, t: int, other: int) -> Tensor:
        """[4,4] the move of still points from frame t to another."""
        return torch.linalg.solve(self._cameras[t], self._cameras[other], left=False)

    def _keep(self, view: View) -> View:
        self._kept[view.t] = view
        self._kept.move_to_end(view.t)
        if len(self._kept) > self._limit:
            self._kept.popitem(last=False)
        return view

    def _read(self, t: int) -> View:
        if (view := self._kept.get(t)) is not None:
            return view
        shot, device = self.shot, self.grid.device
        motions = {}
        if t + 1 < len(shot) and t not in self._cuts:
            motions[t + 1] = shot.forward(t)
        if t > 0 and t - 1 not in self._cuts:
            motions[t - 1] = shot.backward(t)
        motions = {other: Motion(*(part.to(device) for part in motion)) for other, motion in motions.items()}
        depth = shot.depth(t).to(device) if self.solid else torch.ones_like(self.grid[0])
        return View(t, depth, motions, shot.colour(t).to(device) if self._colour else None, self)
