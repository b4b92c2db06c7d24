"""The count of a frame's operations and waits."""

import torch

from benchmarks import operations
from tests.toy_model import ToyModel
from videocontrolnet import generate_shot, open_shot
from videocontrolnet.methods.paint import composite
from videocontrolnet.scenes import save_shot


def test_what_is_added_to_each_frame_is_counted(tmp_path, monkeypatch):
    save_shot(generate_shot("dolly-in", 40, (64, 36)), tmp_path / "shot")
    shot = open_shot(tmp_path / "shot")
    before, frames = (
        operations.count(shot, ToyModel(), tmp_path / "before", size=shot.size),
        composite.Compositor.frames,
    )

    def wasteful(self, times):
        for image in frames(self, times):
            float(torch.sum(image[0]))
            yield image

    monkeypatch.setattr(composite.Compositor, "frames", wasteful)
    after = operations.count(shot, ToyModel(), tmp_path / "after", size=shot.size)
    added = {
        kind: after.counts["Compositing", kind] - before.counts["Compositing", kind] for kind in ("operations", "waits")
    }
    assert added == {"operations": 2 * 40, "waits": 40}
    assert before.counts["Compositing", "operations"] < 200 * 40 and before.total("waits") <= 40
