"""A change of exposure over the whole picture hides nothing, and what comes in front still does."""

import numpy as np
import pytest
import torch

from tests.readers.clips import texture
from tests.readers.samples import write_png
from videocontrolnet import open_shot
from videocontrolnet.geometry.exposure import colour_change, exposure

SCENE = torch.from_numpy(texture(48, 80)).permute(2, 0, 1)[None] / 255
ALL = torch.ones(1, 1, 48, 80)


def test_each_picture_of_a_batch_gets_its_own_exposure():
    gains, offsets = torch.tensor([[1, 0.3, 0.5], [0, 0, 0.5]])[..., None, None, None]
    gain, offset = exposure(SCENE, gains * SCENE + offsets, ALL.expand(3, -1, -1, -1))
    assert torch.allclose(gain, 1 / gains, atol=0.01) and torch.allclose(offset, -offsets / gains, atol=0.01)


@pytest.mark.parametrize("gain", [1, 0.6, 0.3])
def test_only_what_comes_in_front_is_a_change(gain):
    other = SCENE.clone()
    other[..., :12] = torch.tensor([1.0, 0, 0])[:, None, None]
    change = colour_change(SCENE, gain * other, ALL)
    assert change[..., 12:].max() < 0.04 and change[..., :12].median() > 0.25


def test_pixels_of_no_weight_do_not_count_and_black_matches_no_scene():
    other, weight = SCENE / 2, ALL.clone()
    other[..., :60], weight[..., :60] = 1, 0
    assert colour_change(SCENE, other, weight)[..., 60:].max() < 0.01
    assert colour_change(SCENE, SCENE / 2, 0 * ALL).isfinite().all()
    assert (colour_change(SCENE, 0 * SCENE, ALL) > 0.06).float().mean() > 0.7


@pytest.mark.parametrize("towards", [0, 1], ids=["black", "white"])
def test_a_fade_hides_nothing_of_footage(tmp_path, towards):
    for t, gain in enumerate([1, 0.8, 0.6]):
        frame = gain * SCENE[0, :, :, t : t + 64].permute(1, 2, 0).numpy() + (1 - gain) * towards
        write_png(tmp_path / f"{t}.png", np.uint8(255 * frame))
    shot = open_shot(tmp_path)
    assert min(motion.visible.float().mean() for motion in (shot.forward(1), shot.backward(1))) > 0.9
