"""Motion and cuts in awkward shots."""

import numpy as np
import pytest

from tests.readers.moving import cards, cast, write_passes
from tests.readers.samples import hwc
from videocontrolnet import open_shot
from videocontrolnet.apps.cli import main
from videocontrolnet.readers import complete


@pytest.mark.parametrize(
    "size", [(3, 300), (1, 1), *(pytest.param(size, marks=pytest.mark.slow) for size in [(16, 2048), (300, 1)])]
)
@pytest.mark.parametrize("lacking", ["rgb", "flow"])
def test_a_shot_of_any_shape_is_read(tmp_path, size, lacking):
    shot = complete(open_shot(write_passes(tmp_path / "shot", cards(1, 3, size, 0.5), lacking)), ["normal"])
    assert shot.backward(1).flow.isfinite().all() and shot.normal(1).isfinite().all()
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(tmp_path / "shot"), "--sheet", str(tmp_path / "sheet.png")])


@pytest.mark.parametrize("light", [[0.85], [0.85, 0.6, 0.3], [-0.9]])
def test_a_flash_is_no_cut_and_motion_goes_on_through_it(tmp_path, light):
    passes = cast("pan", 7, (96, 54), 0.3)
    flashed = [
        np.float32(rgb + abs(k) * ((k > 0) - rgb))
        for rgb, k in zip(passes["rgb"], [0, 0, *light, 0, 0, 0, 0], strict=False)
    ]
    shot = open_shot(write_passes(tmp_path, {"rgb": flashed}))
    for t in range(6):
        flow, visible = shot.forward(t)
        assert not shot.cut(t) and visible.float().mean() > 0.7
        assert np.median(np.abs(hwc(flow) - passes["flow"][t])) < 0.15


def test_a_flash_between_two_takes_is_a_cut(tmp_path):
    takes = [cast(*scene)["rgb"][:2] for scene in (("pan", 7, (96, 54), 0.3), ("crossing", 2))]
    shot = open_shot(write_passes(tmp_path, {"rgb": [*takes[0], np.ones((54, 96, 3)), *takes[1]]}))
    assert shot.cut(1) or shot.cut(2)
