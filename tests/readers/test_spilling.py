import errno
import io
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from videocontrolnet import open_shot
from videocontrolnet.readers import cache
from videocontrolnet.readers.derive import derived_shot
from videocontrolnet.readers.stash import Stash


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
    monkeypatch.setattr(derived_shot, "frames_kept", lambda size: 0)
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


@given(st.integers(0, 400), st.lists(st.tuples(st.integers(0, 40), st.integers(2, 120)), max_size=120))
def test_a_stash_gives_back_what_was_put_or_nothing(room, puts):
    stash, held = Stash(room), {}
    for count, (key, length) in enumerate(puts):
        if stash.get(key) is None:
            held[key] = np.random.default_rng(count).integers(0, 256, length, np.uint8)
            stash.put(key, [held[key]])
            assert stash.get(key) is not None or length > room // 2
        found = {key: arrays[0] for key in held if (arrays := stash.get(key))}
        assert all(np.array_equal(array, held[key]) for key, array in found.items())
        assert sum(array.nbytes for array in found.values() if np.ptp(array)) <= room


def test_a_full_stash_holds_the_first_and_the_latest():
    stash = Stash(100)
    for t in range(50):
        stash.put(t, [np.arange(10, dtype=np.uint8)])
    assert [t for t in range(50) if stash.get(t)] == [*range(5), *range(45, 50)]


@pytest.mark.parametrize(
    "array", [np.ones((9, 40), np.float32), np.eye(9, 40, dtype=np.int32) * 300, np.eye(9, 40, 1, np.int32) * -1]
)
def test_plain_fields_take_little_room_and_come_back_the_same(array):
    stash = Stash(array.nbytes if array.min() < 0 else array.nbytes // 2)
    stash.put(0, [array])
    (found,) = stash.get(0)
    assert found.dtype == array.dtype and np.array_equal(found, array)
