"""Runs never mix, and never cost the user a file."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.output.rigs import Pictures, Stop, contents, frames_of, names, ramps, stop_at, toy_render
from tests.toy_model import ToyModel
from videocontrolnet import (
    InputError,
    ModelError,
    ModelSettings,
    OutputError,
    Settings,
    SettingsError,
    VcnError,
    generate_shot,
)
from videocontrolnet.output.recipe import portable, read_recipe, recipe
from videocontrolnet.scenes import save_shot

HOME = "USERPROFILE" if os.name == "nt" else "HOME"
SHOT = Pictures(ramps(4))
OUTPUTS = pytest.mark.parametrize("name", ["out", "out.mp4"])


@pytest.fixture
def folder(tmp_path):
    save_shot(generate_shot("drift", 3, (48, 32)), tmp_path / "shot")
    return tmp_path / "shot"


def change_a_pixel(file):
    dates, depth = file.stat(), np.load(file)
    depth[-1, 7] *= 1.01
    np.save(file, depth)
    if os.name != "nt":  # which keeps no date of a file's last change but the one that can be put back
        os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))


@OUTPUTS
@pytest.mark.parametrize("finished", [False, True])
def test_other_settings_are_refused_and_named(tmp_path, name, finished):
    try:
        toy_render(SHOT, tmp_path / name, report=stop_at("Sampling", 99 if finished else 2))
    except Stop:
        assert not finished
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=r'--prompt was "brick".*--overwrite'):
        toy_render(SHOT, tmp_path / name, prompt="snow")
    assert contents(tmp_path) == before
    replaced = toy_render(SHOT, tmp_path / name, prompt="snow", overwrite=True).path
    assert np.array_equal(frames_of(replaced), frames_of(toy_render(SHOT, tmp_path / "new" / name, prompt="snow").path))


def test_a_changed_input_is_refused_but_a_moved_one_is_not(tmp_path, folder):
    with pytest.raises(Stop):
        toy_render(folder, tmp_path / "out", report=stop_at("Sampling", 1))
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    change_a_pixel(folder / "depth/0003.npy")
    with pytest.raises(OutputError, match="before it changed"):
        toy_render(folder, tmp_path / "out")
    assert toy_render(moved, tmp_path / "out").made == 2


def test_an_input_that_changes_during_the_run_fails_it(tmp_path, folder):
    def report(progress):
        if (progress.stage, progress.done) == ("Sampling", 1):
            change_a_pixel(folder / "depth/0003.npy")

    with pytest.raises(InputError, match="changed during the run"):
        toy_render(folder, tmp_path / "out.mp4", report=report)
    assert not (tmp_path / "out.mp4").exists()


def test_shots_without_files_are_told_apart(tmp_path):
    toy_render(SHOT, tmp_path / "a")
    toy_render(generate_shot("drift", 2, (48, 32)), tmp_path / "b")
    colours = ramps(4)
    colours[2, 0, 5, 5] = 1
    for shot, name in [(Pictures(colours), "a"), (generate_shot("drift", 2, (48, 32), seed=1), "b")]:
        with pytest.raises(OutputError, match="another shot"):
            toy_render(shot, tmp_path / name)


def test_changed_weights_and_pictures_are_other_inputs(tmp_path):
    weights, picture, model = tmp_path / "model.safetensors", tmp_path / "picture.png", ToyModel()
    model.settings = ModelSettings(model=str(weights))
    weights.write_bytes(b"one")
    Image.new("RGB", (48, 32), "red").save(picture)
    options = {"model": model, "method": "paint", "picture": f"2:{picture}"}
    toy_render(SHOT, tmp_path / "out", **options)
    Image.new("RGB", (48, 32), "blue").save(picture)
    with pytest.raises(OutputError, match="another --picture"):
        toy_render(SHOT, tmp_path / "out", **options)
    Image.new("RGB", (48, 32), "red").save(picture)
    weights.write_bytes(b"two")
    with pytest.raises(OutputError, match="another --model"):
        toy_render(SHOT, tmp_path / "out", **options)


@OUTPUTS
def test_two_runs_cannot_share_an_output(tmp_path, name):
    refusals = []

    def report(progress):
        if progress.stage == "Sampling":
            with pytest.raises(OutputError, match="Another run") as refusal:
                toy_render(SHOT, tmp_path / name, overwrite=True)
            refusals.append(refusal)

    assert len(frames_of(toy_render(SHOT, tmp_path / name, report=report).path)) == 4
    assert refusals


@pytest.mark.parametrize(
    ("name", "mine"),
    [
        ("out", "out/0002.png"),
        ("out", "out/0099.png"),
        ("out", "out/run.json"),
        ("out", "out"),
        ("out", "out/.unfinished/store/notes.txt"),
        ("out.mp4", "out.mp4"),
        ("out.mp4", "out.mp4.run.json"),
    ],
)
def test_the_users_files_are_not_replaced(tmp_path, name, mine):
    (tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mine).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(OutputError):
        toy_render(SHOT, tmp_path / name)
    assert contents(tmp_path) == before


def test_a_video_that_was_edited_is_the_users(tmp_path):
    out = toy_render(SHOT, tmp_path / "out.mp4").path
    out.write_bytes(out.read_bytes() + b"edit")
    with pytest.raises(OutputError, match="not as a run left it"):
        toy_render(SHOT, out)
    out.unlink()
    assert toy_render(SHOT, out, prompt="snow").made == 4


def test_overwrite_deletes_only_what_a_run_wrote(tmp_path):
    earlier = f"earlier-{json.loads(toy_render(SHOT, tmp_path).record.read_text())['run']}.run.json"
    (tmp_path / "notes.txt").write_text("mine")
    shutil.copy(tmp_path / "0001.png", tmp_path / "best.png")
    Image.new("RGB", (4, 4)).save(tmp_path / "0099.png")
    retouched = (tmp_path / "0004.png").read_bytes()
    (tmp_path / "0004.png").write_bytes(retouched[:-20] + bytes(20))
    toy_render(Pictures(ramps(2)), tmp_path, overwrite=True)
    assert names(tmp_path) == [
        "0001.png",
        "0002.png",
        "0004.png",
        "0099.png",
        "best.png",
        earlier,
        "notes.txt",
        "run.json",
    ]


def test_an_earlier_video_stays_until_the_new_one_is_whole(tmp_path):
    out = toy_render(SHOT, tmp_path / "out.mp4").path
    before = out.read_bytes()
    with pytest.raises(Stop):
        toy_render(SHOT, out, prompt="snow", overwrite=True, report=stop_at("Sampling", 2))
    assert out.read_bytes() == before
    assert toy_render(SHOT, out).made == 0
    assert toy_render(SHOT, out, prompt="snow", overwrite=True).made == 2


def test_a_link_to_the_inputs_is_no_output(tmp_path, folder, symlink):
    with pytest.raises(OutputError, match="input"):
        toy_render(folder, symlink(tmp_path / "link", folder / "rgb"), overwrite=True)


def test_inputs_are_never_replaced(tmp_path, folder):
    toy_render(folder, tmp_path / "out")
    clip = toy_render(folder, tmp_path / "clip.mp4").path
    before = contents(tmp_path)
    for shot, out, options in [
        (folder, folder / "rgb", {}),
        (folder, folder / "depth", {}),
        (folder, folder, {}),
        (folder, tmp_path / "out", {"method": "paint", "picture": f"2:{tmp_path}/out/0002.png"}),
        (clip, folder / "../clip.mp4", {"model": ToyModel(control="canny")}),
    ]:
        with pytest.raises(OutputError, match="input"):
            toy_render(shot, out, overwrite=True, **options)
    assert contents(tmp_path) == before


@OUTPUTS
@pytest.mark.parametrize(
    "options",
    [
        {"frames": "3-9"},
        {"method": "paint", "root": 9},
        {"method": "paint", "picture": "2:missing.png"},
        {"keep_index": 1},
        {"promt": "brick"},
        {"dtype": "float16"},
        {"model": "./no/such/model"},
    ],
)
def test_a_refusal_leaves_nothing_behind(tmp_path, name, options):
    with pytest.raises(VcnError):
        toy_render(SHOT, tmp_path / "new" / name, **options)
    assert names(tmp_path) == []


@OUTPUTS
def test_a_failure_before_any_frame_leaves_nothing_behind(tmp_path, name):
    with pytest.raises(Stop):
        toy_render(SHOT, tmp_path / name, report=stop_at("Sampling", 0))
    assert names(tmp_path) == []


def test_a_missing_model_costs_no_earlier_output(tmp_path):
    toy_render(SHOT, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ModelError):
        toy_render(SHOT, tmp_path, model="./no/such/model", overwrite=True)
    assert contents(tmp_path) == before


@OUTPUTS
def test_outputs_tell_nothing_of_the_machine(tmp_path, monkeypatch, name):
    home = tmp_path / "alice"
    monkeypatch.setenv(HOME, str(home))
    save_shot(generate_shot("drift", 2, (48, 32)), home / "shot")
    (home / "weights").mkdir()
    model = ToyModel()
    model.settings = ModelSettings(model=str(home / "weights"), lora=f"{tmp_path}/style.safetensors:0.5")
    result = toy_render(home / "shot", tmp_path / "result" / name, model=model, keep_mask=str(home / "shot/rgb"))
    for content in filter(None, contents(tmp_path / "result").values()):
        assert b"alice" not in content
        assert tmp_path.name.encode() not in content
    settings = json.loads(result.record.read_text())["settings"]
    assert (settings["model"], settings["lora"]) == ("~/weights", ["./style.safetensors:0.5"])
    with pytest.raises(InputError, match=r"style\.safetensors.*--lora"):
        read_recipe(result.record, {})
    assert read_recipe(result.record, {"lora": []})["keep_mask"] == str(home / "shot/rgb")
    assert any(
        b"compositeWithTrainedAlgorithmicMedia" in (each or b"") for each in contents(tmp_path / "result").values()
    )


@given(st.lists(st.sampled_from(["..", "home", "alice", "sd15", "a b"]), min_size=1, max_size=4), st.booleans())
def test_a_recorded_path_is_never_absolute_private_or_a_presets_name(parts, absolute):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(HOME, str(Path("/home/alice").absolute()))
        text = portable(Path("/" if absolute else "", *parts))
    assert text.startswith((".", "~"))
    assert "alice" not in text


def test_the_first_format_of_record_is_read(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 1, "later": 0, "settings": {"size": "64x32", "guidance": 5}}')
    assert Settings(**read_recipe(tmp_path, {"seed": 3})) == Settings(size=(64, 32), guidance=5, seed=3)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"format": 3, "settings": {}}',
        '{"format": 1, "settings": {"sede": 1}}',
        '{"format": 1, "settings": {"seed": "one"}}',
        '{"format": 1, "settings": {"control": 3}}',
        '{"format": 1, "settings": {"picture": ["a.png"]}}',
    ],
)
def test_a_bad_record_is_refused(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises((InputError, SettingsError), match=r"run\.json"):
        read_recipe(tmp_path / "run.json", {})


def test_another_method_drops_the_records_settings_for_its_own(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "settings": recipe(Settings(root=3, seed=4))}))
    assert Settings(**read_recipe(tmp_path, {"method": "framewise"})) == Settings(method="framewise", seed=4)
