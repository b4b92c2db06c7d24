"""Paint on a GPU gives what it gives on the CPU."""

import pytest
import torch

from tests.methods.paint.painting import job_for, made
from videocontrolnet import evaluate, generate_shot, load_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("kind", "settings"), [("drift", {}), ("cut", {"strength": 0.6}), ("orbit", {"size": (64, 36), "refine": 0.4})]
)
def test_cuda_scores_are_those_of_the_cpu(kind, settings, mini, tmp_path):
    shot, settings = generate_shot(kind, 6, (128, 72)), settings | {"prompt": "brick, grass, sunset"}
    cpu, cuda = (
        evaluate(made(job_for(shot, tmp_path, model, **settings)), shot)
        for model in (mini, load_model("mini", device="cuda"))
    )
    assert cuda.flicker == pytest.approx(cpu.flicker, rel=0.02)
    assert cuda.detail == pytest.approx(cpu.detail, rel=0.02)
