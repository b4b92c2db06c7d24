"""Real signals and a real limit on writing, at seeded moments among a run's changes to the disk."""

import random
import shutil

import numpy as np
import pytest

from tests.output.children import FAULT, INTERRUPTED, METHODS, notes, render_until, run_all
from tests.output.rigs import contents, frames_of

pytestmark = pytest.mark.slow
STATUS = {"kill": -9, "interrupt": INTERRUPTED, "full disk": FAULT}


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("method", METHODS)
def test_runs_struck_at_twenty_moments_end_as_an_unbroken_one(tmp_path, method, name):
    """Each moment gets a kill; some also get Ctrl-C or a full disk, and some replace an earlier run."""
    whole, earlier = tmp_path / "whole" / name, tmp_path / "earlier" / name
    assert run_all((render_until, whole, method), (render_until, earlier, method, None, None, False, "snow")) == [0, 0]
    moments = random.Random(f"{method} {name}").sample(range(notes(whole)[0]), 20)
    trials = [("kill", moment) for moment in moments] + list(zip(["interrupt", "full disk"] * 3, moments, strict=False))
    struck = 0
    for index, (how, moment) in enumerate(trials):
        out, overwrite = tmp_path / str(index) / name, index % 3 == 0
        if overwrite:
            shutil.copytree(earlier.parent, out.parent)
        (status,) = run_all((render_until, out, method, how, moment, overwrite))
        assert status in (STATUS[how], 0), (how, moment)
        struck += status != 0
        if out.is_file() or any(out.glob("*.png")):  # whatever has a frame's or the video's name is whole
            assert len(frames_of(out)) == 14 or out.is_dir()
        assert run_all((render_until, out, method, None, None, overwrite)) == [0], (how, moment)
        assert np.array_equal(frames_of(out), frames_of(whole)), (how, moment)
        assert contents(out.parent).keys() == contents(whole.parent).keys(), (how, moment)
    assert struck >= 20
