"""The frame-by-frame optimisation against the whole clip under autograd and torch's own Adam."""

from dataclasses import replace

import pytest
import torch

from tests.methods.noise_opt.sliding import Sliding, make_job, run
from tests.toy_model import ToyModel
from videocontrolnet import load_model
from videocontrolnet.diffusion.sampler import denoise
from videocontrolnet.errors import ModelError
from videocontrolnet.methods.noise_opt import chain, cost
from videocontrolnet.methods.noise_opt.recipes import RECIPES

FRAMES = 5


def draw(job, latents):
    predict = job.painter.denoiser.bind(job.controls(range(len(latents))))
    return job.model.codec.decode(denoise(predict, latents, job.painter.steps, job.settings.seed))


def error(first, second, gap):
    """By slicing: the wall moves 2 pixels right and 1 up a frame."""
    return (first[:, gap:, : -2 * gap] - second[:, :-gap, 2 * gap :]).square().mean()


def clip_loss(images, references, window):
    gaps = [range(1, min(window, t) + 1) for t in range(len(images))]
    return sum(error(references[t - s], images[t], s) / len(gaps[t]) for t in range(len(images)) for s in gaps[t])


def listing(job, epochs, window, exact):
    """Listing 3 with one graph for the whole clip: the frames, each epoch's loss, and Adam's first moment."""
    latents = job.painter.noise().repeat(FRAMES, 1, 1, 1).requires_grad_()
    optimiser, previous, curve = torch.optim.Adam([latents], 1e-3), None, []
    for _ in range(epochs):
        optimiser.zero_grad()
        images = draw(job, latents)
        loss = clip_loss(images, images if exact else images.detach(), window)
        curve.append(loss.item() / (FRAMES - 1))
        if previous is not None and not exact:
            loss = loss + sum(error(images[0], previous[s], s) for s in range(1, window + 1)) / window
        loss.backward()
        optimiser.step()
        previous = images.detach()
    return draw(job, latents).detach().clamp(0, 1), curve, optimiser.state[latents]["exp_avg"]


@pytest.mark.parametrize(
    ("window", "batch", "exact"), [(None, 1, False), (None, 5, False), (2, 2, False), (None, 1, True), (2, 5, True)]
)
def test_gradient_is_that_of_whole_clip_autograd(tmp_path, monkeypatch, window, batch, exact):
    monkeypatch.setitem(RECIPES, "paper", replace(RECIPES["paper"], exact=exact))
    job = make_job(tmp_path, Sliding(FRAMES), epochs=3, window=window, batch=batch)
    images, curve, moment = listing(job, 3, window or FRAMES - 1, exact)
    found = run(job)
    stored = torch.stack([job.store.load(f"state-3-{t}")["mean"] for t in range(FRAMES)])
    assert moment.abs().amax((1, 2, 3)).min() > 1e-6
    torch.testing.assert_close(stored, moment, rtol=0, atol=1e-3 * moment.abs().max())
    torch.testing.assert_close(found, images, rtol=0, atol=1e-4)
    assert job.store.load("loss")["loss"].tolist() == pytest.approx(curve, rel=1e-4)


def test_a_graph_that_fits_is_kept_and_one_that_does_not_is_redone(tmp_path, monkeypatch):
    def evaluations(epochs):
        job = make_job(tmp_path, Sliding(3), epochs=epochs)
        run(job)
        return job.model.evaluations

    assert evaluations(2) - evaluations(1) == 3 * 4
    monkeypatch.setattr(cost, "CPU_GRAPH_BYTES", 1000)
    assert evaluations(2) - evaluations(1) == 2 * 3 * 4


def test_a_tiny_gradient_survives_float16(tmp_path, mini):
    def gradient(model):
        job = make_job(tmp_path, Sliding(1), model, steps=2)
        stages = chain.stages(job, job.controls([0]), job.painter.steps)
        trail = chain.forward(stages, job.painter.noise())
        return chain.backward(stages, trail, 1e-9 * job.controls([0])["depth"])

    expected = gradient(mini)
    assert (gradient(load_model("mini", device="cpu", dtype="float16")) - expected).norm() < 0.05 * expected.norm()


def test_a_gradient_that_is_not_finite_is_an_error(tmp_path):
    model = ToyModel()
    model.codec.decode = lambda latents, decode=model.codec.decode: decode(latents) * torch.nan
    with pytest.raises(ModelError, match="not finite"):
        run(make_job(tmp_path, Sliding(2), model, epochs=1))
