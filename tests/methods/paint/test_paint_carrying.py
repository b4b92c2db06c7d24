"""Carried paint against scenes whose every frame is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.methods.paint.painting import SIZE, Wall, job_for, made
from videocontrolnet import generate_shot
from videocontrolnet.geometry.edges import dilate, silhouettes
from videocontrolnet.geometry.reprojection import camera_matrix, fit_step, reproject
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.methods.paint import plan_for


def own_colour(shot, t):
    return shot.colour(t)


def colours(shot):
    return torch.stack([shot.colour(t) for t in range(len(shot))])


def world_colour(shot, t):
    """A smooth function of where each pixel's point is in the world, with a tint for each object."""
    depth = shot.depth(t).clamp_max(30)
    points = torch.cat([pixel_grid(*depth.shape) * depth, depth[None], torch.ones_like(depth)[None]]).flatten(1)
    world = (camera_matrix(shot.camera(t)).inverse().float() @ points)[:3].view(3, *depth.shape)
    return torch.where(depth < 30, 0.5 + 0.2 * (0.7 * world).sin() + 0.25 * (2.4 * shot.object_index(t)).sin(), 0.5)


@pytest.mark.parametrize("step", [(0.0, 0.0), (0.4, 0.0), (-1.3, 0.6), (7.0, -2.5)])
def test_a_sliding_wall_is_carried_to_the_right_place(step, paint_with, tmp_path):
    paint_with(own_colour)
    shot = Wall(12, step)
    error = (made(job_for(shot, tmp_path)) - colours(shot)).abs()
    assert error.mean() < 0.012  # a tenth of a pixel off would make it 0.012 more


def test_paint_handed_through_many_keys_is_resampled_once(paint_with, tmp_path):
    paint_with(own_colour)
    shot = Wall(200, (0.063, 0.0))
    job = job_for(shot, tmp_path, root=1)
    assert len(plan_for(job).keys) >= 9
    error = (made(job, [5, 196]) - torch.stack([shot.colour(5), shot.colour(196)]))[..., 16:-4].abs()
    assert error[1].mean() < 1.2 * error[0].mean() + 0.001


@pytest.mark.parametrize("root", [None, 1])
def test_a_fourfold_zoom_is_painted_again_and_not_magnified(root, paint_with, tmp_path):
    paint_with(lambda shot, t: torch.rand(3, 40, 64, generator=torch.Generator().manual_seed(t)))
    frames = made(job_for(Wall(17, zoom=4 ** (1 / 16)), tmp_path, root=root))
    detail = frames.diff(dim=-1).abs().mean((1, 2, 3))
    assert detail[-1] > 0.5 * detail[0]  # mere magnifying would leave about 0.2


@pytest.mark.parametrize("kind", ["orbit", "thin"])
def test_still_scenes_with_parallax_match_the_truth(kind, paint_with, tmp_path):
    paint_with(world_colour)
    shot = generate_shot(kind, 8, SIZE, seed=3)
    for t, frame in enumerate(made(job_for(shot, tmp_path))):
        open_surface = ~dilate(silhouettes(shot.depth(t)), 1) & (shot.depth(t) < 15)
        assert (frame - world_colour(shot, t))[:, open_surface].abs().mean() < 0.01


@pytest.mark.parametrize("camera_known", [True, False])
def test_a_surface_hidden_for_long_comes_back_as_it_was(camera_known, paint_with, tmp_path, monkeypatch):
    paint_with(lambda shot, t: torch.rand(3, *SIZE[::-1], generator=torch.Generator().manual_seed(t)))
    shot = generate_shot("hide", 60, SIZE)
    if not camera_known:
        monkeypatch.setattr(shot, "camera", lambda t: None)
    depths = torch.stack([shot.depth(t) for t in range(60)])
    rims = dilate(silhouettes(depths[0]) | silhouettes(depths[-1]), 3)
    returned = (depths[0] == depths[-1]) & ((depths != depths[0]).sum(0) >= 20) & ~rims
    first, last = made(job_for(shot, tmp_path), [0, 59])
    assert returned.sum() > 100
    assert (first - last)[:, returned].abs().mean() < 0.01  # painted twice, it would be 0.33


def test_below_strength_one_a_moving_shadow_moves(paint_with, tmp_path):
    paint_with(own_colour)
    shot = Wall(9, light=lambda t, xy: 1 - 0.6 * torch.exp(-(((xy[0] + 20 - 5 * t) / 6) ** 2)))
    assert (made(job_for(shot, tmp_path, strength=0.5)) - colours(shot)).abs().mean() < 0.01
    assert (made(job_for(shot, tmp_path)) - colours(shot)).abs().mean() > 0.05


def test_wrong_estimated_flow_does_not_smear(paint_with, tmp_path):
    paint_with(own_colour)
    shot, truth = Wall(17, (0.0, 0.0)), Wall(17, (0.8, 0.0))
    shot.exact_flow, shot.colour = False, truth.colour
    frames = made(job_for(shot, tmp_path))
    assert (frames[[0, 16]] - colours(truth)[[0, 16]]).abs().mean() < 0.05  # carried blindly, it would be 0.15


@given(st.sampled_from(["drift", "pan", "crossing", "dolly-in"]), st.integers(0, 1000))
def test_the_fitted_move_is_the_cameras(kind, seed):
    shot = generate_shot(kind, 24, (64, 36), seed)
    near = 1 / shot.depth(0)
    fitted = fit_step(near, 1 / shot.depth(1), shot.forward(0), None)
    true = camera_matrix(shot.camera(1)) @ camera_matrix(shot.camera(0)).inverse()
    ours, theirs = (reproject(matrix, pixel_grid(36, 64), near) for matrix in (fitted, true))
    assert (ours[0] - theirs[0]).abs().amax(0).quantile(0.9) < 0.02
    assert (ours[1] - theirs[1]).abs().max() < 0.02 * near.max()
