import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.apps.shells import as_the_shell_reads
from tests.shots import Wall
from videocontrolnet import InputError, OutputError, Settings, SettingsError, generate_shot, open_shot, preview, render
from videocontrolnet.apps.cli import main
from videocontrolnet.output.provenance import untouched
from videocontrolnet.scenes import save_shot
from videocontrolnet.surfaces import depth_ranges, survey

QUICK = Settings(prompt="brick", steps=2, size=(64, 48))


@pytest.fixture(scope="module")
def shot():
    return generate_shot("demo", frames=4, size=(64, 48))


@pytest.fixture(scope="module")
def looks(shot, mini):
    return preview(shot, QUICK, prompts=["brick", "grass"], seeds=[3, 5], frame=2, model=mini)


def pixels(file):
    return np.asarray(Image.open(file).convert("RGB"), int)


def vcn(*words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code


def test_every_prompt_is_tried_with_every_seed(looks):
    tried = [(look.settings.prompt, look.settings.seed, look.settings.root) for look in looks.looks]
    assert tried == [("brick", 3, 2), ("brick", 5, 2), ("grass", 3, 2), ("grass", 5, 2)]
    assert len({look.picture.numpy().tobytes() for look in looks.looks}) == 4
    assert looks.frames == 4 and looks.seconds > 0


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"strength": 0.6, "steps": 4},
        {"keep_index": (1,)},
        {"method": "framewise"},
        {"size": (32, 24), "refine": 0.5},
    ],
    ids=lambda changes: "-".join(changes) or "plain",
)
def test_render_has_the_look_that_was_picked(shot, mini, tmp_path, changes):
    found = preview(shot, replace(QUICK, **changes), seeds=[7], frame=3, model=mini)
    render(shot, tmp_path / "out", found.looks[0].settings, model=mini, frames=(3, 3))
    (file,) = found.save(tmp_path / "looks.png")
    assert np.abs(pixels(file) - pixels(tmp_path / "out" / "0003.png")).max() <= 1


def test_default_frame_has_the_look_even_in_a_plain_render(shot, mini, tmp_path):
    found = preview(shot, QUICK, model=mini)
    render(shot, tmp_path / "out", QUICK, model=mini)
    (file,) = found.save(tmp_path / "looks.png")
    assert np.median(np.abs(pixels(file) - pixels(tmp_path / "out" / f"{found.frame:04}.png"))) <= 1
    assert found.frame in json.loads((tmp_path / "out/run.json").read_text())["used"]["keyframes"]


def test_a_large_shot_is_previewed_from_a_few_frames_and_its_render_has_the_look(mini, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "LARGE", 0)
    monkeypatch.setattr(depth_ranges, "EVERY_FRAME_PIXELS", 0)
    shot, read = Wall(60, step=(0.2, 0), zoom=1.005), set()
    monkeypatch.setattr(shot, "depth", lambda t: read.add(t) or Wall.depth(shot, t) + shot.xy[1] / 10)
    found = preview(shot, QUICK, model=mini)
    assert found.frame == 31 and found.frames == 60 and len(read) < 30
    render(shot, tmp_path / "out", found.looks[0].settings, model=mini, frames=(31, 31))
    (file,) = found.save(tmp_path / "looks.png")
    assert np.abs(pixels(file) - pixels(tmp_path / "out" / "0031.png")).max() <= 1


def test_a_frame_made_alone_reads_only_the_frames_around_it_but_a_run_meets_every_fault_first(mini, tmp_path):
    save_shot(Wall(110, step=(0.2, 0), zoom=1.005, size=(32, 20)), tmp_path / "shot")
    shot = open_shot(tmp_path / "shot")
    (tmp_path / "shot/flow/0105.npy").write_bytes(b"")
    render(shot, tmp_path / "alone", QUICK, model=mini, method="framewise", frames=(2, 2))
    with pytest.raises(InputError, match=r"0105\.npy"):
        render(shot, tmp_path / "all", QUICK, model=mini, method="framewise")
    assert [file.name for file in tmp_path.glob("al*/*.png")] == ["0002.png"]


def test_saved_pictures_are_marked_and_a_retouched_one_is_kept(looks, tmp_path):
    looks.save(tmp_path / "looks.png")
    files = looks.save(tmp_path / "looks.png")
    assert all(b"trainedAlgorithmicMedia" in file.read_bytes() for file in [tmp_path / "looks.png", *files])
    Image.open(files[2]).rotate(180).save(files[2])
    retouched = files[2].read_bytes()
    with pytest.raises(OutputError, match=r"looks-3.png.*--overwrite"):
        looks.save(tmp_path / "looks.png")
    with pytest.raises(OutputError, match="an input"):
        replace(looks, inputs=(files[2],)).save(tmp_path / "looks.png", overwrite=True)
    assert files[2].read_bytes() == retouched
    looks.save(tmp_path / "looks.png", overwrite=True)
    assert untouched(files[2])


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "1 s"), (42.4, "42 s"), (99.9, "1.7 min"), (5999, "1.7 h"), (7e5, "194 h")]
)
def test_estimate_reads_well(looks, seconds, text):
    assert replace(looks, seconds=seconds).estimate == f"Rendering 4 frames will take about {text}."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": 9}, "no frame 9"),
        ({"frame": 4, "frames": (1, 2)}, "not among --frames"),
        ({"seeds": range(65)}, "at most 64"),
        ({"method": "noise-opt"}, "--method framewise"),
    ],
)
def test_refusals_come_before_the_model_is_loaded(shot, arguments, message):
    with pytest.raises(SettingsError, match=message):
        preview(shot, model="/no/such/model", **arguments)


def test_a_missing_pass_is_refused_before_the_model_is_loaded(shot):
    bare = shot.thinned(2)
    bare.passes = frozenset()
    with pytest.raises(InputError, match="no depth pass"):
        preview(bare, model="/no/such/model")


def test_printed_command_renders_its_look(shot, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_shot(shot, "my shot")
    options = ["--model=mini", "--device=cpu", "--steps=2", "--size=64x48", "--prompt=-brick; it's $red"]
    assert not vcn("preview", "my shot", *options, "--seed=4", "--looks=2", "--json")
    found = json.loads(capsys.readouterr().out)
    assert [look["seed"] for look in found["looks"]] == [4, 5]
    assert [look["command"].split()[-1] for look in found["looks"]] == ["looks-1.mp4", "looks-2.mp4"]
    assert not vcn(*as_the_shell_reads(found["looks"][1]["command"])[:-1], "frames")
    assert np.abs(pixels("looks-2.png") - pixels(f"frames/{found['frame']:04}.png")).max() <= 1
