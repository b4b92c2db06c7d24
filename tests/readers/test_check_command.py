import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tests.readers.samples import SHOT, TRUTH, remove
from videocontrolnet import OutputError, open_shot
from videocontrolnet.apps.cli import main
from videocontrolnet.scenes import generate_shot
from videocontrolnet.scenes.folder import save_shot
from videocontrolnet.workflows.check import findings
from videocontrolnet.workflows.check.exports import check_target


@pytest.fixture
def check(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["check", *map(str, arguments)])
        out, err = capsys.readouterr()
        return stop.value.code, out, " ".join(err.split())

    return run


def test_it_says_what_it_found_and_exports_the_truth_files_arrays(check, tmp_path):
    status, out, _ = check(SHOT, "--export", tmp_path / "new/a.npz", "--sheet", tmp_path / "a.png")
    assert status == 0 and "Blender render, 3 frames (1-3), 128x72" in out and "ViewLayer.Vector" in out
    found, truth = np.load(tmp_path / "new/a.npz"), np.load(TRUTH)
    assert {name: found[name].shape for name in found} == {
        name: truth[name].shape for name in ("flow", "visible", "depth", "cut", "frames")
    }
    assert np.abs(found["flow"] - truth["flow"]).mean() < 0.02 and (found["visible"] == truth["visible"]).mean() > 0.97
    with Image.open(tmp_path / "a.png") as sheet:
        assert sheet.width // 384 == 6 and np.asarray(sheet)[20:200, :380].std() > 20


def test_it_says_what_it_will_derive(check, plain, tmp_path):
    status, out, _ = check(
        remove(plain, "flow_backward", "occlusion", "normal", "depth"), "--export", tmp_path / "a.npz"
    )
    derived = out.partition("Will derive")[2]
    assert status == 0 and all(text in derived for text in ("from forward flow", "flow and colour", "--control canny"))
    assert "depth" not in np.load(tmp_path / "a.npz")


def test_a_fault_exits_with_2_and_writes_nothing(check, tmp_path):
    folder = shutil.copytree(SHOT, tmp_path / "shot")
    (folder / "0002.exr").unlink()
    status, out, err = check(folder, "--sheet", tmp_path / "a.png")
    assert (status, out) == (2, "") and "Frame 2 is missing" in err and not (tmp_path / "a.png").exists()


def test_it_replaces_its_own_files_only(check, plain, tmp_path):
    assert [check(plain, "--sheet", tmp_path / "a.png")[0] for _ in range(2)] == [0, 0]
    with Image.open(tmp_path / "a.png") as sheet:
        drawn_on, tags = sheet.rotate(180), PngImagePlugin.PngInfo()
        for key, value in sheet.text.items():
            tags.add_text(key, value)
    drawn_on.save(tmp_path / "a.png", pnginfo=tags)
    assert check(plain, "--sheet", tmp_path / "a.png")[0] == 2
    (tmp_path / "mine.npz").write_text("mine")
    assert check(plain, "--export", tmp_path / "mine.npz")[0] == 2 and (tmp_path / "mine.npz").read_text() == "mine"
    assert check(plain, "--export", tmp_path / "mine.npz", "--overwrite")[0] == 0
    assert "is an input" in check(plain, "--sheet", plain / "rgb/0001.png", "--overwrite")[2]


def test_a_long_shot_is_sampled_unless_all_is_asked_for(tmp_path, monkeypatch):
    save_shot(generate_shot("cut", 12, (96, 54)), tmp_path)
    monkeypatch.setattr(findings, "PIXELS", 6 * 96 * 54)
    assert "of 11 pairs" in str(findings.examine(open_shot(tmp_path)))
    assert "cut between frames 6 and 7" in str(findings.examine(open_shot(tmp_path), whole=True))


def test_headers_alone_point_to_a_keyed_cut(shared):
    assert open_shot(shared / "data/blender/v45_cut_keyed").source.likely_cuts()[:2] in (
        [0, 1],
        [1, 0],
    )  # the first frame has no vectors back


@pytest.mark.slow
def test_it_loads_no_model_library():
    code = (
        "import atexit, sys; from videocontrolnet.apps.cli import main;"
        "atexit.register(lambda: print({'diffusers', 'transformers'} & set(sys.modules))); main(sys.argv[1:])"
    )
    run = subprocess.run([sys.executable, "-c", code, "check", SHOT], capture_output=True, text=True, check=True)
    assert run.stdout.endswith("set()\n")


def test_an_input_is_never_replaced_under_another_name(plain, tmp_path):
    (tmp_path / "sheet.png").hardlink_to(plain / "rgb/0001.png")
    with pytest.raises(OutputError, match="is an input"):
        check_target(tmp_path / "sheet.png", ".png", open_shot(plain), overwrite=True)
