"""The extension, installed from its zip into each real Blender that VCN_BPY names."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from fractions import Fraction
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from PIL import Image

import videocontrolnet
from blender.build import build
from videocontrolnet.geometry.warping import pixel_grid

PYTHONS = [path for path in os.environ.get("VCN_BPY", "").split(os.pathsep) if path]


def test_zip_has_the_manifest_at_its_top_and_the_packages_version(tmp_path):
    with ZipFile(build(tmp_path)) as archive:
        assert {"__init__.py", "worker.py", "LICENSE"} <= set(archive.namelist())
        assert tomllib.loads(archive.read("blender_manifest.toml").decode())["version"] == videocontrolnet.__version__


@pytest.fixture(scope="module", params=PYTHONS or [None], ids=lambda path: path and Path(path).parents[1].name)
def in_blender(request, tmp_path_factory):
    if not request.param:
        pytest.skip("needs VCN_BPY: Pythons that have bpy")

    def run(name):
        folder = tmp_path_factory.mktemp("blender")
        vcn = shutil.which("vcn", path=Path(sys.executable).parent)
        command = [request.param, Path(__file__).with_name("in_blender.py"), name, folder, build(folder), vcn]
        environment = os.environ | {"BLENDER_USER_RESOURCES": str(folder / "user")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        assert (folder / "facts.json").exists(), done.stdout[-2000:] + done.stderr
        return folder, json.loads((folder / "facts.json").read_text())

    return run


@pytest.fixture(scope="module")
def finished(in_blender):
    folder, facts = in_blender("whole_shot")
    (work,) = (folder / "videocontrolnet").iterdir()
    return folder, work, facts


def pixels(file):
    return np.asarray(Image.open(file).convert("RGB"), int)


@pytest.mark.slow
def test_passes_are_whole_whatever_the_scenes_settings(finished):
    shot = videocontrolnet.open_shot(finished[1] / "passes")
    assert (shot.numbers, shot.size, shot.fps) == ((9, 10, 11, 12), (96, 64), Fraction(30000, 1001))
    assert shot.forward(1).flow.abs().mean() > 0.3


@pytest.mark.slow
def test_exported_camera_puts_the_kept_pixels_on_the_sphere(finished):
    shot = videocontrolnet.open_shot(finished[1] / "passes")
    for t in range(len(shot)):
        camera, on_sphere = shot.camera(t), shot.object_index(t) > 0
        rays = camera.intrinsics.inverse() @ torch.cat([pixel_grid(64, 96), torch.ones(1, 64, 96)])[:, on_sphere]
        points = camera.to_world[:3, :3] @ (rays * shot.depth(t)[on_sphere]).double() + camera.to_world[:3, 3:]
        radius = (points.T - torch.tensor(finished[2]["sphere"])).norm(dim=1)
        assert len(radius) > 100 and (radius - 0.8).abs().max() < 0.01  # half a pixel is 0.05


@pytest.mark.slow
def test_picked_look_is_the_takes_look(finished):
    _, work, facts = finished
    look = facts["preview"]["looks"][1]
    assert facts["preview"]["frame"] == 11 and f"Seed {look['seed']}" in facts["panel"]
    assert np.abs(pixels(look["file"]) - pixels(next(work.glob("take_001/*11.png")))).max() <= 1


@pytest.mark.slow
def test_kept_object_has_the_colour_that_the_artist_sees(finished):
    folder, work, _ = finished
    on_sphere = videocontrolnet.open_shot(work / "passes").object_index(2).numpy() > 0
    assert np.median(np.abs(pixels(folder / "seen.png") - pixels(work / "take_001" / "0011.png"))[on_sphere]) <= 2


@pytest.mark.slow
def test_sequencer_plays_the_frames_unchanged(finished):
    folder, work, facts = finished
    played, made = sorted(folder.glob("played/*.png")), sorted(work.glob("take_001/*.png"))
    assert [file.stem for file in played] == ["0009", "0010", "0011", "0012"]
    assert all(np.abs(pixels(a) - pixels(b)).max() <= 1 for a, b in zip(played, made, strict=True))
    assert facts["fps"] == pytest.approx(30000 / 1001)


@pytest.mark.slow
def test_progress_is_shown_and_the_prompt_stays_text(finished):
    folder, _, facts = finished
    assert "Rendering passes" in facts["stages"] and "Rendering passes" not in facts["render_stages"]
    assert set(facts["render_stages"]) - {"Starting"}
    assert facts["preview"]["looks"][0]["prompt"] == facts["prompt"] and not list(folder.rglob("gotcha"))


@pytest.mark.slow
def test_faults_are_explained_in_the_panel(in_blender):
    _, facts = in_blender("faults")
    assert "Save the .blend" in facts["unsaved"] and "no camera" in facts["no_camera"]
    assert "preferences" in facts["no_program"] and "--steps is 0" in facts["bad_option"]
    assert "Rendering passes" in facts["running"] and "Rendering passes" in facts["stages"]


@pytest.mark.slow
def test_exported_camera_follows_markers(in_blender):
    (passes,) = in_blender("two_cameras")[0].glob("videocontrolnet/*/passes")
    frames = json.loads((passes / "camera.json").read_text())["frames"]
    assert frames["11"]["intrinsics"] and frames["12"]["intrinsics"] is None
    assert np.allclose(frames["12"]["to_world"], [[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 9], [0, 0, 0, 1]])
    shot = videocontrolnet.open_shot(passes)
    assert [shot.cut(0), shot.cut(1)] == [False, True] and b"Second.Depth" in (passes / "0010.exr").read_bytes()
