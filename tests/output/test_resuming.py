"""A run that is stopped, in any way, goes on to the frames of an unbroken one."""

import errno
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.output.rigs import Stop, contents, frames_of, names, stop_at, toy_render
from tests.toy_model import ToyModel
from videocontrolnet import ModelSettings, OutputError, generate_shot
from videocontrolnet.output import video
from videocontrolnet.output.store import Store
from videocontrolnet.workflows.render import Renderer

SHOT = generate_shot("drift", 7, (48, 32))
METHODS = [{"method": "framewise"}, {"method": "paint"}, {"method": "noise-opt", "epochs": 3}]


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setitem(video.CODINGS, "h264", replace(video.CODINGS["h264"], segment=3))


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr("videocontrolnet.output.plots.save_loss_plot", lambda values, file: file.write_text("plot"))


def stop_after(count):
    calls = iter(range(count))

    def report(progress):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    return report


@pytest.mark.usefixtures("no_plot")
@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("options", METHODS, ids=lambda options: options["method"])
def test_a_run_stopped_again_and_again_gives_the_same_frames(tmp_path, name, options):
    reports = []
    whole = toy_render(SHOT, tmp_path / "whole" / name, report=reports.append, **options).path
    out = tmp_path / "broken" / name
    for count in (len(reports) // 2, len(reports) // 2):
        try:
            toy_render(SHOT, out, report=stop_after(count), **options)
        except KeyboardInterrupt:
            assert not out.is_file() or len(frames_of(out)) == 7
    toy_render(SHOT, out, **options)
    assert np.abs(frames_of(out) - frames_of(whole)).max() <= (3 if out.is_file() else 1)
    assert contents(out.parent).keys() == contents(whole.parent).keys()
    assert not any("unfinished" in name for name in contents(out.parent))


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_finished_frames_are_not_made_again(tmp_path, name, overwrite):
    with pytest.raises(Stop):
        toy_render(SHOT, tmp_path / name, report=stop_at("Sampling", 4), overwrite=overwrite)
    assert not (tmp_path / "out.mp4").exists()
    model = ToyModel()
    assert toy_render(SHOT, tmp_path / name, model=model, batch=2, overwrite=overwrite).made == 3
    assert model.evaluations == 3 * model.habits.steps


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("stopped", [False, True])
def test_a_run_with_every_frame_loads_no_model(tmp_path, monkeypatch, name, stopped):
    if stopped:
        with pytest.raises(Stop):
            toy_render(SHOT, tmp_path / name, report=stop_at("Sampling", 7))
    else:
        toy_render(SHOT, tmp_path / name)
    before = contents(tmp_path)
    monkeypatch.setattr(Renderer, "load", lambda self: pytest.fail("the model was loaded"))
    result = toy_render(SHOT, tmp_path / name, model=ModelSettings(model="toy", dtype="float32"))
    assert (result.made, len(frames_of(result.path))) == (0, 7)
    assert json.loads(result.record.read_text())["finished"]
    assert stopped or contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("room", [0, 1, 4])
def test_a_full_disk_is_named_and_costs_nothing(tmp_path, monkeypatch, name, room):
    write, writes = Path.write_bytes, iter(range(room))

    def write_until_full(path, content):
        if next(writes, None) is None:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        with pytest.raises(OutputError, match=r"No space left.*same command"):
            toy_render(SHOT, tmp_path / name)
    assert not any(name.endswith((".partial", ".mp4")) for name in contents(tmp_path))
    resumed, whole = toy_render(SHOT, tmp_path / name), toy_render(SHOT, tmp_path / "whole" / name)
    assert np.array_equal(frames_of(resumed.path), frames_of(whole.path))


def test_ranges_of_frames_are_one_run(tmp_path):
    whole, out = toy_render(SHOT, tmp_path / "whole", method="paint").path, tmp_path / "out"
    assert toy_render(SHOT, out, method="paint", frames="5-6").frames == (5, 6)
    assert [file.name for file in sorted(out.glob("*.png"))] == ["0005.png", "0006.png"]
    assert toy_render(SHOT, out, method="paint", frames="2-5", batch=3).made == 3
    assert json.loads((out / "run.json").read_text())["settings"]["frames"] == "2-6"
    assert toy_render(SHOT, out, method="paint").made == 2
    assert names(out) == names(whole)
    assert np.abs(frames_of(out) - frames_of(whole)).max() <= 1


def test_a_deleted_frame_is_made_again(tmp_path):
    before = frames_of(toy_render(SHOT, tmp_path).path)
    (tmp_path / "0003.png").unlink()
    assert toy_render(SHOT, tmp_path).made == 1
    assert np.array_equal(frames_of(tmp_path), before)


def test_loaded_tensors_do_not_hold_their_file(tmp_path):
    Store(tmp_path).save("set", {"ones": torch.ones(4096), "none": torch.zeros(0, 3)})
    loaded, (file,) = Store(tmp_path).load("set"), tmp_path.iterdir()
    with file.open("rb+") as stream:
        stream.write(bytes(file.stat().st_size))
    assert loaded["ones"].all() and loaded["none"].shape == (0, 3)
    with pytest.raises(OutputError, match="damaged"):
        Store(tmp_path).load("set")


def test_the_loss_curve_is_recorded_and_plotted(tmp_path):
    reports = []
    result = toy_render(SHOT, tmp_path, method="noise-opt", epochs=2, report=reports.append)
    reported = [progress.loss for progress in reports if progress.loss is not None]
    assert json.loads(result.record.read_text())["loss"] == pytest.approx(reported, rel=1e-4)
    assert "<svg" in (tmp_path / "loss.svg").read_text()
    toy_render(SHOT, tmp_path, overwrite=True)
    assert not (tmp_path / "loss.svg").exists()
