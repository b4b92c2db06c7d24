"""Strangeness and identity agree with an independent implementation."""

import runpy

import cv2
import numpy as np
import pytest
import torch

from tests.benchmarks.blender_shots import render_scene
from videocontrolnet import evaluate, generate_shot, open_shot

pytestmark = pytest.mark.slow


@pytest.fixture
def yardstick(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "tools")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return runpy.run_path(str(shared / "tools" / "picture.py"))


def save(shot, folder, times, grain, alpha=None):
    """The shot's colour under blotches, which differ in each frame."""
    folder.mkdir()
    random = np.random.default_rng(grain)
    for t in times:
        blotches = cv2.resize(random.normal(0, grain, (18, 32, 3)), shot.size)
        image = shot.colour(t).flip(0).permute(1, 2, 0).numpy() * 255 + blotches
        image = image if alpha is None else np.dstack([image, alpha(t) * 255])
        cv2.imwrite(str(folder / f"{shot.numbers[t]:04}.png"), image.round().clip(0, 255).astype(np.uint8))
    return folder


@pytest.mark.parametrize("transparent", [False, True])
def test_strangeness_agrees(yardstick, tmp_path, transparent):
    shot = generate_shot("orbit", 4)
    ramp = torch.linspace(-1, 2, shot.size[0]).clamp(0, 1)
    alpha = (lambda t: (ramp * shot.depth(t).isfinite()).numpy()) if transparent else None
    frames = save(shot, tmp_path / "frames", range(4), 40, alpha)
    others = [save(shot, tmp_path / str(grain), (0, 3), grain, alpha) for grain in (10, 11)]
    scores, expected = evaluate(frames, shot, framewise=others), yardstick["strangeness"](frames, *others)
    assert {name: getattr(scores, name) for name in expected} == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("scene", ["character", "turntable"])
def test_identity_agrees(yardstick, tmp_path, scene):
    shot = open_shot(render_scene(scene, tmp_path / "shot", "1-16"))
    alpha = (lambda t: shot.alpha(t).numpy()) if "alpha" in shot.passes else None
    frames = save(shot, tmp_path / "frames", range(16), 5, alpha)
    expected = yardstick["identity"](frames, tmp_path / "shot" / "surface")
    assert expected and evaluate(frames, shot).identity == pytest.approx(expected, rel=0.02)
