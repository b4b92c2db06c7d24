"""Running paint in memory, with stand-ins for the model whose pictures are known."""

import tempfile
from pathlib import Path

import torch

from tests.toy_model import ToyModel
from videocontrolnet import Settings
from videocontrolnet.geometry.warping import blur, resize
from videocontrolnet.methods import method_named
from videocontrolnet.methods.job import Job
from videocontrolnet.output.store import Store


def job_for(shot, folder, model=None, picture_of=None, **settings):
    """With `picture_of`, that function of the shot and t paints in the model's place, and keeps what is held."""
    settings = Settings(**{"size": shot.size} | settings)
    job = Job(shot, model or ToyModel(), settings, Store(Path(tempfile.mkdtemp(dir=folder))), transparent=True)
    request, asked = job.request, []

    def paint(request):
        pictures = resize(torch.stack([picture_of(shot, t) for t in asked[-1]]), job.painter.size)
        return (
            pictures if request.canvas is None else pictures.lerp(request.canvas.picture, request.canvas.hold.floor())
        )

    if picture_of:
        job.request = lambda times, **how: asked.append(times) or request(times, **how)
        job.painter.paint = paint
    return job


def made(job, wanted=None):
    wanted = range(len(job.shot)) if wanted is None else wanted
    times, frames = zip(*method_named(job.settings.method)(job, wanted), strict=True)
    assert list(times) == list(wanted)
    return torch.stack(frames)


def own_colour(shot, t):
    return shot.colour(t)


def colours(shot):
    return torch.stack([shot.colour(t) for t in range(len(shot))])


def speckle(shot, t):
    """Another pattern in every frame, so that painting anything twice shows."""
    return 0.5 + 0.4 * blur(torch.randn(3, *shot.size[::-1], generator=torch.Generator().manual_seed(t)), 1)


def tints(shot, t):
    """One flat colour for each object, and white for the sky."""
    return torch.tensor([[1.0, 1, 1], [0, 0.6, 0], [0.9, 0, 0], [0, 0, 0.9]])[shot.object_index(t).long()].movedim(
        -1, 0
    )
