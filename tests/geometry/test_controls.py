"""Control images against the colours that the ControlNets were trained on, and known geometry."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from videocontrolnet.geometry import controls
from videocontrolnet.geometry.edges import clearance, dilate
from videocontrolnet.geometry.filling import enlarge, mend, spread
from videocontrolnet.geometry.warping import pixel_grid, resize, sample


def box_before_sky(height=48, width=64):
    depth = torch.full((height, width), torch.inf)
    depth[13:35, 21:42] = 4.0
    return depth


@pytest.mark.parametrize(
    ("normal", "colour"),
    [
        ((0, -1, 0), (128, 255, 128)),  # a floor
        ((1, 0, 0), (0, 128, 128)),  # a wall on the picture's left
        ((0, 0, -1), (128, 128, 255)),  # a wall that faces the camera
        ((0, 0, 0), (128, 128, 255)),  # sky
    ],
)
def test_normals_have_the_normalbae_colours(normal, colour):
    image = controls.normal_image(torch.tensor(normal).float().view(3, 1, 1))
    assert (image.flatten() * 255).round().tolist() == list(colour)


@pytest.mark.parametrize("unit", [0.01, 1, 1000])
def test_near_is_white_and_only_sky_is_black_in_any_unit(unit):
    depth = torch.tensor([2.0, 4.0, 20.0, torch.inf]).repeat(25, 25) * unit
    image = controls.depth_image(depth, *controls.inverse_depth_range(depth))
    assert image[0, 0, :4].tolist() == pytest.approx([1, 0.23 / 0.48, 0.03 / 0.48, 0], abs=1e-5)


def test_the_depth_range_ignores_a_flash_and_stops_at_a_cut():
    ranges = [(0.1, 1.0)] * 30 + [(0.1, 5.0)] + [(0.1, 1.0)] * 29 + [(0.0, 0.0)] + [(2.0, 9.0)] * 10
    highs = [high for _, high in controls.steady_ranges(ranges, [60])]
    assert all(1 <= high < 1.1 for high in highs[:61])
    assert highs[61:] == pytest.approx([9] * 10)


def test_outlines_are_one_pixel_wide():
    edges = controls.outline_image(box_before_sky(), None)[0]
    assert edges[20].nonzero().flatten().tolist() == [20, 41]
    assert edges[:, 30].nonzero().flatten().tolist() == [12, 34]


def test_enlarging_keeps_silhouettes_crisp():
    depth = box_before_sky()
    truth = depth.isfinite().float().expand(3, -1, -1)
    small = resize(truth, (16, 12), "bilinear")
    assert (enlarge(small, depth) - truth).abs().mean() < 0.7 * (resize(small, (64, 48)) - truth).abs().mean()


def test_a_hole_is_mended_from_its_own_surface():
    depth = box_before_sky()
    truth, holes = depth.isfinite().float()[None], torch.zeros(48, 64, dtype=torch.bool)
    holes[:, 18:21] = True
    assert torch.allclose(mend(truth.masked_fill(holes, 7), holes, 1 / depth, 0 * truth[0]), truth, atol=1e-3)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 9), st.integers(0, 99))
def test_dilation_clearance_and_spreading_match_their_definitions(height, width, radius, seed):
    mask = torch.rand(height, width, generator=torch.Generator().manual_seed(seed)) < 0.02
    mask[height // 2, width // 3] = True
    grid = pixel_grid(height, width)
    distance = (grid[..., None] - grid[:, mask][:, None, None]).abs().amax(0).amin(-1)
    assert torch.equal(dilate(mask, radius), distance <= radius)
    assert torch.equal(clearance(mask, 5), distance.clamp_max(5))
    weight = mask[None, None].float()
    assert torch.allclose(spread(0.3 * weight, weight), torch.tensor(0.3), atol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("side", [9, 299, 300])
def test_sampling_a_slope_is_exact_however_the_work_is_split(channels, side):
    grid, gains = pixel_grid(side, side), torch.arange(1.0, channels + 1)[:, None, None]
    xy = 0.9 * grid + 0.25
    assert torch.allclose(sample(gains * (grid[0] - 2 * grid[1]), xy), gains * (xy[0] - 2 * xy[1]), atol=2e-3)
