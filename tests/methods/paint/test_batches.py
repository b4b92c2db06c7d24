"""How the work is cut up changes no frame."""

import pytest
import torch

from tests.methods.paint.painting import job_for, made, speckle
from tests.shots import Flag, Staged, driving, orbit, standing
from videocontrolnet import VcnError, generate_shot
from videocontrolnet.geometry import sparse, warping
from videocontrolnet.methods.paint import composite, keyframes
from videocontrolnet.surfaces import batching

SHOTS = {
    "rigid": lambda: (Staged([driving(lambda t: 0.3 * t - 3), standing((0, -3, 0))], 20, orbit(60)), {}),
    "bending": lambda: (Flag(21), {}),
    "cut and root": lambda: (generate_shot("cut", 10, (64, 36)), {"root": 3, "strength": 0.6}),
    "enlarged": lambda: (Staged([driving(lambda t: 0.8 * t - 2)], 5, size=(192, 108)), {"size": (64, 36)}),
}


def assert_alike(frames, others):
    """Rounding may tip a threshold at the odd pixel."""
    assert ((frames - others).abs() > 0.01).float().mean() < 5e-4


@pytest.mark.parametrize("name", SHOTS)
def test_a_gpus_dense_batches_give_the_frames_of_one_at_a_time(name, tmp_path, monkeypatch):
    shot, settings = SHOTS[name]()
    monkeypatch.setitem(batching.BATCH_PIXELS, "cpu", 1)
    single = made(job_for(shot, tmp_path, picture_of=speckle, batch=1, **settings))
    monkeypatch.setitem(batching.BATCH_PIXELS, "cpu", 17 * shot.size[0] * shot.size[1] // torch.get_num_threads())
    monkeypatch.setattr(sparse, "_packs", lambda weight: False)
    monkeypatch.setattr(warping, "REMAP_SIDE", 0)
    assert_alike(made(job_for(shot, tmp_path, picture_of=speckle, batch=4, **settings)), single)


def short_of_memory(monkeypatch, most):
    """Compositing fails on more frames than this once it has made a batch, and so does the first laying."""
    calls = []

    def limited(work, size):
        def call(*args):
            calls.append(work)
            if size(*args):
                raise torch.OutOfMemoryError("CUDA out of memory")
            return work(*args)

        return call

    fill, laid = composite.fill, keyframes.laid
    monkeypatch.setattr(composite, "fill", limited(fill, lambda image, *_: calls.count(fill) > 1 and len(image) > most))
    monkeypatch.setattr(keyframes, "laid", limited(laid, lambda *_: calls.count(laid) == 2))


def test_compositing_goes_on_when_memory_runs_out(tmp_path, monkeypatch, caplog):
    shot = Flag(21)
    monkeypatch.setitem(batching.BATCH_PIXELS, "cpu", 17 * shot.size[0] * shot.size[1] // torch.get_num_threads())
    expected = made(job_for(shot, tmp_path, picture_of=speckle))
    short_of_memory(monkeypatch, 2)
    assert_alike(made(job_for(shot, tmp_path, picture_of=speckle)), expected)
    assert "going on with 2 frames at a time" in caplog.text


def test_too_little_memory_for_one_frame_is_said(tmp_path, monkeypatch):
    short_of_memory(monkeypatch, 0)
    with pytest.raises(VcnError, match="Memory ran out on frames of"):
        made(job_for(Flag(21), tmp_path, picture_of=speckle, root=1))
