import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import grid_sample

from videocontrolnet import OutputError, SettingsError, open_shot
from videocontrolnet.scenes import KINDS, generate_shot, save_shot

SMALL = (96, 54)


def pixels(shot):
    return torch.stack(torch.meshgrid(*(torch.arange(float(n)) for n in shot.size), indexing="xy"))


def carried(shot, picture, flow):
    grid = (pixels(shot) + flow + 0.5).permute(1, 2, 0) / torch.tensor(shot.size) * 2 - 1
    return grid_sample(picture[None], grid[None], padding_mode="border", align_corners=False)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_flow_there_and_back_cancels_and_carries_the_colour(kind):
    shot = generate_shot(kind, 24, SMALL, seed=1)
    flow, visible = shot.forward(3)
    round_trip = (flow + carried(shot, shot.backward(4).flow, flow)).norm(dim=0)[visible]
    change = (carried(shot, shot.colour(4), flow) - shot.colour(3)).abs().mean(0)[visible]
    assert visible.float().mean() > 0.7
    assert round_trip.quantile(0.7) < 0.02
    assert change.quantile(0.7) < 0.02


def test_depth_and_the_cameras_give_the_flow_of_a_still_scene():
    shot = generate_shot("orbit", 2, SMALL)
    first, second, depth = shot.camera(0), shot.camera(1), shot.depth(0).flatten()
    rays = first.intrinsics.inverse() @ torch.cat([pixels(shot).flatten(1), torch.ones(1, len(depth))])
    move = (second.to_world.inverse() @ first.to_world).float()
    seen = second.intrinsics @ (move[:3, :3] @ rays + move[:3, 3:] / depth)
    assert torch.allclose(seen[:2] / seen[2], (pixels(shot) + shot.forward(0).flow).flatten(1), atol=0.01)


def test_a_still_shot_has_no_motion_at_all():
    flow, visible = generate_shot("still", 2, SMALL).forward(0)
    assert visible.all()
    assert not flow.any()


def test_nothing_crosses_the_cut():
    shot = generate_shot("cut", 8, SMALL)
    assert [t for t in range(7) if shot.cut(t)] == [3]
    for flow, visible in (shot.forward(3), shot.backward(4)):
        assert not flow.any()
        assert not visible.any()


def test_the_crate_is_hidden_for_over_twenty_frames_and_comes_back():
    shot = generate_shot("hide", 60, (48, 27))
    crate = shot.object_index(0)[15, 24]
    areas = [int((shot.object_index(t) == crate).sum()) for t in range(60)]
    assert areas.count(0) > 20
    assert areas[0] == areas[-1] == max(areas)


def test_a_dolly_magnifies_about_four_times():
    shot = generate_shot("dolly-in", 9, SMALL)
    assert 3.5 < shot.depth(0)[27, 48] / shot.depth(8)[27, 48] < 5.5


def test_a_long_shot_starts_as_a_short_one_and_keeps_its_pace_and_its_scenery():
    long = generate_shot("drift", 1000, (64, 36))
    assert torch.equal(long.colour(5), generate_shot("drift", 6, (64, 36)).colour(5))
    for t in range(0, 999, 111):
        assert 1.2 < long.forward(t).flow.norm(dim=0).median() * 4 < 2.4
        assert len(long.object_index(t).unique()) >= 6


def test_the_seed_alone_decides_the_scene_even_in_another_process():
    shot = generate_shot("orbit", 2, SMALL, seed=3)
    assert torch.equal(pickle.loads(pickle.dumps(shot)).colour(1), shot.colour(1))
    assert not torch.equal(generate_shot("orbit", 2, SMALL, seed=4).depth(1), shot.depth(1))


@pytest.mark.parametrize(("arguments", "words"), [(("zoom",), "dolly-in"), (("pan", 0), "positive")])
def test_bad_requests_are_refused(arguments, words):
    with pytest.raises(SettingsError, match=words):
        generate_shot(*arguments)


def test_a_saved_shot_reads_back_and_is_never_written_over(tmp_path):
    shot = generate_shot("drift", 3, SMALL)
    save_shot(shot, tmp_path)
    assert sorted(file.name for file in (tmp_path / "flow_backward").iterdir()) == ["0002.npy", "0003.npy"]
    assert np.array_equal(np.array(Image.open(tmp_path / "occlusion/0001.png")) == 255, ~shot.forward(0).visible)
    read = open_shot(tmp_path)
    assert read.numbers == shot.numbers
    assert torch.equal(read.depth(1), shot.depth(1))
    assert torch.allclose(read.forward(1).flow, shot.forward(1).flow, atol=0.05)
    assert torch.allclose(read.normal(1), shot.normal(1), atol=1e-3)
    assert torch.allclose(read.colour(1), shot.colour(1), atol=1 / 255)
    with pytest.raises(OutputError, match="not empty"):
        save_shot(shot, tmp_path)
