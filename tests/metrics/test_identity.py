import gc

import pytest
import torch

from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.metrics.identity import compared, identity
from videocontrolnet.shot import Motion, Shot, Surface
from videocontrolnet.workflows.evaluate import evaluate

WIDTH, HEIGHT, SIDE = 96, 48, 18


class Cards(Shot):
    """Two patterned cards before the sky. The upper moves a pixel a frame, and is hidden in frames 5 to 9."""

    name, size = "cards", (WIDTH, HEIGHT)
    passes = frozenset({"colour", "depth", "object_index", "surface"})

    def __init__(self, frames=14, indices=(1, 2)):
        self.numbers, self.indices = tuple(range(1, frames + 1)), torch.tensor([0, *indices], dtype=torch.int32)
        self.patterns = torch.randint(40, 160, (3, 3, SIDE, SIDE), generator=torch.Generator().manual_seed(0)) / 255

    def placed(self, t, upper, lower):
        field = upper.new_zeros(*upper.shape[:-2], HEIGHT, WIDTH)
        if not 4 <= t < 9:
            field[..., 2 : 2 + SIDE, 2 + t % 60 : 2 + t % 60 + SIDE] = upper
        field[..., 26 : 26 + SIDE, 40 : 40 + SIDE] = lower
        return field

    def surface(self, t):
        rest, ones = torch.cat([pixel_grid(SIDE, SIDE) / SIDE, torch.zeros(1, SIDE, SIDE)]), torch.ones(SIDE, SIDE)
        return Surface(self.placed(t, rest, rest), self.placed(t, ones, 2 * ones).int())

    def object_index(self, t):
        return self.indices[self.surface(t).object]

    def depth(self, t):
        return torch.where(self.surface(t).object > 0, 5.0, torch.inf)

    def colour(self, t):
        return self.placed(t, self.patterns[1], self.patterns[2])

    def forward(self, t):
        return Motion(torch.zeros(2, HEIGHT, WIDTH), self.surface(t).object == 2)

    backward = forward


def repainted(shot, levels=20):
    """The upper card comes out of hiding brighter."""
    return [shot.colour(t) + (shot.surface(t).object == 1) * (t >= 9) * levels / 255 for t in range(len(shot))]


def test_an_object_that_comes_out_of_hiding_changed_scores_that_change():
    shot = Cards()
    scores = evaluate(repainted(shot), shot)
    assert scores.identity == pytest.approx({1: 20, 2: 0}, abs=1e-3)
    assert scores.drift == pytest.approx(0, abs=1e-2)
    assert [row[:2] for row in scores.table()[-2:]] == [("identity 1", "20.000"), ("identity 2", "0.000")]


def test_objects_of_one_index_are_pooled_but_never_matched_with_each_other():
    shot = Cards(indices=(7, 7))
    assert evaluate(repainted(shot), shot).identity == pytest.approx({7: 20 / 2**0.5}, abs=1e-3)


def test_points_that_were_not_seen_before_are_not_compared():
    class Turned(Cards):
        def surface(self, t):
            rest, names = super().surface(t)
            return Surface(rest + torch.tensor([0, 0, 0.5])[:, None, None] * (names == 1) * (t >= 9), names)

    assert evaluate(repainted(Turned()), Turned()).identity.keys() == {2}


def test_transparent_paint_counts_as_grey():
    shot = Cards()
    solid, clear = torch.ones(1, HEIGHT, WIDTH), torch.zeros(4, HEIGHT, WIDTH)
    pictures = [(0, torch.cat([torch.full((3, HEIGHT, WIDTH), 100 / 255), solid])), (12, clear)]
    assert identity(pictures, shot) == pytest.approx({1: 28, 2: 28}, abs=1e-3)


@pytest.mark.parametrize("lacking", ["surface", "object_index", "depth", "length", "indices"])
def test_with_nothing_to_measure_there_is_no_figure(lacking):
    shot = Cards(12 if lacking == "length" else 14, (0, 0) if lacking == "indices" else (1, 2))
    shot.passes -= {lacking}
    assert evaluate(shot, shot).identity is None


def test_the_report_has_a_row_for_each_index(tmp_path):
    evaluate(repainted(Cards()), Cards(), page=tmp_path / "report.html")
    assert "<th>identity 1</th><td>20.000</td>" in (tmp_path / "report.html").read_text()


def test_few_frames_are_read_and_none_is_held():
    assert max(len(compared(range(length))) for length in (23, 24, 35, 240, 100_000)) < 24
    shot, held = Cards(300), []

    def pictures():
        for t in compared(range(len(shot))):
            gc.collect()
            held.append(sum(type(x) is torch.Tensor and x.shape[-2:] == (HEIGHT, WIDTH) for x in gc.get_objects()))
            yield t, shot.colour(t)

    identity(pictures(), shot)
    assert held[-1] == held[1]
