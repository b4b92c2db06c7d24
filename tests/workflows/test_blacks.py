import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.output.rigs import Pictures, frames_of, toy_render
from tests.readers.clips import texture, write_video
from tests.toy_model import ToyModel
from videocontrolnet import Settings
from videocontrolnet.geometry.controls import canny_image, control_image
from videocontrolnet.geometry.warping import resize
from videocontrolnet.workflows.keeping import Keeper

SCENE = torch.from_numpy(texture(48, 64)).permute(2, 0, 1) / 255 * 0.6 + 0.3


def shown(frames, passes=("colour",), alpha=None, **settings):
    """[T,H,W] what becomes of white generated frames."""
    shot = Pictures(torch.stack(list(frames)), alpha)
    shot.passes = frozenset(passes)
    keeper = Keeper(shot, Settings(**settings))
    return torch.stack([keeper(t, torch.ones_like(SCENE))[0] for t in range(len(shot))])


def window(top=0, bottom=0, left=0, right=0):
    mask = torch.zeros(48, 64)
    mask[top : 48 - bottom, left : 64 - right] = 1
    return mask


@given(st.integers(0, 9), st.integers(0, 14), st.booleans())
def test_bars_stay_black_to_the_pixel(rows, columns, odd):
    mask = window(rows, rows + (odd and rows > 0), columns, columns)
    noise = 0.04 * torch.rand(SCENE.shape, generator=torch.Generator().manual_seed(0))
    assert torch.equal(shown([torch.where(mask > 0, SCENE, noise)])[0], mask)


def test_bars_last_through_night_and_subtitles_and_end_with_their_scene():
    barred = SCENE * window(8, 8)
    night, subtitled = barred * window(30, 12, 20, 20), barred.clone()
    subtitled[:, 42:45, 20:44] = 0.9
    found = shown([barred, night, subtitled, SCENE], strength=0.5)
    assert torch.equal(found[1], window(8, 8)) and found[3].all()
    assert torch.equal(found[2], torch.where(window(8, 8) > 0, 1, subtitled[0]))


def test_a_black_sky_or_backdrop_is_no_bar():
    y, x = torch.meshgrid(torch.arange(48), torch.arange(64), indexing="ij")
    masks = [window(top=20), window(20, 1), (x - 32) ** 2 + (y - 24) ** 2 < 20**2, window(6, 6, 24, 24)]
    assert all(shown([SCENE * mask])[0, 1:-1].all() for mask in masks)


def test_a_render_with_depth_or_alpha_has_no_black():
    frames = [SCENE * window(8, 8), SCENE * 0]
    assert shown(frames, ("colour", "depth")).all()
    assert shown(frames, ("colour", "alpha"), window(8, 8)).all()
    assert not shown(frames, ("colour", "alpha"), window())[1].any()


@pytest.mark.parametrize(
    "gains",
    [[1, 1, 0.75, 0.5, 0.25, 0, 0], [0, 0.2, 0.6, 1, 1], [1, 1, 0.6, 0.6, 0.3, 0.3, 0, 0.5, 1], [1, 0, 1]],
    ids=["out", "in", "on twos", "cut"],
)
def test_a_fade_through_black_is_followed(gains):
    assert shown(SCENE * gain for gain in gains).mean((1, 2)).tolist() == pytest.approx(gains, abs=1e-5)


def test_dusk_and_night_are_no_fade():
    assert shown(SCENE * gain for gain in (1, 0.7, 0.4, 0.2, 0.2)).min() == 1
    assert shown(SCENE * gain for gain in (0.3, 0.29, 0.28, 0)).mean((1, 2)).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("method", ["paint", "framewise", "noise-opt"])
def test_every_method_keeps_a_videos_black(tmp_path, method):
    frames = [(255 * SCENE * window(8, 8) * gain).byte().permute(1, 2, 0).numpy().copy() for gain in (1, 1, 0)]
    options = {"epochs": 1} if method == "noise-opt" else {}
    source, model = write_video(tmp_path / "a.mp4", frames), ToyModel(control="canny")
    found = frames_of(toy_render(source, tmp_path / "out", method=method, model=model, **options).path)
    assert not found[2].any() and not found[:, :8].any() and not found[:, -8:].any()
    assert np.all(found[:2, 8:-8].mean(2) > 20)


@pytest.mark.parametrize("size", [(32, 24), (64, 48), (192, 144)])
def test_bars_and_their_subtitles_give_the_canny_control_no_edges(size):
    scene = torch.full_like(SCENE, 0.9)
    scene[:, 18:30, 24:40] = 0.1
    frames = torch.stack([scene * window(8, 8)] * 2)
    frames[1, :, 42:45, 20:44] = 0.9
    shot = Pictures(frames)
    shot.passes = frozenset({"colour"})
    for t in (0, 1):
        assert torch.equal(control_image(shot, t, "canny", size, (0, 0)), canny_image(resize(scene, size)))
