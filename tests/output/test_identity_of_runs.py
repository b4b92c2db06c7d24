"""Two runs are one only if all that decides their frames is the same."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.output.rigs import Pictures, Stop, contents, frames_of, ramps, stop_at, toy_render
from tests.toy_model import ToyModel
from videocontrolnet import ModelSettings, OutputError, Settings, SettingsError, generate_shot, open_shot
from videocontrolnet.output.recipe import read_recipe
from videocontrolnet.scenes import save_shot
from videocontrolnet.shot import Camera

SHOT = generate_shot("drift", 3, (48, 32))
STORED = Path(__file__).parents[1] / "data/format-2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("videocontrolnet.output.plots.save_loss_plot", lambda values, file: file.write_text("plot"))


def toy(files=None, **settings):
    model = ToyModel()
    model.settings, model.files = replace(model.settings, **settings), files or {}
    return model


def put(name, text="weights"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def begin(out="out", shot=SHOT, **options):
    with pytest.raises(Stop):
        toy_render(shot, out, report=stop_at("Sampling", 1), **options)


@pytest.mark.parametrize(
    ("setting", "before", "after"),
    [
        ("model", "photo.safetensors", "photo_lcm.safetensors"),
        ("model", "xl_lightning_4step.safetensors", "xl_lightning_8step.safetensors"),
        ("lora", "lcm.safetensors", "fast.safetensors"),
    ],
)
def test_a_name_that_chooses_another_sampler_makes_another_run(setting, before, after):
    begin(model=toy(**{setting: put(before)}))
    with pytest.raises(OutputError, match="sampler"):
        toy_render(SHOT, "out", model=toy(**{setting: put(after)}))
    assert toy_render(SHOT, "out", model=toy(**{setting: put(f"moved/my_{before}")})).made == 2


@pytest.mark.parametrize(
    ("setting", "given", "changed"),
    [
        ("model", "m/photo.safetensors", "m/tokenizer/tokenizer.json"),
        ("model", "m/model_index.json", "m/unet/model.safetensors"),
        ("model", "m", "m/tokenizer/merges.txt"),
        ("tiny_vae", "m/tiny.safetensors", "m/config.json"),
    ],
)
def test_files_that_are_read_with_a_model_count(setting, given, changed):
    put(changed)
    model = toy(**{setting: given if Path(given).exists() else put(given)})
    toy_render(SHOT, "out", model=model)
    put(changed, "others")
    with pytest.raises(OutputError):
        toy_render(SHOT, "out", model=model)


@pytest.mark.parametrize("out", ["out", "out.mp4"])
def test_a_model_that_changed_under_its_name_is_not_mixed_in(tmp_path, out):
    old, new = {"--model unet/weights": "old"}, {"--model unet/weights": "new"}
    begin(out, model=toy(old))
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=r"--model unet/weights has changed.*--overwrite"):
        toy_render(SHOT, out, model=toy(new))
    assert contents(tmp_path) == before
    with pytest.raises(Stop):
        toy_render(SHOT, out, model=toy(new), overwrite=True, report=stop_at("Sampling", 2))
    with pytest.raises(OutputError, match="has changed"):
        toy_render(SHOT, out, model=toy(old))
    assert toy_render(SHOT, out, model=toy(new)).made == 1
    assert toy_render(SHOT, out, model=toy(old)).made == 0


def test_files_that_decide_nothing_may_change():
    begin(model=toy({"--model unet/fp16": "a", "--tiny-vae in use": "no", "--no-safety-checker weights": "a"}))
    model = toy({"--model unet/fp32": "b", "--tiny-vae in use": "yes", "--no-safety-checker weights": "b"})
    assert toy_render(SHOT, "out", model=model).made == 2


def test_paint_is_not_resumed_with_another_fast_autoencoder():
    toy_render(SHOT, "out", method="paint", frames=1, model=toy({"--tiny-vae in use": "yes"}))
    with pytest.raises(OutputError, match="--tiny-vae"):
        toy_render(SHOT, "out", method="paint", model=toy({"--tiny-vae in use": "no"}))


def test_an_open_shot_brings_its_own_settings():
    save_shot(SHOT, "shot")
    begin(shot=open_shot("shot", focal=50))
    with pytest.raises(OutputError, match="--focal was 50"):
        toy_render(open_shot("shot", focal=60), "out")
    with pytest.raises(SettingsError, match="give focal to open_shot"):
        toy_render(open_shot("shot"), "out", focal=50)
    assert toy_render("shot", "out", focal=50).made == 2


def test_the_camera_of_a_shot_in_memory_counts():
    first, second = Pictures(ramps()), Pictures(ramps())
    second.camera = lambda t: Camera(torch.eye(3))
    toy_render(first, "out")
    with pytest.raises(OutputError):
        toy_render(second, "out")


def test_the_two_starts_of_a_level_are_two_runs():
    level = {"method": "noise-opt", "level": 2, "epochs": 1}
    for first in (False, True):
        begin(f"out-{first}", renoise=first, **level)
        with pytest.raises(OutputError, match="--renoise was"):
            toy_render(SHOT, f"out-{first}", renoise=not first, **level)


def test_a_stored_run_whose_names_chose_its_sampler_goes_on_with_those_names_only():
    shutil.copytree(STORED / "lcm", "out")
    with pytest.raises(OutputError, match="was LCM"):
        toy_render(SHOT, "out", model=toy(lora=put("style.safetensors")))
    model = toy(lora=put("lcm.safetensors"))
    assert toy_render(SHOT, "out", model=model, frames=2).made == 1
    assert [toy_render(SHOT, "out", model=model).made for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("flags", [{}, {"renoise": True}])
def test_a_stored_level_run_goes_on_as_it_began(flags):
    level = {"method": "noise-opt", "level": 2, "epochs": 1}
    shutil.copytree(STORED / "level", "out")
    assert Settings(**Settings.own(read_recipe(Path("out"), {}))).renoise
    assert not Settings(**Settings.own(read_recipe(Path("out"), {"recipe": "fast"}))).renoise
    assert toy_render(SHOT, "out", frames=2, **level, **flags).made == 1
    assert [toy_render(SHOT, "out", **level).made for _ in range(2)] == [1, 0]
    assert json.loads(Path("out/run.json").read_text())["settings"]["renoise"]
    printed, plain = (frames_of(toy_render(SHOT, f"{way}", renoise=way, **level).path) for way in (True, False))
    assert np.abs(frames_of(Path("out")) - printed).max() <= 1 < np.abs(plain - printed).max()


@pytest.mark.parametrize("older", [False, True])
def test_a_stored_run_goes_on_with_its_folders_controlnet(monkeypatch, older):
    put("m/controlnet/config.json")
    asked, model = [], ModelSettings("m", control="canny")
    monkeypatch.setattr(
        "videocontrolnet.models.load_model", lambda settings: asked.append(settings) or toy(control="canny")
    )
    record = toy_render(SHOT, "out", model=model, frames=1).record
    record.write_text(json.dumps(json.loads(record.read_text()) | ({"asked": ""} if older else {})))
    assert toy_render(SHOT, "out", model=model).made == 2
    assert [each.controlnet for each in asked] == [(), (str(Path("m/controlnet")),) * older]
