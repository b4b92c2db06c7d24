import errno
import io
import tempfile

import pytest
import torch

from videocontrolnet import open_shot
from videocontrolnet.readers import cache


class Disk(io.BytesIO):
    def __init__(self, room):
        super().__init__()
        self.room = room

    def write(self, data):
        if self.tell() + data.nbytes > self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


def read_twice(folder, monkeypatch, room):
    """Everything derived, with no frame kept in memory, and the temporary files that it took."""
    files = []
    monkeypatch.setattr(cache, "frames_kept", lambda size: 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: files.append(Disk(room)) or files[-1])
    shot = open_shot(folder)
    fields = [field for t in (0, 1, 2, 2, 1, 0) for field in (shot.depth(t), *shot.forward(t), *shot.backward(t + 1))]
    return fields, [None if file.closed else len(file.getvalue()) for file in files]


@pytest.mark.parametrize("budget", [0, 500_000, 1_000_000])
def test_all_the_spilled_arrays_of_a_shot_share_one_budget(saved_truth, monkeypatch, budget):
    expected, unbounded = read_twice(saved_truth, monkeypatch, 1e9)
    monkeypatch.setattr(cache, "SPILL_BYTES", budget)
    found, sizes = read_twice(saved_truth, monkeypatch, 1e9)
    assert budget / 2 <= sum(sizes) <= budget < sum(unbounded)
    assert all(map(torch.equal, found, expected))


def test_a_full_disk_changes_nothing_and_gets_its_room_back(saved_truth, monkeypatch):
    expected, _ = read_twice(saved_truth, monkeypatch, 1e9)
    found, sizes = read_twice(saved_truth, monkeypatch, 20_000)
    assert set(sizes) == {None} and all(map(torch.equal, found, expected))
