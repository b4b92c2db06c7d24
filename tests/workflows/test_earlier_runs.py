"""Runs that format 1 stored."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.output.rigs import Stop, contents
from videocontrolnet import Settings, generate_shot, render
from videocontrolnet.geometry.warping import pixel_grid, sample
from videocontrolnet.output.recipe import read_recipe
from videocontrolnet.readers.files.pictures import open_pictures

DATA = Path(__file__).parents[1] / "data"
SETTINGS = Settings(prompt="brick, grass, sunset", steps=2, size="48x28")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(DATA / "format-1", tmp_path / "runs")


def steps(out, shot):
    """How much each frame differs from the next, along the flow."""
    pictures, found = open_pictures(out), []
    for t in range(len(shot) - 1):
        flow, visible = shot.forward(t)
        change = sample(pictures[t + 1], pixel_grid(28, 48) + flow, "bicubic") - pictures[t]
        found.append(change[:, visible].abs().mean())
    return torch.stack(found)


def test_a_finished_run_stays_finished(stored, mini):
    before = contents(stored)
    assert render(DATA / "shot", stored / "finished.mp4", SETTINGS, model=mini).made == 0
    assert contents(stored) == before


def test_its_record_serves_as_settings(stored):
    recipe = read_recipe(stored / "finished.mp4.run.json", {})
    assert render(DATA / "shot", stored / "again", **recipe).made == 3
    assert json.loads((stored / "again/run.json").read_text())["settings"]["prompt"] == SETTINGS.prompt


@pytest.mark.parametrize("stop", [None, "Reading", "Compositing"])
def test_an_unfinished_folder_keeps_its_frames_and_goes_on_with_no_jump(stop, stored, mini):
    def report(progress):
        if progress.stage == stop and progress.done > 0:
            raise Stop

    shot, out = generate_shot("drift", 10, (48, 28)), stored / "unfinished"
    before = {file: file.read_bytes() for file in out.glob("*.png")}
    if stop:
        with pytest.raises(Stop):
            render(shot, out, SETTINGS, model=mini, report=report)
    render(shot, out, SETTINGS, model=mini)
    assert len(before) == 4 and all(file.read_bytes() == content for file, content in before.items())
    found = steps(out, shot)
    assert found[3] < 1.5 * found.median()


@pytest.mark.parametrize("done", [24, 26], ids=["after a coded segment", "after a waiting frame"])
def test_an_unfinished_video_goes_on_with_no_jump(done, stored, mini):
    shot, spool = generate_shot("drift", 30, (48, 28)), stored / "unfinished.mov.unfinished/spool"
    for t in range(done, 26):
        (spool / f"{t}.safetensors").unlink()
    coded = open_pictures(shutil.copy(spool / "segment-0", stored / "coded.mov"))
    assert render(shot, stored / "unfinished.mov", SETTINGS, model=mini).made == 30 - done
    assert torch.equal(open_pictures(stored / "unfinished.mov")[23], coded[23])
    found = steps(stored / "unfinished.mov", shot)
    assert found[done - 1] < 1.5 * found.median()
