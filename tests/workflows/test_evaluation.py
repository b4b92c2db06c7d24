import gc
import importlib.util
import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from videocontrolnet.apps.cli import main
from videocontrolnet.errors import InputError, OutputError, SettingsError
from videocontrolnet.geometry.warping import inside, pixel_grid
from videocontrolnet.readers import open_shot
from videocontrolnet.scenes import generate_shot, save_shot
from videocontrolnet.shot import Motion, Shot
from videocontrolnet.workflows.evaluate import evaluate
from videocontrolnet.workflows.render import render


class Slide(Shot):
    """A textured wall that moves 2 pixels right and 1 down a frame."""

    name, passes = "slide", frozenset({"colour"})

    def __init__(self, frames=5, size=(48, 32), first=1, cuts=()):
        self.numbers, self.size, self.cuts = tuple(range(first, first + frames)), size, cuts
        wall = torch.rand(1, 3, 40, 60, generator=torch.Generator().manual_seed(0))
        self.wall = (torch.nn.functional.interpolate(wall, scale_factor=4, mode="bilinear")[0] * 160 + 30).round() / 255

    def colour(self, t):
        return self.wall.roll((t, 2 * t), (1, 2))[:, : self.size[1], : self.size[0]]

    def cut(self, t):
        return t in self.cuts

    def forward(self, t):
        grid = pixel_grid(*self.size[::-1])
        flow = torch.tensor([2.0, 1.0])[:, None, None].expand_as(grid) * (not self.cut(t))
        return Motion(flow, inside(grid + flow, *self.size[::-1]) & (not self.cut(t)))

    def backward(self, t):
        raise AssertionError("scoring needs forward motion only")


def brightening(shot, levels=3):
    return [shot.colour(t) + t * levels / 255 for t in range(len(shot))]


def save(pictures, folder, first=1):
    folder.mkdir()
    for number, picture in enumerate(pictures, first):
        Image.fromarray((picture * 255).round().byte().permute(1, 2, 0).numpy()).save(folder / f"{number:04d}.png")
    return folder


def save_flows(folder, numbers, flow=(5.0, 5.0), size=(48, 32)):
    folder.mkdir()
    for number in numbers:
        np.save(folder / f"{number:04d}_pred.npy", np.full((*size[::-1], 2), flow, np.float32))
    return folder


@pytest.fixture(scope="module")
def yardstick(shared):
    spec = importlib.util.spec_from_file_location("score", shared / "tools" / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.score


def assert_agrees(scores, expected):
    for name, value in expected.items():
        assert getattr(scores, name) == (None if np.isnan(value) else pytest.approx(value, rel=0.05)), name


@pytest.mark.parametrize("grain", [0, 6])
def test_agrees_with_the_yardstick_on_a_blender_shot(shared, yardstick, grain):
    truth = np.load(shared / "data/blender/v45_main.truth.npz")
    frames = (truth["rgb"] + np.random.default_rng(0).normal(0, grain, truth["rgb"].shape)).round().clip(0, 255)
    scores = evaluate(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255, shared / "data/blender/v45_main")
    assert_agrees(scores, yardstick(frames, truth["flow"], truth["visible"], truth["depth"]))


@pytest.mark.slow
def test_agrees_with_the_yardstick_on_a_steady_render(shared, yardstick, mini, tmp_path):
    """The hard case: with so little drift, the few tracks that graze an outline decide the figure."""
    shot, truth = shared / "data/blender/v45_main", np.load(shared / "data/blender/v45_main.truth.npz")
    render(shot, tmp_path, model=mini, prompt="wood, snow, blue sky", steps=3)
    frames = np.stack([Image.open(file).convert("RGB") for file in sorted(tmp_path.glob("*.png"))])
    scores, read = evaluate(tmp_path, shot), open_shot(shot)
    flow, visible = map(torch.stack, zip(*map(read.likeliest, range(len(read) - 1)), strict=True))
    same_tracks = yardstick(frames, flow.permute(0, 2, 3, 1).contiguous().numpy(), visible.numpy(), truth["depth"])
    ray_cast = yardstick(frames, truth["flow"], truth["visible"], truth["depth"])
    assert_agrees(scores, ray_cast | {name: same_tracks[name] for name in ("flicker", "drift")})
    # The passes tell less than rays do of what a wheel hides where it meets the road: about ten pixels a frame.
    assert (scores.flicker, scores.drift) == pytest.approx((ray_cast["flicker"], ray_cast["drift"]), rel=0.2)


@pytest.mark.parametrize("kind", ["orbit", "cut"])
def test_agrees_with_the_yardstick_on_generated_shots(yardstick, kind):
    shot = generate_shot(kind, 15, (96, 64))
    frames = torch.stack([shot.colour(t) for t in range(15)]).mul(255).round().permute(0, 2, 3, 1).numpy()
    flow, visible = map(torch.stack, zip(*(shot.forward(t) for t in range(14)), strict=True))
    depth = torch.stack([shot.depth(t) for t in range(15)]).numpy()
    flow = np.ascontiguousarray(flow.permute(0, 2, 3, 1))
    assert_agrees(evaluate(shot, shot), yardstick(np.ascontiguousarray(frames), flow, visible.numpy(), depth))


@pytest.mark.parametrize(("frames", "gap"), [(2, 1), (5, 4), (15, 12)])
def test_brightening_surface_flickers_and_drifts_by_that_much(frames, gap):
    shot = Slide(frames)
    scores = evaluate(brightening(shot), shot)
    assert (scores.flicker, scores.drift) == pytest.approx((3, 3 * gap), abs=1e-2)
    assert scores.epe < 0.3
    assert scores.detail > 0 and scores.ghosts is None and scores.outline is None


def test_texture_that_stays_on_the_screen_has_the_whole_motion_as_error():
    shot = Slide()
    scores = evaluate([shot.colour(0)] * 5, shot)
    assert (scores.epe, scores.epe_all) == pytest.approx((5**0.5, 5**0.5), abs=1e-3)


def test_nothing_is_compared_across_a_cut(tmp_path):
    shot = Slide(4, cuts=(1,))
    pictures = [shot.colour(0), shot.colour(1), 1 - shot.colour(2), 1 - shot.colour(3)]
    scores = evaluate(pictures, shot, flow_files=save_flows(tmp_path / "flow", range(3), (2, 1)))
    assert (scores.flicker, scores.drift, scores.epe_all) == (pytest.approx(0, abs=1e-2), None, 0)


@given(st.integers(1, 70), st.integers(1, 40))
def test_black_frames_of_any_size_give_plain_numbers(width, height):
    scores = evaluate(torch.zeros(2, 3, height, width), Slide(2, (width, height)))
    assert scores.detail == 0 and scores.flicker in (0, None) and scores.ghosts is None
    json.dumps(asdict(scores), allow_nan=False)


def test_as_many_frames_are_held_late_as_early():
    shot, held = Slide(60, (50, 30)), []

    def count(progress):
        if progress.done in (20, 45):
            gc.collect()
            held.append(sum(type(each) is torch.Tensor and each.shape[-2:] == (30, 50) for each in gc.get_objects()))

    evaluate(shot, shot, report=count)
    assert 12 < held[1] <= held[0]


def test_a_range_of_frames_goes_by_number(tmp_path):
    shot = Slide(8, first=101, cuts=(0, 1, 5))
    folder = save(brightening(shot)[2:6], tmp_path / "part", first=103)
    assert evaluate(folder, shot).drift == pytest.approx(9, abs=1e-2)
    assert evaluate(folder, shot, span=(104, 105)).drift == pytest.approx(3, abs=1e-2)
    with pytest.raises(SettingsError, match="103 to 106 only"):
        evaluate(folder, shot, span=(101, 105))


def test_a_whole_clip_may_count_from_zero(tmp_path):
    shot = Slide()
    assert evaluate(save(brightening(shot), tmp_path / "out", first=0), shot) == evaluate(brightening(shot), shot)


def test_a_short_clip_needs_its_place():
    shot = Slide(8, cuts=(0,))
    with pytest.raises(InputError, match=r"3 frames.*has 8.*--frames"):
        evaluate(brightening(shot)[2:5], shot)
    assert evaluate(brightening(shot)[2:5], shot, span=(3, 5)).drift == pytest.approx(6, abs=1e-2)


def test_a_padded_video_of_some_frames_is_matched_by_its_record(tmp_path, mini):
    shot = generate_shot("orbit", 5, (33, 25))
    for out in ("out.mp4", "out"):
        render(shot, tmp_path / out, model=mini, method="framewise", frames=(3, 5), steps=1, size=(32, 24))
    evaluate(tmp_path / "out.mp4", shot, page=tmp_path / "report.html")
    assert "Frames 3 to 5" in (tmp_path / "report.html").read_text()
    assert evaluate(tmp_path / "out.mp4", shot).flicker == pytest.approx(
        evaluate(tmp_path / "out", shot).flicker, rel=0.5
    )


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (torch.zeros(5, 3, 32, 40), "40x32, but slide is 48x32"),
        (torch.zeros(5, 32, 48, 3), r"\[3,H,W\]"),
        (torch.zeros(5, 3, 32, 48, dtype=torch.uint8), "floats"),
        (torch.full((5, 3, 32, 48), torch.nan), "finite"),
        (torch.full((5, 3, 32, 48), 200.0), r"\[0, 1\]"),
        ([], "0 frames"),
    ],
)
def test_frames_that_do_not_fit_are_refused(frames, words):
    with pytest.raises(InputError, match=words):
        evaluate(frames, Slide())


def test_one_frame_is_refused():
    with pytest.raises(InputError, match="two frames"):
        evaluate(Slide(1), Slide(1))


@pytest.mark.parametrize("first", [0, 1])
def test_flow_files_take_the_estimators_place(tmp_path, first):
    shot, folder = Slide(), save_flows(tmp_path / "flow", range(first, first + 4))
    np.save(folder / f"{first + 3:04d}_pred.npy", np.full((32, 48, 2), (2, 1), np.float32))
    for number in range(4):
        Image.new("RGB", (48, 32)).save(folder / f"{number:04d}_flow.png")
    assert evaluate(shot, shot, flow_files=folder).epe_all == pytest.approx(5 * 3 / 4)
    assert evaluate(shot, shot, flow_files=folder, span=(4, 5)).epe == 0


@pytest.mark.parametrize(
    ("numbers", "size", "words"),
    [(range(3), (48, 32), "3 flow files"), (range(5), (48, 32), "5 flow files"), (range(4), (24, 16), "24x16")],
)
def test_flow_files_that_do_not_fit_are_refused(tmp_path, numbers, size, words):
    with pytest.raises(InputError, match=words):
        evaluate(Slide(), Slide(), flow_files=save_flows(tmp_path / "flow", numbers, size=size))


def test_the_report_stands_alone_and_replaces_nothing_unasked(tmp_path):
    shot, page = Slide(), tmp_path / "report.html"
    shot.name = "<script>alert(1)</script>"
    page.write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        evaluate(shot, shot, page=page)
    assert page.read_text() == "mine"
    evaluate(brightening(shot), shot, page=page, overwrite=True)
    text = page.read_text()
    assert text.count('src="data:image/png;base64,') == 3 and "<td>3.000</td>" in text
    assert "<script>" not in text and "&lt;script&gt;" in text


def test_the_report_never_replaces_an_input(tmp_path):
    folder = save(brightening(Slide()), tmp_path / "out")
    with pytest.raises(OutputError, match="input"):
        evaluate(folder, Slide(), page=folder / "0001.png", overwrite=True)


def test_the_command_prints_json(tmp_path, capsys):
    shot = generate_shot("orbit", 3, (64, 48))
    save_shot(shot, tmp_path / "shot")
    for frames in ("shot/rgb", "shot"):
        with pytest.raises(SystemExit) as stop:
            main(["eval", str(tmp_path / frames), "--shot", str(tmp_path / "shot"), "--json"])
        figures = json.loads(capsys.readouterr().out)
        assert stop.value.code == 0 and figures.pop("frames") == str(tmp_path / frames)
        assert_agrees(evaluate(shot, shot), {name: np.nan if x is None else x for name, x in figures.items()})
        assert list(figures)[:4] == ["flicker", "drift", "epe", "epe_all"]
