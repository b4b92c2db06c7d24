import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import keys, quality, runs, scoring
from benchmarks.handicaps import HANDICAPS
from benchmarks.runs import Bench, Run, Setup
from benchmarks.scoring import Case, loop_step, score, spread
from tests.metrics.small_dino import save_small_dino
from tests.metrics.test_identity import Cards
from videocontrolnet import InputError, evaluate, generate_shot, load_model
from videocontrolnet.metrics.consistency import detail_at, measure
from videocontrolnet.scenes import save_shot

MINI = keys.PACKAGE / "models" / "mini"
SIZE = "32x16"


@pytest.fixture
def run(tmp_path):
    save_shot(generate_shot("orbit", 3, (64, 40)), tmp_path / "shot")
    return Run(str(tmp_path / "shot"), "paint", "brick", 0, "four-steps")


@pytest.fixture
def bench(tmp_path):
    return Bench(Setup(tmp_path / "out", device="cpu", size=SIZE, feature_model=str(tmp_path / "dino")))


def test_every_setting_of_a_run_has_its_own_folder(bench, run):
    changes = {"method": "medm", "prompt": "wood", "seed": 1, "handicap": "biased", "times": (0, 2)}
    folders = [bench.folder(replace(run, **{name: value})) for name, value in changes.items()]
    folders += [bench.folder(run), Bench(replace(bench.setup, size="32x32")).folder(run)]
    assert len(set(folders)) == len(folders) and Bench(bench.setup).folder(run) in folders


def test_a_changed_shot_or_model_is_not_taken_for_the_old(bench, run, tmp_path):
    setup = replace(bench.setup, model=str(shutil.copytree(MINI, tmp_path / "model")))
    folders = [bench.folder(run), Bench(setup).folder(run)]
    config = tmp_path / "model/scheduler/scheduler_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"beta_end": 0.03}))
    folders.append(Bench(setup).folder(run))
    Image.new("RGB", (64, 40)).save(max((tmp_path / "shot/rgb").iterdir()))
    folders.append(Bench(setup).folder(run))
    assert len(set(folders)) == 4


def test_one_weight_of_a_controlnet_or_the_precision_changes_the_models_digest():
    model = load_model("mini", device="cpu")
    digests = [keys.model_digest(model), keys.model_digest(load_model("mini", device="cpu", dtype="bfloat16"))]
    next(each for each in model.networks.controls[0][1].network.parameters() if each.ndim == 1).data[0] += 1
    assert len({*digests, keys.model_digest(model)}) == 3


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("package/methods/paint/__init__.py", {"paint"}),
        ("package/surfaces/new.py", {"paint"}),
        ("package/methods/framewise.py", {"paint", "baseline", "scores"}),
        ("package/metrics/identity.py", {"scores"}),
        ("package/apps/cli.py", set()),
        ("benchmarks/handicaps.py", {"paint", "baseline"}),
        ("benchmarks/scoring.py", {"scores"}),
    ],
)
def test_a_change_of_code_outdates_only_what_uses_it(tmp_path, file, stale):
    folders = [
        shutil.copytree(source, tmp_path / name, ignore=shutil.ignore_patterns("mini", "__pycache__"))
        for name, source in (("package", keys.PACKAGE), ("benchmarks", keys.BENCHMARKS))
    ]
    before = keys.code_digests(*folders)._asdict()
    (tmp_path / file).parent.mkdir(exist_ok=True)
    with (tmp_path / file).open("a") as stream:
        stream.write("CHANGED = True\n")
    assert {name for name, value in keys.code_digests(*folders)._asdict().items() if value != before[name]} == stale


def test_baselines_outlive_a_change_to_paint(bench, run):
    before = bench.folder(run), bench.folder(run.framewise())
    bench.code = bench.code._replace(paint="changed")
    assert bench.folder(run) != before[0] and bench.folder(run.framewise()) == before[1]


def test_scores_are_kept_until_their_code_or_judge_changes(bench, run, tmp_path, monkeypatch):
    calls, case = [], Case.long(run, 3)
    monkeypatch.setattr(scoring, "evaluate", lambda *args, **named: calls.append(1) or evaluate(*args, **named))
    save_small_dino(tmp_path / "dino")
    assert score(bench, case) == score(bench, case) and len(calls) == 1
    save_small_dino(tmp_path / "dino", seed=1)
    score(bench, case)
    bench.code = bench.code._replace(scores="changed")
    score(bench, case)
    assert len(calls) == 3


def test_sampled_framewise_frames_are_those_of_a_whole_render(bench, run):
    whole, some = bench.make(run.framewise()), bench.make(run.framewise((0, 2)))
    assert sorted(file.name for file in some.glob("*.png")) == ["0001.png", "0003.png"]
    first, second = (np.array(Image.open(folder / "0003.png"), int) for folder in (whole, some))
    assert np.abs(first - second).max() <= 1


def test_the_method_sees_the_surface_passes_only_if_asked(bench, run, monkeypatch):
    with pytest.raises(InputError, match="no surface passes"):
        bench.shot(run.shot + "+surface")
    seen = []

    def render(shot, folder, *_, **__):
        seen.append("surface" in shot.passes)
        folder.mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps({"used": {"keyframes": [1, 14]}}))
        return type("Result", (), {"record": folder / "run.json"})

    monkeypatch.setattr(runs, "render", render)
    monkeypatch.setattr(runs, "shot_named", lambda name: Cards())
    monkeypatch.setattr(runs, "shot_digest", lambda shot: "cards")
    bench = Bench(bench.setup)
    assert [bench.painted(replace(run, shot=name)) for name in ("cards", "cards+surface")] == [2 / 14] * 2
    assert seen == [False, True] and "surface" in bench.shot("cards").passes


@pytest.mark.parametrize(("length", "counts"), [(300, (8, 12)), (15, (8, 12)), (3, (3, 3))])
def test_the_judged_frames_span_the_shot_and_are_among_the_sampled(length, counts):
    judged, sampled = spread(length)
    assert (len(judged), len(sampled)) == counts and set(judged) <= set(sampled)
    assert (judged[0], judged[-1]) == (0, length - 1) and np.ptp(np.diff(judged)) <= 1


def test_one_frames_detail_is_its_part_of_the_whole_clips():
    shot = generate_shot("crossing", 20, (96, 64))
    curve = measure(map(shot.colour, range(20)), shot, range(20), shot.forward, lambda *_: torch.zeros(2, 1, 1)).curves
    assert [detail_at(shot.colour(t), shot, t) for t in (0, 10, 19)] == [curve["detail"][n] for n in (1, 11, 20)]


@pytest.mark.parametrize(("levels", "step"), [((0, 10, 20, 10), 1), ((0, 10, 20, 30, 80), 8)])
def test_the_loop_step_is_over_the_median_step(tmp_path, levels, step):
    files = [tmp_path / f"{number}.png" for number in range(len(levels))]
    for file, level in zip(files, levels, strict=True):
        Image.new("RGB", (4, 4), (level,) * 3).save(file)
    assert loop_step(files) == pytest.approx(step, rel=1e-4)


@pytest.mark.slow
def test_two_processes_print_both_tables_with_every_handicap(run, tmp_path, capsys):
    words = ["--shots", run.shot, "--long-shots", run.shot, "--out", tmp_path / "out", "--seeds", 0, "--size", SIZE]
    words += ["--feature-model", save_small_dino(tmp_path / "dino"), "--methods", "paint", "--handicaps", *HANDICAPS]
    quality.main([*map(str, words), "--jobs", "2"])
    printed = capsys.readouterr().out
    short, long = ([line.split("|")[1:-1] for line in text.splitlines()] for text in printed.strip().split("\n\n"))
    assert len(short) == len(long) == 2 + 2 * len(HANDICAPS) and " ghosts " in short[0]
    assert len({row[long[0].index(" strangeness ")] + row[3] for row in long[2:]}) > 2
    made = {file: file.stat().st_mtime_ns for file in (tmp_path / "out").rglob("*.*")}
    quality.main(list(map(str, words)))
    assert capsys.readouterr().out == printed and made == {file: file.stat().st_mtime_ns for file in made}
