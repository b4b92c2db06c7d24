import pytest

from tests.benchmarks.blender_shots import in_bpy, render_scene
from videocontrolnet import open_shot

pytestmark = pytest.mark.slow

INDICES = {  # that frames 3 and 4 show
    "plaza": {1, 2, 3, 4},
    "locked": {1},
    "interior": set(),
    "zoom": {1},
    "character": {1},
    "turntable": {1},
    "turntable_orbit": {1},
    "effects": {2, 4},
    "foliage": {1, 2},
    "avenue": {1, 3},
    "workshop": {1, 2, 3, 4},
}


@pytest.mark.parametrize("name", INDICES)
def test_a_scene_opens_as_a_shot_with_its_surface_passes(name, tmp_path):
    shot = open_shot(render_scene(name, tmp_path, "3-4", scale=0.5))
    assert (shot.numbers, shot.size) == ((3, 4), (128, 72)) and shot.exact_flow
    assert set(shot.object_index(0).unique().tolist()) >= INDICES[name]
    assert ((shot.surface(0).object > 0) == shot.depth(0).isfinite()).float().mean() > 0.9
    assert shot.forward(0).flow.abs().max() > 0


@pytest.mark.parametrize(("name", "hidden"), [("avenue", 108), ("workshop", 108)])
def test_the_first_object_is_wholly_hidden_and_comes_out_again(name, hidden, tmp_path):
    shots = [open_shot(render_scene(name, tmp_path / str(n), f"{n}-{n + 1}", 0.5)) for n in (hidden, 200)]
    assert [bool((shot.object_index(0) == 1).any()) for shot in shots] == [False, True]


def test_a_range_of_frames_has_the_particles_of_the_whole_shot(tmp_path):
    whole, part = (open_shot(render_scene("effects", tmp_path / span, span, 0.5)) for span in ("1-6", "5-6"))
    assert (whole.object_index(5) == 4).any() and whole.object_index(5).equal(part.object_index(1))


def test_frames_out_of_range_and_a_used_folder_are_refused(tmp_path):
    done = in_bpy("-m", "benchmarks.scenes", "locked", tmp_path, "--frames", "60-70")
    assert done.returncode == 2 and "1 to 64" in done.stderr
    (tmp_path / "0001.exr").write_text("mine")
    done = in_bpy("-m", "benchmarks.scenes", "locked", tmp_path, "--frames", "1")
    assert done.returncode == 2 and (tmp_path / "0001.exr").read_text() == "mine"
