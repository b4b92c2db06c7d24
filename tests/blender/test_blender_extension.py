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
from videocontrolnet.geometry.warping import pixel_grid, sample

PYTHONS = [path for path in os.environ.get("VCN_BPY", "").split(os.pathsep) if path]
SOURCE = Path(videocontrolnet.__file__).parents[1]  # so that `vcn` runs the code under test


def test_zip_has_the_manifest_at_its_top_and_the_packages_version(tmp_path):
    with ZipFile(build(tmp_path)) as archive:
        assert {"__init__.py", "worker.py", "surface_passes.py", "LICENSE"} <= set(archive.namelist())
        assert tomllib.loads(archive.read("blender_manifest.toml").decode())["version"] == videocontrolnet.__version__


@pytest.fixture(scope="module", params=PYTHONS or [None], ids=lambda path: path and Path(path).parents[1].name)
def in_blender(request, tmp_path_factory):
    if not request.param:
        pytest.skip("needs VCN_BPY: Pythons that have bpy")

    def run(name):
        folder = tmp_path_factory.mktemp("blender")
        vcn = shutil.which("vcn", path=Path(sys.executable).parent)
        command = [request.param, Path(__file__).with_name("in_blender.py"), name, folder, build(folder), vcn]
        environment = os.environ | {"BLENDER_USER_RESOURCES": str(folder / "user"), "PYTHONPATH": str(SOURCE)}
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
    assert (shot.surface(1).object > 0).sum() > 0.99 * shot.depth(1).isfinite().sum()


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


@pytest.fixture(scope="module")
def surfaces(in_blender):
    return in_blender("surfaces")


def world_points(shot, t):
    """[3,H,W], from depth and the exported camera."""
    camera, (width, height) = shot.camera(t), shot.size
    rays = camera.intrinsics.inverse() @ torch.cat([pixel_grid(height, width), torch.ones(1, height, width)]).flatten(1)
    points = camera.to_world[:3, :3] @ (rays * shot.depth(t).flatten()).double() + camera.to_world[:3, 3:]
    return points.view(3, height, width).float()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "override"])
def test_every_kind_of_object_has_its_own_number_and_its_rest_positions(surfaces, case):
    folder, facts = surfaces
    shot, numbers = videocontrolnet.open_shot(folder / case), {}
    for t in (0, 1):
        (rest, objects), (x, y, z) = shot.surface(t), world_points(shot, t)
        wall = z < -0.5
        assert (objects > 0).all() and len(objects[wall].unique()) == 1
        assert (rest[:2] - (torch.stack([x, y]) / 40 + 0.5))[:, wall].abs().max() < 1e-3  # also through the holes
        for name, (left, bottom) in facts["cards"].items():
            card = (z.abs() < 0.01) & (x > left - 0.1) & (x < left + 1.1) & (y > bottom - 0.1) & (y < bottom + 1.1)
            cut = name.startswith("cut") and case == "plain"
            assert card.sum() == pytest.approx(128 if cut else 256, rel=0.15), name
            assert (rest[:2] - torch.stack([x - left, y - bottom]))[:, card].abs().max() < 2e-3, name
            (number,) = objects[card].unique().tolist()
            assert numbers.setdefault(name, number) == number
    assert len(set(numbers.values())) == len(facts["cards"])


@pytest.mark.slow
def test_a_moving_and_deforming_object_keeps_its_rest_positions_along_its_vectors(surfaces):
    shot = videocontrolnet.open_shot(surfaces[0] / "plain")
    (rest, objects), after, flow = shot.surface(1), shot.surface(2), shot.forward(1).flow
    (number,) = objects[world_points(shot, 1)[2] > 0.2].unique()
    arrivals = pixel_grid(*shot.size[::-1]) + flow
    outline = torch.max_pool2d((objects != number)[None].float(), 3, 1, 1)[0] > 0  # where Vector is a blend
    inside = ~outline & (sample((after.object == number)[None].float(), arrivals)[0] > 0.999)
    assert inside.sum() > 200 and flow[0, inside].min() > 1 and flow[0, inside].std() > 0.5
    assert (sample(after.rest, arrivals) - rest)[:, inside].abs().max() < 0.005  # a pixel is 0.04


@pytest.mark.slow
def test_progress_reuse_cancel_and_tidying_cover_the_surface_passes(surfaces):
    folder, facts = surfaces
    assert facts["stages"][-2:] == ["Rendering passes", "Rendering surface passes"] and not facts["reused"]
    assert "Rendering surface passes" in facts["after_cancel"] and not facts["left"]
    assert sorted(file.name for file in (folder / "override" / "surface").iterdir()) == ["0001.exr", "0002.exr"]
