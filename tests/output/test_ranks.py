"""Two gloo ranks against one process."""

import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.output.children import FAULT, METHODS, as_rank, data_set, notes, render_until, run_all
from tests.output.rigs import contents, frames_of
from videocontrolnet import generate_shot, render
from videocontrolnet.scenes import save_shot

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def two_ranks(first, second=None):
    port = free_port()
    return run_all((as_rank, 0, port, *first), (as_rank, 1, port, *(second or first)))


def assert_same(out, whole):
    assert np.abs(frames_of(out) - frames_of(whole)).mean((1, 2, 3)).max() <= (1 if out.is_file() else 0.01)
    assert contents(out.parent).keys() == contents(whole.parent).keys()


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("method", METHODS)
def test_two_ranks_share_the_work_and_survive_the_death_of_either(tmp_path, method, name):
    whole, shared = tmp_path / "whole" / name, tmp_path / "shared" / name
    assert run_all((render_until, whole, method)) == [0]
    assert two_ranks((render_until, shared, method)) == [0, 0]
    assert_same(shared, whole)
    evaluations = [notes(shared, rank)[1] for rank in (0, 1)]
    if method == "paint":  # so short a shot may have a single chain of keys, but none is painted twice
        assert sum(evaluations) == notes(whole)[1]
    else:
        assert max(evaluations) < 0.7 * notes(whole)[1]
    for victim in (0, 1):
        out = tmp_path / f"killed{victim}" / name
        calls = [(render_until, out, method)] * 2
        calls[victim] += ("kill", notes(shared, victim)[0] // 2)
        assert two_ranks(*calls) == ([-9, FAULT] if victim == 0 else [FAULT, -9])
        assert not out.is_file()
        resume = (render_until, out, method)
        assert set(two_ranks(resume) if victim else run_all(resume)) == {0}
        assert_same(out, whole)


def test_a_refusal_reaches_every_rank_and_so_does_a_folder_that_is_not_shared(tmp_path):
    (tmp_path / "out.mp4").write_text("mine")
    assert two_ranks((render_until, tmp_path / "out.mp4", "paint")) == [FAULT, FAULT]
    assert two_ranks(*((render_until, tmp_path / name, "paint") for name in "ab")) == [FAULT, FAULT]
    assert not list(tmp_path.rglob("*.png"))


def test_ranks_share_a_data_set_and_agree_on_its_outcomes(tmp_path):
    shots = [tmp_path / name for name in ("a", "gone", "b", "c")]
    for seed in (0, 2, 3):
        save_shot(generate_shot("drift", 4, (48, 32), seed), shots[seed])
    assert two_ranks((data_set, shots, tmp_path / "set")) == [0, 0]
    for rank in (0, 1):
        statuses, evaluations = (tmp_path / f"set.{rank}").read_text().split()
        assert statuses == "rrffrrrr"
        assert int(evaluations) > 0
    assert len(list(tmp_path.glob("set/*/*/*.png"))) == 6 * 4


def test_torchrun_gives_the_frames_of_one_process(tmp_path, mini):
    save_shot(generate_shot("pan", 32, (96, 56)), tmp_path / "shot")
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = "-m videocontrolnet render shot -o two --model mini --device cpu --dtype float32 --prompt brick"
    words = f"{launch} {command} --steps 3 --size 96x56".split()
    assert subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True, timeout=300) == "two\n"
    one = render(tmp_path / "shot", tmp_path / "one", model=mini, prompt="brick", steps=3, size="96x56").path
    assert np.abs(frames_of(tmp_path / "two") - frames_of(one)).max() <= 1
