"""The path that is given is what opens, in the order of its numbers."""

import numpy as np
import pytest

from tests.readers.samples import write_png
from videocontrolnet import InputError, open_shot, render
from videocontrolnet.readers.files.pictures import open_pictures


def write_frames(folder, name, numbers, size=(24, 16)):
    """Each frame is as grey as 100 plus its number."""
    for number in numbers:
        write_png(folder / name.format(number), np.full((*size[::-1], 3), 100 + number, np.uint8))
    return folder


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        *((name, -8, -3) for name in ("f.{:04}.png", "{:04}.png", "v2_{}.png", "f-{:04}.png")),
        *((name, -3, 2) for name in ("f.{:04}.png", "{}.png", "f{:04}.png", "f-{:03}.png", "f {}_v1.png")),
        ("f{:04}.png", -1, 0),
        *((name, 0, 3) for name in ("f-{:04}.png", "f_-{}.png")),
        *((name, 3, 8) for name in ("f-{:04}.png", "2024-05-{}.png", "f - {}.png")),
    ],
)
def test_a_hyphen_is_a_sign_only_where_it_parts_nothing(tmp_path, name, first, last):
    numbers = tuple(range(first, last + 1))
    for path in (write_frames(tmp_path, name, numbers), tmp_path / name.format(first)):
        shot = open_shot(path)
        assert shot.numbers == numbers
        assert [round(255 * float(shot.colour(t).mean())) - 100 for t in range(len(shot))] == list(numbers)


def test_a_gap_among_negative_frames_is_named(tmp_path):
    with pytest.raises(InputError, match="Frames -4 to -2 are missing"):
        open_shot(write_frames(tmp_path, "{:04}.png", (-6, -5, -1, 0)))


def test_negative_numbers_name_the_output(tmp_path):
    shot = write_frames(tmp_path / "shot", "f.{:04}.png", range(-2, 2), (64, 48))
    render(shot, tmp_path / "out", model="mini", control="canny", steps=1, frames="-2-0")
    assert sorted(file.name for file in (tmp_path / "out").glob("*.png")) == ["-001.png", "-002.png", "0000.png"]
    assert open_pictures(tmp_path / "out").numbers == (-2, -1, 0)
