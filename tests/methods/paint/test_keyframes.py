"""What paint promises of its keyframes and its root."""

import pytest
import torch
from PIL import Image

from tests.methods.paint.painting import job_for, made, speckle
from tests.shots import JUG, Staged, Wall, orbit
from tests.toy_model import ToyModel
from videocontrolnet import InputError, evaluate, generate_shot, open_shot
from videocontrolnet.geometry.edges import erode
from videocontrolnet.methods.framewise import sample_frames
from videocontrolnet.methods.paint import free_picture, plan_for
from videocontrolnet.models.hosted import Hosted
from videocontrolnet.scenes.world import Body, fixed, pose


@pytest.fixture(scope="module")
def pan():
    return generate_shot("pan", 16, (64, 36))


def test_batch_size_and_frame_range_change_no_frame(pan, tmp_path):
    whole = made(job_for(pan, tmp_path, batch=1))
    assert torch.allclose(made(job_for(pan, tmp_path, batch=5)), whole, atol=1e-4)
    assert torch.allclose(made(job_for(pan, tmp_path), [0, 3, 4, 15]), whole[[0, 3, 4, 15]], atol=1e-4)


def test_stored_keyframes_are_all_that_resuming_needs(pan, tmp_path):
    job = job_for(pan, tmp_path)
    whole, job.model.evaluations = made(job), 0
    assert torch.equal(made(job, range(5, 16)), whole[5:])
    assert job.model.evaluations == 0


@pytest.mark.parametrize("frames", [1, 2, 60])
def test_a_still_shot_is_sampled_once_and_never_changes(frames, tmp_path):
    job = job_for(Wall(frames), tmp_path)
    made_frames = made(job)
    assert job.model.evaluations == len(job.painter.steps)
    assert (made_frames - made_frames[0]).abs().max() < 1e-4


@pytest.mark.parametrize("root", [1, 7, 16])
def test_the_root_frame_is_the_previewed_picture(root, pan, tmp_path):
    job = job_for(pan, tmp_path, root=root, seed=4)
    frame = made(job, [root - 1])[0]
    assert torch.allclose(frame, sample_frames(job, [root - 1])[0], atol=1e-4)
    assert torch.allclose(frame, free_picture(job, root - 1), atol=1e-4)


def test_a_cropped_picture_is_refused(tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "square.png")
    with pytest.raises(InputError, match=r"square\.png is 40x40"):
        made(job_for(Wall(2), tmp_path, picture=f"1:{tmp_path / 'square.png'}"))


def test_each_later_keyframe_has_its_own_noise_the_roots_style_and_the_old_paint(tmp_path):
    job, requests = job_for(Wall(9, (10.0, 0.0)), tmp_path, batch=1, root=1), []
    paint = job.painter.paint
    job.painter.paint = lambda request: requests.append(request) or paint(request)
    frames, (root, *later) = made(job), requests
    assert root.canvas is None and len({request.noises[0] for request in requests}) == len(requests) > 1
    assert all(torch.allclose(request.style.picture[0], frames[0], atol=1e-3) for request in later)
    (number,), (picture, hold) = later[0].noises[0], later[0].canvas
    shift = 10 * (number - 1)
    assert (hold[..., shift + 4 :] == 1).all() and (hold[..., :shift] < 0.5).all()
    assert torch.allclose(picture[0, ..., shift + 4 :], frames[0, ..., 4:-shift], atol=2e-3)


def test_the_model_goes_on_from_held_paint(tmp_path):
    """With inpainting switched off, new paint would be the toy's own grey right up to the old."""
    shot = Wall(5, (10.0, 0.0))
    Image.new("RGB", shot.size, (230, 25, 25)).save(tmp_path / "red.png")
    job, pictures = job_for(shot, tmp_path, picture=f"1:{tmp_path / 'red.png'}", steps=10), []
    paint = job.painter.paint
    job.painter.paint = lambda request: pictures.append(paint(request)) or pictures[-1]
    made(job)
    assert (pictures[0][0, 0] - pictures[0][0, 1])[:, -16:].mean() > 0.4


def test_an_objects_far_side_is_undercoated_with_its_near_side(tmp_path):
    def red_jug(shot, t):
        return speckle(shot, t).where(shot.object_index(t) != 2, torch.tensor([0.9, 0.1, 0.1])[:, None, None])

    shot, canvases = (
        Staged([Body(JUG[:1], fixed(pose()))], 3, lambda t: orbit(2)(t > 0), (96, 56), cuts=[0], index=False),
        [],
    )
    job = job_for(shot, tmp_path, picture_of=red_jug, root=1)
    paint = job.painter.paint
    job.painter.paint = lambda request: canvases.append(request.canvas) or paint(request)
    made(job)
    (picture, hold), jug = canvases[1], erode(shot.object_index(1) == 2, 4)
    assert ((hold[0, 0, jug] > 0) & (hold[0, 0, jug] < 0.2)).all()
    assert picture[0, 0, jug].mean() > 0.8 and picture[0, 1, jug].mean() < 0.2


def test_refining_adds_detail_that_enlarging_cannot(tmp_path):
    shot = Wall(3, (1.0, 0.0), size=(160, 96))
    plain, refined = (made(job_for(shot, tmp_path, size=(40, 24), refine=refine)) for refine in (0, 0.75))
    assert refined.diff(2, dim=-1).abs().mean() > 3 * plain.diff(2, dim=-1).abs().mean()
    assert (refined[1, ..., 4:-4] - refined[2, ..., 5:-3]).abs().max() < 1e-3


@pytest.mark.parametrize("size", [(40, 24), (80, 48), (40, 16)], ids=["the shot's", "larger", "only lower"])
def test_keyframes_are_refined_whatever_size_the_model_works_at(tmp_path, size):
    jobs = [job_for(Wall(2, (1.0, 0.0), size=(40, 24)), tmp_path, size=size, refine=refine) for refine in (0, 0.75)]
    plain, refined = (free_picture(job, 0) for job in jobs)
    assert refined.shape == plain.shape and (refined - plain).abs().mean() > 0.005
    assert made(jobs[1]).isfinite().all()


def test_memory_running_out_shrinks_the_batch(pan, tmp_path):
    job = job_for(pan, tmp_path, method="framewise", batch=8)
    expected, screen = made(job), job.model.screen

    def small_only(images):
        if len(images) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        screen(images)

    job.model.screen = small_only
    assert torch.allclose(made(job), expected, atol=1e-5)
    assert job.batch == 2


@pytest.mark.slow
def test_paint_is_far_steadier_than_framewise_and_as_sharp(mini, shared, tmp_path):
    shot = open_shot(shared / "data/blender/v45_main")
    prompt = {"prompt": "brick, grass, sunset", "steps": 6}
    job = job_for(shot, tmp_path, mini, **prompt)
    ours = evaluate(made(job, range(8, 13)), shot, span=(9, 13))
    plain = evaluate(
        made(job_for(shot, tmp_path, mini, method="framewise", **prompt), range(8, 13)), shot, span=(9, 13)
    )
    assert ours.flicker < 0.35 * plain.flicker
    assert ours.drift < 0.35 * plain.drift
    assert ours.detail > 0.8 * plain.detail
    assert len(plan_for(job).keyframes) < 0.4 * len(shot)


def test_a_hosted_model_paints_the_same(tmp_path):
    shot = generate_shot("cut", 4, (48, 28))
    plain, hosted = (made(job_for(shot, tmp_path, model, strength=0.7)) for model in (ToyModel(), Hosted(ToyModel())))
    assert torch.equal(plain, hosted)
