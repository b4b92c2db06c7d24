import json
import math
import shutil

import pytest
import torch
from PIL import Image

from tests.metrics.small_dino import save_small_dino
from videocontrolnet import InputError, ModelError, OutputError, SettingsError, evaluate, generate_shot, render
from videocontrolnet.apps.cli import main
from videocontrolnet.metrics.strangeness import strangeness
from videocontrolnet.scenes import save_shot

SHOT = generate_shot("orbit", 5, (48, 32))


def angles(picture):
    """A patch's feature is a unit vector at the angle of its red."""
    red = picture[0, 7::14, 7::14]
    return torch.stack([red.cos(), red.sin()], -1)


def flat(value):
    return torch.full((3, 252, 448), value)


def test_each_frame_is_measured_against_the_other_seeds_mean_distance():
    found = strangeness([(flat(0.5), flat(0.0), flat(0.5)), (flat(0.0), flat(0.0), flat(1.0))], angles)
    usual = 1 - (math.cos(0.5) + math.cos(1)) / 2
    assert found == pytest.approx([(1 - math.cos(0.5)) / usual, 0], abs=1e-4)


def test_a_patch_may_match_anywhere_in_the_picture():
    halves = torch.cat([flat(0.0)[..., :224], flat(1.0)[..., 224:]], -1)
    assert strangeness([(halves.flip(-1), halves, flat(0.5))], angles) == pytest.approx([0], abs=1e-4)


def test_transparent_patches_and_frames_are_left_out():
    alpha = (torch.arange(448) < 224).float().expand(1, 252, 448)
    own, first, second = (torch.cat([flat(value), alpha]) for value in (1.0, 0.0, 0.5))
    found = strangeness([(own, first, second), (own * 0, first * 0, second * 0)], angles)
    assert found == pytest.approx([(1 - math.cos(1)) / (1 - math.cos(0.5))], rel=1e-3)


def noise(folder, seed, numbers=(1, 2, 5), size=(48, 32)):
    folder.mkdir()
    for number in numbers:
        generator = torch.Generator().manual_seed(100 * seed + number)
        samples = torch.randint(256, (*size[::-1], 3), generator=generator, dtype=torch.uint8)
        Image.fromarray(samples.numpy()).save(folder / f"{number:04}.png")
    return folder


@pytest.fixture(scope="module")
def small_dino(tmp_path_factory):
    return save_small_dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture
def folders(tmp_path):
    return [noise(tmp_path / "a", 1), noise(tmp_path / "b", 2)]


def test_the_second_seed_scores_one_and_the_first_nothing(tmp_path, folders, small_dino):
    first, second = (noise(tmp_path / f"whole{seed}", seed, SHOT.numbers) for seed in (1, 2))
    options = {"framewise": folders, "feature_model": small_dino}
    scores = evaluate(second, SHOT, **options)
    assert scores.strangeness == pytest.approx(1) and scores.strangeness_worst > scores.strangeness
    assert evaluate(first, SHOT, **options).strangeness_worst == pytest.approx(0, abs=1e-2)
    assert evaluate(second, SHOT, span=(3, 5), **options).strangeness_worst == pytest.approx(1)


def test_the_command_gives_it_in_json_and_in_the_report(tmp_path, folders, small_dino, capsys):
    save_shot(SHOT, tmp_path / "shot")
    words = ["eval", noise(tmp_path / "out", 2, SHOT.numbers), "--shot", tmp_path / "shot", "--json"]
    words += ["--framewise", folders[0], "--framewise", folders[1], "--feature-model", small_dino]
    with pytest.raises(SystemExit):
        main([*map(str, words), "--report", str(tmp_path / "report.html")])
    assert json.loads(capsys.readouterr().out)["strangeness"] == pytest.approx(1)
    assert "<th>strangeness</th><td>1.000</td>" in (tmp_path / "report.html").read_text()


def test_no_model_is_loaded_unasked(monkeypatch):
    monkeypatch.delattr("videocontrolnet.models.features._load")
    assert evaluate(SHOT, SHOT).strangeness is None


@pytest.mark.parametrize(
    ("second", "words"),
    [({"numbers": (1, 2)}, "Only one of .* frame 5"), ({"numbers": (1, 9)}, "frame 9"), ({"size": (24, 16)}, "24x16")],
)
def test_folders_that_do_not_fit_are_refused_before_the_model(tmp_path, folders, second, words):
    with pytest.raises(InputError, match=words):
        evaluate(SHOT, SHOT, framewise=[folders[0], noise(tmp_path / "c", 3, **second)], feature_model=tmp_path)


def test_other_mistakes_are_named(tmp_path, folders, small_dino):
    for error, words, options in [
        (SettingsError, "twice", {"framewise": folders[:1]}),
        (SettingsError, "twice", {"framewise": ()}),
        (InputError, "not a folder", {"framewise": [folders[0], tmp_path / "missing"]}),
        (InputError, "same pictures", {"framewise": [folders[0], folders[0]]}),
        (InputError, "none of the frames that are scored, 3-4", {"span": (3, 4)}),
        (OutputError, "input", {"page": folders[0] / "0001.png", "overwrite": True}),
        (ModelError, "no config.json.*--feature-model", {"feature_model": folders[0]}),
    ]:
        with pytest.raises(error, match=words):
            evaluate(SHOT, SHOT, **{"framewise": folders, "feature_model": small_dino} | options)


def test_damaged_weights_are_refused(tmp_path, folders, small_dino):
    damaged = shutil.copytree(small_dino, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="Cannot load"):
        evaluate(SHOT, SHOT, framewise=folders, feature_model=damaged)


def test_an_unfair_baseline_gets_a_warning(tmp_path, mini, small_dino, caplog):
    for name, seed, prompt in (("own", 0, "brick"), ("a", 0, "brick"), ("b", 1, "wood"), ("c", 2, "brick")):
        settings = {"method": "framewise", "steps": 1, "size": (32, 24), "frames": (1, 2)}
        render(SHOT, tmp_path / name, model=mini, seed=seed, prompt=prompt, **settings)
    for names in ("ac", "bc"):
        evaluate(tmp_path / "own", SHOT, framewise=[tmp_path / name for name in names], feature_model=small_dino)
    first, second = (message for message in caplog.messages if "mislead" in message)
    assert "own --seed" in first and "another --prompt" in second
