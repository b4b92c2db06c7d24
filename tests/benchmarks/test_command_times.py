import torch

from benchmarks.commands import Case, rows, write_swing
from tests.readers.samples import SHOT
from videocontrolnet import open_shot


def test_the_long_shot_swings_with_true_vectors_and_a_command_on_it_is_timed(tmp_path):
    write_swing(SHOT, tmp_path / "long", 7)
    short, long, order = open_shot(SHOT), open_shot(tmp_path / "long"), [0, 1, 2, 1, 0, 1, 2]
    for t in range(6):
        here, there = order[t : t + 2]
        surface = short.depth(here).isfinite()
        assert torch.equal(long.depth(t), short.depth(here)) and not long.cut(t)
        assert torch.equal(long.flow(t)[:, surface], short.flow(here, there - here)[:, surface])
    _, row = rows([Case("check", "7 frames", ("check long",))], tmp_path)
    assert row.startswith("| `vcn check long` | 7 frames |") and all(map(float, row.split("|")[3:6]))
