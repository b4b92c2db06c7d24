"""What paint promises of its plan, its keys and its root."""

import pytest
import torch
from PIL import Image

from tests.methods.paint.painting import Wall, job_for, made
from tests.toy_model import ToyModel
from videocontrolnet import InputError, evaluate, generate_shot, open_shot
from videocontrolnet.methods.framewise import sample_frames
from videocontrolnet.methods.paint import plan_for, root_picture
from videocontrolnet.methods.paint.plan import Plan
from videocontrolnet.models.hosted import Hosted


@pytest.fixture(scope="module")
def pan():
    return generate_shot("pan", 16, (64, 36))


def test_batch_size_and_frame_range_change_no_frame(pan, tmp_path):
    whole = made(job_for(pan, tmp_path, batch=1))
    assert torch.allclose(made(job_for(pan, tmp_path, batch=5)), whole, atol=1e-4)
    assert torch.allclose(made(job_for(pan, tmp_path), [0, 3, 4, 15]), whole[[0, 3, 4, 15]], atol=1e-4)


def test_stored_keys_are_all_that_resuming_needs(pan, tmp_path):
    job = job_for(pan, tmp_path)
    whole, job.model.evaluations = made(job), 0
    assert torch.equal(made(job, range(5, 16)), whole[5:])
    assert job.model.evaluations == 0
    assert Plan.load(job.store).keys == plan_for(job).keys


@pytest.mark.parametrize("frames", [1, 2, 60])
def test_a_still_shot_is_sampled_once_and_never_changes(frames, tmp_path):
    job = job_for(Wall(frames), tmp_path)
    made_frames = made(job)
    assert job.model.evaluations == len(job.steps)
    assert (made_frames - made_frames[0]).abs().max() < 1e-4


@pytest.mark.parametrize("root", [1, 7, 16])
def test_the_root_frame_is_the_previewed_picture(root, pan, tmp_path):
    job = job_for(pan, tmp_path, root=root, seed=4)
    frame = made(job, [root - 1])[0]
    assert torch.allclose(frame, sample_frames(job, [root - 1])[0], atol=1e-4)
    assert torch.allclose(frame, root_picture(job, root - 1), atol=1e-4)


def test_a_given_picture_is_carried_through_the_shot(tmp_path):
    shot = Wall(6, (1.0, 0.0))
    Image.fromarray((shot.colour(2) * 255).round().byte().movedim(0, -1).numpy()).save(tmp_path / "mine.png")
    frames = made(job_for(shot, tmp_path, picture=f"3:{tmp_path / 'mine.png'}"))
    for t, frame in enumerate(frames):
        assert (frame - shot.colour(t))[..., 6:-6].abs().max() < 0.01


def test_a_cropped_picture_is_refused(tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "square.png")
    with pytest.raises(InputError, match=r"square\.png is 40x40"):
        made(job_for(Wall(2), tmp_path, picture=f"1:{tmp_path / 'square.png'}"))


def test_a_cut_starts_new_tracks_and_attends_to_the_root(tmp_path):
    shot, model, references = generate_shot("cut", 8, (64, 36)), ToyModel(), []
    job = job_for(shot, tmp_path, model, batch=1)
    bind = job.denoiser.bind
    job.denoiser.bind = lambda controls, reference=None: references.append(reference) or bind(controls)
    assert made(job).isfinite().all()
    (cut,) = job.survey.cuts
    keys = plan_for(job).keys
    assert all((source > cut) == (key.t > cut) for key in keys for source in key.parents + key.recalled)
    assert sum(reference is not None for reference in references) == 1


def test_refining_adds_detail_that_enlarging_cannot(tmp_path):
    shot = Wall(3, (1.0, 0.0), size=(160, 96))
    plain, refined = (made(job_for(shot, tmp_path, size=(40, 24), refine=refine)) for refine in (0, 0.75))
    assert refined.diff(2, dim=-1).abs().mean() > 3 * plain.diff(2, dim=-1).abs().mean()
    assert (refined[1, ..., 4:-4] - refined[2, ..., 5:-3]).abs().max() < 1e-3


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
    assert plan_for(job).painted < 0.4 * len(shot)


def test_a_hosted_model_paints_the_same(tmp_path):
    shot = generate_shot("cut", 4, (48, 28))
    plain, hosted = (made(job_for(shot, tmp_path, model, strength=0.7)) for model in (ToyModel(), Hosted(ToyModel())))
    assert torch.equal(plain, hosted)
