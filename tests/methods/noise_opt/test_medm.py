import torch

from benchmarks import medm
from tests.methods.noise_opt.sliding import SIZE, Sliding, make_job, run


def test_labels_follow_the_rounded_flow():
    labels = medm.label_pixels(Sliding(3, (2.2, -0.8)), SIZE)
    assert torch.equal(labels[0, 2:, :-4], labels[2, :-2, 4:])
    assert len(labels.unique()) == 32 * 24 + 2 * (32 * 24 - 30 * 23)


def test_a_cut_starts_new_labels():
    assert len(medm.label_pixels(Sliding(2, cuts=(0,)), SIZE).unique()) == 2 * 32 * 24


def test_harmonising_averages_each_label():
    images = torch.tensor([[1.0, 2], [4, 5]]).view(2, 1, 1, 2) * torch.tensor([1, 2, 3]).view(3, 1, 1)
    found = medm.harmonise(images, torch.tensor([[[0, 1]], [[2, 0]]]))
    assert found[:, 1].flatten().tolist() == [6, 4, 8, 6]


def test_it_is_steadier_than_framewise(tmp_path):
    def flicker(images):
        return (images[:-1, :, 1:, :-2] - images[1:, :, :-1, 2:]).square().mean().sqrt()

    job = make_job(tmp_path, Sliding(5), method="framewise", batch=2, steps=10)
    times, images = zip(*medm.frames(job, range(5)), strict=True)
    assert times == (0, 1, 2, 3, 4)
    assert flicker(torch.stack(images)) < 0.8 * flicker(run(job))
