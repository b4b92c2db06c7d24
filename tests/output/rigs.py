"""Small shots and models whose output is known, and ways to read what a run wrote."""

from fractions import Fraction

import av
import numpy as np
import torch
from PIL import Image

from tests.toy_model import ToyModel
from videocontrolnet import render
from videocontrolnet.output.record import Inputs
from videocontrolnet.output.saving import Saving
from videocontrolnet.output.targets import Reel, target_for
from videocontrolnet.settings import ModelSettings, Settings
from videocontrolnet.shot import Motion, Shot
from videocontrolnet.team import Team
from videocontrolnet.workflows.render import Renderer


class Stop(Exception):
    pass


class Pictures(Shot):
    """A still scene with the given colours [T,3,H,W]."""

    def __init__(self, colours, alpha=None, first=1, fps=None, audio=None):
        self.colours, self.coverage = colours, alpha
        self.name, self.numbers = "pictures", tuple(range(first, first + len(colours)))
        self.size, self.fps, self.audio = (colours.shape[3], colours.shape[2]), fps and Fraction(fps), audio
        self.passes = frozenset({"colour", "depth"} | (set() if alpha is None else {"alpha"}))

    def colour(self, t):
        return self.colours[t]

    def alpha(self, t):
        return self.coverage

    def depth(self, t):
        return 1 / (0.1 + self.colours[t].mean(0))

    def forward(self, t):
        return Motion(torch.zeros(2, *self.size[::-1]), torch.ones(self.size[::-1], dtype=torch.bool))

    backward = forward


def ramps(frames=3, width=48, height=32):
    """Smooth colours whose green tells the frame."""
    y, x = torch.meshgrid(torch.linspace(0, 1, height), torch.linspace(0, 1, width), indexing="ij")
    return torch.stack([torch.stack([x, torch.full_like(x, (t * 7 % 20) / 20), y]) for t in range(frames)])


def save_colours(shot, out, **settings):
    """The shot's own colours through the save path."""
    settings = Settings(**settings)
    target, inputs = target_for(out, Reel.of(shot, settings), settings.format), Inputs(shot, settings)
    saving, renderer = Saving(target, inputs, Team()), Renderer(ModelSettings())
    with saving.claimed(lambda checked: renderer.describe(inputs, settings, target, checked), overwrite=False):
        saving.write(((t, shot.colour(t)) for t in saving.missing), {})
        return saving.finish()


def toy_render(shot, out, **options):
    return render(shot, out, **{"model": ToyModel(), "method": "framewise", "prompt": "brick", "batch": 1} | options)


def stop_at(stage, done):
    def report(progress):
        if progress.stage == stage and progress.done >= done:
            raise Stop

    return report


def frames_of(out):
    """[T,H,W,3] levels of a video or a folder of PNG files."""
    if out.is_dir():
        return np.stack([np.asarray(Image.open(file).convert("RGB")) for file in sorted(out.glob("*.png"))]).astype(int)
    with av.open(out) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]).astype(int)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def names(folder):
    return sorted(path.name for path in folder.iterdir())
