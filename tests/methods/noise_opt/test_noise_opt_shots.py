"""The shots on which the printed listings go wrong, and the accelerations."""

import logging
import math
import shutil
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.methods.noise_opt.sliding import SIZE, Sliding, make_job, run
from tests.toy_model import ToyModel
from videocontrolnet import generate_shot
from videocontrolnet.diffusion.sampler import denoise
from videocontrolnet.errors import OutputError, SettingsError
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.methods.noise_opt.correspondences import Correspondences
from videocontrolnet.methods.noise_opt.descent import levelled_off, stored_curve
from videocontrolnet.methods.noise_opt.discrepancy import discrepancy
from videocontrolnet.methods.noise_opt.interpolation import keyframes, slerp
from videocontrolnet.output.plots import save_loss_plot

GRID = pixel_grid(SIZE[1], SIZE[0])


def framewise(folder, shot, **settings):
    return run(make_job(folder, shot, method="framewise", **settings))


def sampled(job, t, latent, steps):
    return job.enlarged(
        job.painter.decode(denoise(job.painter.denoiser.bind(job.controls([t])), latent, steps, job.settings.seed)), [t]
    )[0]


def test_a_still_shot_stops_at_once_unchanged(tmp_path):
    job = make_job(tmp_path, Sliding(3, speed=(0.0, 0.0)))
    torch.testing.assert_close(run(job), framewise(tmp_path, job.shot), rtol=0, atol=1e-4)
    assert stored_curve(job) == pytest.approx([0], abs=1e-10)


@pytest.mark.parametrize(
    ("frames", "settings"),
    [(1, {}), (3, {"epochs": 0}), (4, {"epochs": 0, "every": 3}), (4, {"epochs": 0, "every": 3, "level": 1})],
)
@pytest.mark.parametrize("strength", [1.0, 0.5])
def test_with_nothing_to_optimise_it_is_framewise(tmp_path, frames, settings, strength):
    shot = Sliding(frames)
    found = run(make_job(tmp_path, shot, strength=strength, **settings))
    torch.testing.assert_close(found, framewise(tmp_path, shot, strength=strength))


@pytest.mark.parametrize(("frames", "speed"), [(2, (2.0, -1.0)), (4, (0.4, 0.0))])
def test_the_loss_falls_and_every_frame_moves(tmp_path, frames, speed):
    job = make_job(tmp_path, Sliding(frames, speed), epochs=6)
    moved = (run(job) - framewise(tmp_path, job.shot)).abs().amax((1, 2, 3))
    curve = stored_curve(job)
    assert len(curve) == 6 and curve == sorted(curve, reverse=True) and curve[-1] < 0.99 * curve[0]
    assert ((moved > 1e-4) & (moved < 0.05)).all()


def test_slow_motion_adds_up(tmp_path):
    xy, alive = Correspondences(make_job(tmp_path, Sliding(11, (0.4, 0.0))), range(11)).between(0, 10)
    assert torch.equal(alive, GRID[0] < SIZE[0] - 4)
    torch.testing.assert_close((xy - GRID)[:, alive].T, torch.tensor([4.0, 0]).expand(int(alive.sum()), 2))


def test_tracks_pass_through_skipped_frames_at_the_models_size(tmp_path):
    job = make_job(tmp_path, Sliding(4, (4.0, -3.0), size=(64, 72)), size=SIZE)
    xy, alive = Correspondences(job, [0, 3]).between(0, 3)
    assert torch.equal(alive, (GRID[0] < SIZE[0] - 6) & (GRID[1] >= 3))
    torch.testing.assert_close((xy - GRID)[:, alive].T, torch.tensor([6.0, -3]).expand(int(alive.sum()), 2))


def test_the_window_ends_where_tracks_die_out(tmp_path):
    def earlier(**settings):
        return Correspondences(make_job(tmp_path, Sliding(6, (10.0, 0.0)), **settings), range(6)).earlier[5]

    assert earlier() == [2, 3, 4]
    assert earlier(window=2) == [3, 4]


def test_the_two_sides_of_a_cut_do_not_touch(tmp_path):
    both = run(make_job(tmp_path, Sliding(6, cuts=(2,)), epochs=3))
    torch.testing.assert_close(both[:3], run(make_job(tmp_path, Sliding(3), epochs=3)), rtol=0, atol=1e-5)
    moved = (both - framewise(tmp_path, Sliding(6, cuts=(2,)))).abs().amax((1, 2, 3))
    assert (moved > 1e-4).all()


def test_a_fully_hidden_frame_is_left_as_it_was(tmp_path):
    job = make_job(tmp_path, Sliding(5, hidden=(1, 2)), epochs=3)
    moved = (run(job) - framewise(tmp_path, job.shot)).abs().amax((1, 2, 3))
    assert (moved > 1e-5).tolist() == [True, True, False, True, True]


def test_black_pixels_count():
    black, alive = torch.zeros(3, *SIZE[::-1]), GRID[0] < 16
    assert discrepancy(black, black, GRID, alive) == 0
    assert discrepancy(black + 0.5, black, GRID, alive).item() == pytest.approx(0.25)
    assert discrepancy(0.5 * (GRID[1] < 12) + black, black, GRID, alive).item() == pytest.approx(0.125)


def test_a_pure_black_video_stays_black(tmp_path):
    model = ToyModel()
    model.codec.decode = lambda latents, decode=model.codec.decode: 0 * decode(latents)
    job = make_job(tmp_path, Sliding(3), model)
    assert not run(job).any()
    assert stored_curve(job) == [0]


def test_keyframes_and_residual_frames():
    assert keyframes(10, 4) == [0, 4, 8, 9]
    assert keyframes(9, 3) == [0, 3, 6, 7, 8]
    assert keyframes(9, 3, cuts=[4]) == [0, 3, 4, 5, 8]
    assert keyframes(3, 8) == [0, 1, 2]


@given(st.floats(0, 3), st.floats(0, 1))
def test_slerp_turns_at_an_even_pace(angle, alpha):
    def at(turn):
        return torch.tensor([math.cos(turn), math.sin(turn)])

    torch.testing.assert_close(slerp(at(0), at(angle), alpha), at(alpha * angle), rtol=0, atol=1e-4)


@given(st.integers(0, 1000))
def test_slerp_of_a_latent_with_itself(seed):
    latent = torch.randn(4, 64, 64, generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(slerp(latent, latent.clone(), 0.3), latent, rtol=0, atol=1e-4)


def test_every_third_frame_with_residual_frames(tmp_path):
    job = make_job(tmp_path, Sliding(6), every=3, epochs=10)
    images = run(job)
    assert [t for t in range(6) if f"state-10-{t}" in job.store] == [0, 3, 4, 5]
    first, second = (job.store.load(f"state-10-{t}")["latent"][None] for t in (0, 3))
    for t in range(4):
        expected = sampled(job, t, slerp(first, second, t / 3), job.painter.steps)
        torch.testing.assert_close(images[t], expected, rtol=0, atol=1e-5)
    assert (images[1] - sampled(job, 1, slerp(first, second, 2 / 3), job.painter.steps)).abs().max() > 1e-4


def test_a_level_costs_no_more_to_start_than_framewise(tmp_path):
    job = make_job(tmp_path, Sliding(2), level=1, epochs=0)
    run(job)
    assert job.model.evaluations == 2 * job.model.habits.steps


@pytest.mark.parametrize("settings", [{}, {"level": 2, "recipe": "fast"}])
def test_renoising_is_refused_where_it_would_do_nothing(tmp_path, settings):
    with pytest.raises(SettingsError, match="--renoise"):
        make_job(tmp_path, Sliding(2), renoise=True, **settings)


def test_renoising_diffuses_the_plain_sample_with_its_own_noise(tmp_path):
    job = make_job(tmp_path, Sliding(2), level=2, renoise=True, epochs=0)
    clean = denoise(job.painter.denoiser.bind(job.controls([1])), job.painter.noise(), job.painter.steps, 0)
    step = job.painter.steps[2]
    expected = sampled(job, 1, step.signal * clean + step.spread * job.painter.noise(), job.painter.steps[2:])
    torch.testing.assert_close(run(job)[1], expected)


def test_a_level_with_keyframes_does_not_cross_fade(tmp_path):
    job = make_job(tmp_path, Sliding(4), level=2, every=3, epochs=4)
    change = run(job) - run(make_job(tmp_path, job.shot, level=2, epochs=0))
    assert 1e-4 < change[1].abs().max() <= change[[0, 3]].abs().max() < 0.01
    assert stored_curve(job)[-1] < stored_curve(job)[0]


def test_the_fast_recipe_starts_at_paint_and_descends_for_a_tenth_of_the_work(tmp_path):
    def job(**settings):
        return make_job(tmp_path, Sliding(4, (1.5, -0.5)), ToyModel(cell=1, steps=10), **settings)

    fast, paper = job(recipe="fast"), job(epochs=1)
    torch.testing.assert_close(run(job(recipe="fast", epochs=0)), run(job(method="paint")), rtol=0, atol=0.05)
    run(fast), run(paper)
    assert stored_curve(fast)[-1] < stored_curve(fast)[0] < 0.2 * stored_curve(paper)[0]
    assert fast.model.evaluations < 0.1 * 150 * 10 * 4


def test_a_level_above_the_steps_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="from 1 to 2"):
        run(make_job(tmp_path, Sliding(2), level=3, strength=0.5))


def test_pairs_that_would_fill_the_disk_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=230_000))
    with pytest.raises(OutputError, match="--window"):
        run(make_job(tmp_path, Sliding(12, (0.1, 0.0)), epochs=1))
    assert len(run(make_job(tmp_path, Sliding(12, (0.1, 0.0)), epochs=1, window=2))) == 12


def test_levelling_off():
    falling = [0.995**epoch for epoch in range(150)]
    assert not any(levelled_off(falling[:count]) for count in range(150))
    assert not levelled_off([2] + [1] * 10)
    assert levelled_off([2] + [1] * 11)


def test_the_estimate_comes_first_and_the_loss_once_an_epoch(tmp_path, caplog):
    job, seen = make_job(tmp_path, Sliding(3), epochs=3, batch=1), []
    job.report = lambda progress: seen.append((progress, "will take about" in caplog.text))
    with caplog.at_level(logging.INFO):
        run(job)
    assert all(told for progress, told in seen if progress.stage in ("Tracking", "Starting", "Optimising"))
    done = [progress.done for progress, _ in seen if progress.stage == "Optimising"]
    assert done == sorted(done) and len(set(done)) > 9 and done[-1] == 3
    assert [progress.loss for progress, _ in seen if progress.loss is not None] == stored_curve(job)


@pytest.mark.parametrize(("name", "mark"), [("loss.png", b"\x89PNG"), ("loss.svg", b"<svg")])
def test_the_plot_takes_its_format_from_the_suffix(tmp_path, name, mark):
    save_loss_plot([0.3, 0.2, 0.0], tmp_path / name)
    assert mark in (tmp_path / name).read_bytes()[:400]


def test_the_loss_falls_on_the_bundled_model(tmp_path, mini):
    job = make_job(tmp_path, generate_shot("pan", 2, (48, 32)), mini, epochs=3, steps=3)
    assert run(job).isfinite().all()
    assert stored_curve(job)[-1] < stored_curve(job)[0]
