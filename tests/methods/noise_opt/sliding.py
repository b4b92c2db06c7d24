"""A shot whose motion is known by construction, and ways to run the method on it."""

import tempfile
from pathlib import Path

import torch

from tests.toy_model import ToyModel
from videocontrolnet.geometry.warping import inside, pixel_grid
from videocontrolnet.methods import method_named
from videocontrolnet.methods.job import Job
from videocontrolnet.output.store import Store
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Motion, Shot

SIZE = (32, 24)


class Sliding(Shot):
    """A bumpy wall that slides by `speed` (x, y) pixels a frame. Nothing of a `hidden` frame is seen in the next."""

    name, passes = "sliding", frozenset({"depth", "colour"})

    def __init__(self, frames, speed=(2.0, -1.0), size=SIZE, cuts=(), hidden=()):
        self.numbers, self.size = tuple(range(1, frames + 1)), size
        self.speed, self.cuts, self.hidden = torch.tensor(speed).view(2, 1, 1), cuts, hidden
        self.grid = pixel_grid(size[1], size[0])

    def forward(self, t):
        return self._motion(self.speed, t)

    def backward(self, t):
        return self._motion(-self.speed, t - 1)

    def cut(self, t):
        return t in self.cuts

    def depth(self, t):
        x, y = self.grid - t * self.speed
        return 4 + 0.3 * torch.sin(x / 3) * torch.cos(y / 4)

    def colour(self, t):
        return (self.depth(t) - 3.5).expand(3, -1, -1)

    def _motion(self, speed, hop):
        flow = speed.expand_as(self.grid) * (hop not in self.cuts)
        return Motion(flow, inside(self.grid + flow, *self.size[::-1]) & (hop not in (*self.cuts, *self.hidden)))


def make_job(folder, shot, model=None, **settings):
    """A job with a store of its own inside the folder."""
    settings = Settings(**{"method": "noise-opt", "size": shot.size} | settings)
    return Job(shot, model or ToyModel(), settings, Store(Path(tempfile.mkdtemp(dir=folder))))


def run(job, wanted=None):
    """[T,3,H,W]"""
    frames = method_named(job.settings.method)(job, wanted or range(len(job.shot)))
    return torch.stack([image for _, image in frames])
