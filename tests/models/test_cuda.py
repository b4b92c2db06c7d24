"""What only a GPU can show."""

import threading

import pytest
import torch
from small_models import PROMPT, controls_of, noise, ours
from test_networks import gradient

from videocontrolnet.models import graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def assert_near(a, b):
    assert (a.cpu() - b.cpu()).norm() < 0.05 * b.norm().cpu()


@pytest.fixture
def model(family, folders, load, monkeypatch):
    monkeypatch.setattr(graphs, "PLAIN_CALLS", 0)
    return load(folders[family], device=None, dtype=None)


def estimate(model, batch, prompt=PROMPT, guidance=3, index=0):
    predict = model.denoiser(prompt, "", guidance).bind(controls_of(model, batch))
    return predict(noise(batch).to(model.device), model.schedule(2)[index])


def test_the_defaults_give_the_cpus_picture_and_gradient(family, model, models, pictures):
    assert (model.device.type, model.dtype) == ("cuda", torch.float16)
    assert_near(ours(model), pictures[family])
    assert len(model.networks.graphs.recordings) == 1
    assert_near(gradient(model, scale=1e-10), gradient(models[family]))


def test_graphs_are_reused_in_any_order_with_new_inputs(family, model, models):
    cases = [(1, PROMPT, 3, 0), (7, "a boat", 5, 1), (2, PROMPT, 1, 0), (1, "fog", 7, 1), (4, PROMPT, 3, 0)]
    with torch.inference_mode():
        estimate(model, 1)
    results = [estimate(model, *case) for case in cases]
    assert len(model.networks.graphs.recordings) == 4
    for result, case in zip(results, cases, strict=True):
        assert_near(result, estimate(models[family], *case))


def test_only_a_shape_that_recurs_is_recorded(model, monkeypatch):
    monkeypatch.setattr(graphs, "PLAIN_CALLS", 2)
    counts = [(estimate(model, 1), len(model.networks.graphs.recordings))[1] for _ in range(3)]
    assert counts == [0, 0, 1]


def test_a_step_never_waits_for_the_device(model):
    predict, steps = model.denoiser(PROMPT, "", 3).bind(controls_of(model)), model.schedule(2)
    start = noise().to(model.device)
    predict(start, steps[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        latents = model.fast_codec.encode(model.fast_codec.decode(predict(start, steps[1])))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert latents.isfinite().all()


def test_recording_goes_on_while_another_thread_uses_the_device(family, model, models, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    stop = threading.Event()

    def copy_frames():
        while not stop.wait(0.001):
            torch.ones(3, 64, 64).cuda().mul(2).cpu()

    thread = threading.Thread(target=copy_frames)
    thread.start()
    try:
        result = estimate(model, 7)
    finally:
        stop.set()
        thread.join()
    assert len(model.networks.graphs.recordings) == 1
    assert_near(result, estimate(models[family], 7))


def test_offloading_frees_the_device_and_keeps_the_picture(family, model, pictures):
    ours(model)
    before = torch.cuda.memory_allocated()
    assert [model.offload() for _ in range(3)] == [True, True, False]
    assert torch.cuda.memory_allocated() < before
    assert_near(ours(model), pictures[family])


@pytest.mark.slow
def test_compiled_blocks_are_recorded_too(folders, pictures, load, monkeypatch):
    monkeypatch.setattr(graphs, "PLAIN_CALLS", 0)
    model = load(folders["sd15"], device=None, dtype=None, compile=True)
    assert_near(ours(model), pictures["sd15"])
    assert len(model.networks.graphs.recordings) == 1
