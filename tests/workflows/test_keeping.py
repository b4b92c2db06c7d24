import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from videocontrolnet import InputError, Settings, SettingsError, generate_shot
from videocontrolnet.workflows.keeping import Keeper, composite

SIDE, FINE = 48, 8


def disc(radius, x=23.3, y=24.6):
    """A disc's true coverage, and the hard mask of the pixel centres in it."""

    def holds(steps):
        return ((steps[None] - x) ** 2 + (steps[:, None] - y) ** 2 < radius**2).float()

    fine = holds((torch.arange(SIDE * FINE) + 0.5) / FINE - 0.5)
    return F.avg_pool2d(fine[None], FINE)[0], holds(torch.arange(SIDE).float())


def flat(*colour):
    return torch.tensor(colour)[:, None, None].expand(3, SIDE, SIDE).float()


def over(front, back, coverage):
    return torch.lerp(back**2.2, front**2.2, coverage) ** (1 / 2.2)


RED, GREEN, BLUE = flat(0.8, 0.2, 0.1), flat(0.1, 0.9, 0.1), flat(0.1, 0.1, 0.6)


@pytest.mark.parametrize("kind", ["hard", "linear", "srgb"])
@given(radius=st.floats(4, 18), x=st.floats(22, 26))
def test_outline_is_the_object_over_the_new_background(kind, radius, x):
    coverage, steps = disc(radius, x)
    mask = {"hard": steps, "linear": coverage, "srgb": coverage ** (1 / 2.2)}[kind]
    result = composite(over(RED, GREEN, coverage), mask, BLUE)
    assert (result - over(RED, BLUE, coverage)).abs().max() < 0.08


def test_no_halo_around_a_textured_object():
    generator = torch.Generator().manual_seed(0)
    front, back = (colour + 0.1 * torch.rand(3, SIDE, SIDE, generator=generator) for colour in (RED, GREEN))
    coverage, steps = disc(15)
    colour, truth = over(front, back, coverage), over(front, BLUE, coverage)
    outline = (coverage > 0) & (coverage < 1)
    error = (composite(colour, steps, BLUE) - truth)[:, outline].abs().mean()
    assert error < 0.3 * (torch.lerp(BLUE, colour, steps) - truth)[:, outline].abs().mean()


def test_transparent_film_gives_the_coverage():
    coverage, steps = disc(15)
    result = composite(RED * (coverage > 0), steps, BLUE, alpha=coverage)
    assert (result - over(RED, BLUE, coverage)).abs().max() < 0.03


def test_object_of_the_backgrounds_colour_has_no_steps():
    coverage, steps = disc(15)
    result = composite(RED, steps, BLUE)
    found = (result[0] ** 2.2 - 0.1**2.2) / (0.8**2.2 - 0.1**2.2)
    assert (found - coverage).square().sum() < 0.6 * (steps - coverage).square().sum()


def test_feathered_mask_fades_from_one_picture_to_the_other():
    mask = ((torch.arange(SIDE) - 8) / 32).clamp(0, 1).expand(SIDE, SIDE)
    red = composite(RED, mask, BLUE)[0, 0]
    assert red[0] == BLUE[0, 0, 0] and red[-1] == RED[0, 0, 0]
    assert red.diff().min() > -1e-6 and red.diff().max() < 0.1


@pytest.fixture(scope="module")
def shot():
    return generate_shot("demo", frames=3, size=(64, 48))


def write_masks(folder, numbers, size=(64, 48), white=255):
    for number in numbers:
        mask = np.zeros(size[::-1], np.uint8)
        mask[:, : 10 * number] = white
        Image.fromarray(mask).save(folder / f"mask_{number:04}.png")
    return str(folder)


def test_nothing_kept_is_the_identity(shot):
    image = torch.rand(3, 48, 64)
    keeper = Keeper(shot, Settings())
    assert torch.equal(keeper(0, image), image) and keeper.files == ()


def test_index_keeps_its_object_exactly_and_nothing_else(shot):
    indices, image = shot.object_index(1), torch.rand(3, 48, 64)
    index = int(indices.flatten().mode().values)
    result = Keeper(shot, Settings(keep_index=(index,)))(1, image)
    share = F.avg_pool2d((indices == index).float()[None], 3, 1, 1, count_include_pad=False)[0]
    assert torch.equal(result[:, share == 1], shot.colour(1)[:, share == 1]) and (share == 1).any()
    assert torch.equal(result[:, share == 0], image[:, share == 0]) and (share == 0).any()


def test_index_that_no_object_has_is_refused(shot):
    with pytest.raises(SettingsError, match=r"--keep-index is 999.*shows only"):
        Keeper(shot, Settings(keep_index=(999,)))


@pytest.mark.parametrize("white", [255, 197])  # the second is white through Blender's default view
def test_masks_are_matched_by_frame_number(shot, tmp_path, white):
    keeper = Keeper(shot, Settings(keep_mask=write_masks(tmp_path, range(5), white=white)))
    result = keeper(1, torch.zeros(3, 48, 64))
    assert torch.equal(result[..., :19], shot.colour(1)[..., :19]) and not result[..., 21:].any()
    assert tmp_path / "mask_0002.png" in keeper.files


def test_masks_must_cover_the_frames_that_are_written(shot, tmp_path):
    folder = write_masks(tmp_path, [1, 2])
    Keeper(shot, Settings(keep_mask=folder, frames=(1, 2)))
    with pytest.raises(InputError, match="no mask for frame 3"):
        Keeper(shot, Settings(keep_mask=folder))


def test_masks_of_another_size_are_refused_at_the_start(shot, tmp_path):
    with pytest.raises(InputError, match="are 32x24"):
        Keeper(shot, Settings(keep_mask=write_masks(tmp_path, [1, 2, 3], size=(32, 24))))


def test_masks_of_labels_0_and_1_are_refused(shot, tmp_path):
    with pytest.raises(InputError, match="is black"):
        Keeper(shot, Settings(keep_mask=write_masks(tmp_path, [1, 2, 3], white=1)))
