import pytest
import torch

from videocontrolnet.methods.paint import painter


@pytest.fixture
def paint_with(monkeypatch):
    """Puts a function of the shot and t in the model's place, so that the right frames are known."""

    def use(picture):
        def sample_keys(job, times, paint, kept, *how):
            return torch.stack([picture(job.shot, t) for t in times]).lerp(paint, kept.floor())

        monkeypatch.setattr(painter, "sample_keys", sample_keys)

    return use
