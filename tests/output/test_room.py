"""A run that cannot fit on its disk is refused before the model paints."""

import shutil

import pytest

from tests.shots import Wall
from tests.toy_model import ToyModel
from videocontrolnet import OutputError, render
from videocontrolnet.output.room import frame_bytes

SHOT = Wall(6, (9.0, 0.0), size=(96, 64))


def leave_free(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def size_of(path):
    return sum(file.stat().st_size for file in (path.glob("0*") if path.is_dir() else [path]))


@pytest.mark.parametrize(
    ("method", "free", "what"),
    [("framewise", 9_000, "The frames"), ("paint", 100_000, "The keyframes"), ("noise-opt", 100_000, "The optimiser")],
)
def test_it_is_refused_and_later_goes_through(method, free, what, tmp_path, monkeypatch):
    model, out = ToyModel(), tmp_path / "out"
    settings = {"method": method} | ({"epochs": 1} if method == "noise-opt" else {})
    leave_free(monkeypatch, free)
    with pytest.raises(OutputError, match=f"{what}.* need at least .* free. Make room"):
        render(SHOT, out, model=model, **settings)
    assert model.evaluations == 0 and not list(out.glob("*.png"))
    leave_free(monkeypatch, 10**8)
    assert render(SHOT, out, model=model, **settings).made == 6


def test_frames_that_will_be_replaced_count_as_room(tmp_path, monkeypatch):
    render(SHOT, tmp_path / "out", model=ToyModel(), method="framewise")
    leave_free(monkeypatch, 100)
    assert render(SHOT, tmp_path / "out", model=ToyModel(), method="framewise", seed=1, overwrite=True).made == 6


@pytest.mark.parametrize("format", ["png", "png16", "exr", "prores", "h264"])
def test_real_frames_take_no_less_than_is_asked_for(format, tmp_path):
    out = tmp_path / ("out.mov" if format in ("prores", "h264") else "out")
    render(SHOT, out, model=ToyModel(), method="framewise", format=format)
    assert size_of(out) >= 6 * frame_bytes(SHOT.size, format, alpha=False)
