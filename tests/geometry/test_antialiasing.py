import math

import pytest
import torch
import torch.nn.functional as F

from videocontrolnet.geometry.antialiasing import antialias, antialias_creases
from videocontrolnet.geometry.edges import differences, silhouettes
from videocontrolnet.geometry.warping import pixel_grid

X, Y = pixel_grid(48, 64)[:, None, None]
INNER = (..., slice(4, -4), slice(4, -4))


def grain(seed=0):
    return torch.rand(1, 3, 48, 64, generator=torch.Generator().manual_seed(seed))


def test_a_disc_is_nearer_to_its_supersampled_picture():
    def disc(x, y):
        return (torch.hypot(x - 30.3, y - 22.8) < 17).float()

    hard, true = disc(X, Y), F.avg_pool2d(disc(*((pixel_grid(384, 512)[:, None, None] + 0.5) / 8 - 0.5)), 8)
    soft = antialias(hard, 1 + hard, silhouettes(1 / (1 + hard)))
    assert (soft - true).norm() < 0.55 * (hard - true).norm()
    assert abs(soft.sum() / true.sum() - 1) < 0.01


def test_an_edge_just_above_a_floor_is_softened_by_its_object_index():
    def car(x, y):
        return (y < 15 + 0.4 * x).float()

    hard, true = car(X, Y), F.avg_pool2d(car(*((pixel_grid(384, 512)[:, None, None] + 0.5) / 8 - 0.5)), 8)
    near = 1 + 0.03 * Y.maximum(15 + 0.4 * X) + 0.02 * hard
    soft = antialias(hard, near, differences(hard), 3 * hard)
    assert (soft - true)[INNER].norm() < 0.5 * (hard - true)[INNER].norm()


def test_texture_beside_a_straight_silhouette_is_not_smeared():
    near = 1 + (X > 30).float()
    torch.testing.assert_close(antialias(grain(), near, silhouettes(1 / near)), grain(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("degrees", [0, 4, 30, 45, 90, 160])
def test_a_contact_line_is_drawn_where_it_lies_between_the_pixels(degrees):
    """So the picture is one function of the distance to the line, wherever the pixels fall."""
    angle = math.radians(degrees)
    for offset in (0.1, 0.35, 0.6, 0.85):
        distance = (Y - 23 - offset) * math.cos(angle) + (X - 31 - offset) * math.sin(angle)
        drawn = antialias_creases((distance > 0).float(), 1 + 0.05 * distance.clamp_min(0))
        share = (0.5 + distance / 2.4).clamp(0, 1)
        assert (drawn - share**2 * (3 - 2 * share))[INNER].abs().max() < 0.12


@pytest.mark.parametrize(
    "near",
    [1 + 0.02 * Y, 1 + (X > 30).float(), 0 * X, 2 - 0.03 * (X - 30).abs(), 1 + 0.02 * grain(1)[:, :1]],
    ids=["a floor", "a jump", "sky", "a ridge", "noisy depth"],
)
def test_nothing_else_is_taken_for_a_contact_line(near):
    assert (antialias_creases(grain(), near) - grain())[INNER].abs().mean() < 2e-3
