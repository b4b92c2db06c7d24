"""Running paint in memory, and a stand-in for the model that paints the truth."""

import tempfile
from pathlib import Path

import torch

from tests.toy_model import ToyModel
from videocontrolnet import Settings
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.methods import method_named
from videocontrolnet.methods.job import Job
from videocontrolnet.output.store import Store
from videocontrolnet.shot import Motion, Shot

SIZE = (96, 54)


def job_for(shot, folder, model=None, **settings):
    settings = Settings(**{"size": shot.size} | settings)
    return Job(shot, model or ToyModel(), settings, Store(Path(tempfile.mkdtemp(dir=folder))))


def made(job, wanted=None):
    wanted = range(len(job.shot)) if wanted is None else wanted
    times, frames = zip(*method_named(job.settings.method)(job, wanted), strict=True)
    assert list(times) == list(wanted)
    return torch.stack(frames)


class Wall(Shot):
    """A patterned wall that slides by `step` pixels a frame and grows by `zoom`, under a light that may change."""

    name, passes = "wall", frozenset({"depth", "colour"})

    def __init__(self, frames, step=(0.0, 0.0), zoom=1.0, light=lambda t, xy: 1.0, size=(64, 40)):
        self.numbers, self.size = tuple(range(1, frames + 1)), size
        self.step, self.zoom, self.light = torch.tensor(step)[:, None, None], zoom, light
        self.xy = pixel_grid(size[1], size[0]) - (torch.tensor(size)[:, None, None] - 1) / 2

    def colour(self, t):
        x, y = (self.xy - t * self.step) / self.zoom**t
        pattern = torch.stack([(0.9 * x).sin(), (0.7 * y).sin(), (0.4 * (x + y)).sin()])
        return (0.5 + 0.3 * pattern) * self.light(t, self.xy)

    def depth(self, t):
        return torch.full(self.size[::-1], 5 / self.zoom**t)

    def forward(self, t):
        return self._motion(t, t + 1)

    def backward(self, t):
        return self._motion(t, t - 1)

    def _motion(self, t, other):
        target = (self.xy - t * self.step) * self.zoom ** (other - t) + other * self.step
        return Motion(target - self.xy, (target.abs() <= torch.tensor(self.size)[:, None, None] / 2).all(0))
