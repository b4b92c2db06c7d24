"""camera.json as other tools and people write it."""

import json
from fractions import Fraction

import pytest

from videocontrolnet import InputError
from videocontrolnet.readers.files.camera_file import read_camera_file

FRAMES = {"1": {"intrinsics": [[100, 0, "63.5"], [0, 100, 35.5], [0, 0, 1]]}}


@pytest.mark.parametrize(
    ("name", "version", "fps"),
    [("camera.json", 1.0, [25.0, 2.0]), ("Camera.JSON", "1", ["25", "2"]), ("camera.json", 1, 12.5)],
)
def test_other_spellings_are_read(tmp_path, name, version, fps):
    (tmp_path / name).write_text(json.dumps({"version": version, "fps": fps, "frames": FRAMES}), "utf-16")
    found = read_camera_file(tmp_path)
    assert found.fps == Fraction(25, 2) and found.views[1].intrinsics[0, 2] == 63.5


def test_another_version_is_refused(tmp_path):
    (tmp_path / "camera.json").write_text(json.dumps({"version": 2, "frames": FRAMES}))
    with pytest.raises(InputError, match=r"version 2.*upgrade, or rename"):
        read_camera_file(tmp_path)
