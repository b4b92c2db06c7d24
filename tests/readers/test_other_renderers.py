"""Passes that Blender did not write: found by name and verified, or named by the user."""

import numpy as np
import pytest
import torch

from tests.readers.moving import cast, write_passes
from tests.readers.samples import SHOT, blender_frames, hwc, write_array, write_exr, write_multilayer, write_png
from videocontrolnet import InputError, SettingsError, open_shot
from videocontrolnet.scenes import generate_shot
from videocontrolnet.workflows.check.findings import examine

SIZE = (96, 54)


@pytest.fixture(scope="module")
def scene():
    """Each frame's linear colour, depth, and flow both ways, as planes."""
    shot = generate_shot("dolly-out", 24, SIZE, seed=1)
    return [
        {
            "colour": shot.colour(t).numpy() ** 2.2,
            "depth": shot.depth(t).numpy(),
            "forward": shot.forward(t).flow.numpy(),
            "backward": shot.backward(t).flow.numpy(),
        }
        for t in (1, 2, 3)
    ]


def layer(name, planes, letters="RGBA"):
    return {f"{name}.{letter}".lstrip("."): np.float32(plane) for letter, plane in zip(letters, planes, strict=False)}


def up(flow):
    return flow * np.float32([1, -1])[:, None, None]


def write_layers(folder, scene, layers):
    for number, frame in enumerate(scene, 1001):
        write_exr(folder / f"{number}.exr", layer("", frame["colour"]) | layers(frame))
    return folder


def assert_read(shot, scene, flow=True):
    assert np.array_equal(shot.depth(1), scene[1]["depth"]) and shot.exact_flow == flow
    assert np.abs(shot.colour(1).numpy() - scene[1]["colour"] ** (1 / 2.2)).max() < 0.04
    if flow:
        found = shot.forward(1)
        assert np.abs(found.flow.numpy() - scene[1]["forward"])[:, found.visible.numpy()].mean() < 0.02
        assert found.visible.float().mean() > 0.8
    assert "Blender" not in str(examine(shot))


LAYOUTS = {
    "bare Z and y up": lambda f: (
        {"Z": np.nan_to_num(f["depth"], posinf=0)} | layer("motionvector", [*up(f["forward"]), 0 * f["forward"][0]])
    ),
    "both ways in one layer": lambda f: (
        {"depth.Z": f["depth"]} | layer("motion", [*up(f["forward"]), *up(f["backward"])])
    ),
    "centred fractions": lambda f: (
        layer("Queue_WorldDepth", [f["depth"]] * 3)
        | layer("Queue_MotionVectors", f["forward"] / np.float32(SIZE)[:, None, None] + 0.5)
    ),
    "backward alone": lambda f: {"Z": f["depth"]} | layer("velocity", f["backward"], "uv"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layers_are_used_when_the_frames_show_their_convention(scene, tmp_path, layout):
    shot = open_shot(write_layers(tmp_path, scene, LAYOUTS[layout]))
    assert_read(shot, scene)
    assert "alpha" not in shot.passes and len(shot.files) == 3


def test_motion_that_is_not_verified_is_named_as_unused_and_read_when_described(scene, tmp_path, caplog):
    write_layers(
        tmp_path, scene, lambda f: {"Z": f["depth"]} | layer("mv", up(f["forward"]) / 3) | layer("sss", f["colour"])
    )
    shot = open_shot(tmp_path)
    assert_read(shot, scene, flow=False)
    unused = str(examine(shot)).partition("Unused")[2]
    assert "--pass flow=mv" in unused and "#.exr, sss" in unused and "mv is not used" in caplog.text
    assert_read(open_shot(tmp_path, flow_convention="y-up,scale=3"), scene)
    assert_read(open_shot(tmp_path / "1002.exr", pass_="flow=mv", flow_convention="y-up,scale=3"), scene)
    with pytest.raises(InputError, match="does not fit"):
        open_shot(tmp_path, pass_="flow=mv", flow_convention="x-left,scale=3")


@pytest.mark.parametrize(
    ("flow", "words"),
    [("flow=b", None), ("flow=b:B,A", "backward"), ("flow_backward=b.B,b.A", None), ("motion=B:R,G", "pixels")],
)
def test_layers_and_channels_of_any_name_can_be_named(scene, tmp_path, flow, words):
    write_layers(
        tmp_path,
        scene,
        lambda f: {"a": f["depth"], "c.V": np.float32(f["depth"] < 9)} | layer("b", [*f["forward"], *f["backward"]]),
    )
    shot = open_shot(tmp_path, pass_=["depth=a", flow, "object_index=c"], flow_convention=words)
    assert_read(shot, scene)
    assert np.array_equal(shot.object_index(0), scene[0]["depth"] < 9)


@pytest.mark.parametrize(
    "names",
    [
        ("rgba_{:05}.png", "depth_{:05}.exr", "forward_flow_{:05}.npy"),
        ("rgb_{}.png", "distance_to_image_plane_{}.npy", "motion_vectors_{}.npy"),
        ("final/{}.png", "Z/{}.exr", "MotionVectors/{}.exr"),
    ],
)
def test_passes_in_files_of_their_own(scene, tmp_path, names):
    for t, frame in enumerate(scene):
        write_png(
            tmp_path / names[0].format(t), np.uint8(np.rint(255 * frame["colour"] ** (1 / 2.2))).transpose(1, 2, 0)
        )
        write_array(tmp_path / names[1].format(t), frame["depth"])
        write_array(tmp_path / names[2].format(t), frame["forward"].transpose(1, 2, 0))
        write_png(tmp_path / f"segmentation_{t}.png", np.zeros(SIZE[::-1], np.uint8))
    shot = open_shot(tmp_path)
    assert_read(shot, scene)
    assert list(shot.source.unused) == ["segmentation_#.png"]
    assert open_shot(tmp_path, pass_=["depth=none", "flow=none"]).passes == {"colour"}


@pytest.mark.parametrize(("name", "change"), [("depth", np.reciprocal), ("distance_to_camera", np.asarray)])
def test_depth_that_may_be_something_else_is_left_with_a_remedy(scene, tmp_path, caplog, name, change):
    shot = open_shot(write_layers(tmp_path, scene, lambda f: {f"{name}.Z": change(f["depth"])}))
    assert shot.passes == {"colour"} and f"inverse_depth={name}" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pass_": "albedo=x"}, SettingsError, "no role 'albedo'"),
        ({"pass_": ["depth=Z", "inverse_depth=Z"]}, SettingsError, "depth twice"),
        ({"pass_": "depth=far"}, InputError, r"nothing called 'far'.*#.exr \(R G B\); #.exr, Z"),
        ({"flow_convention": "y-up"}, SettingsError, "no flow for --flow-convention"),
    ],
)
def test_options_that_cannot_be_heeded_are_refused(scene, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        open_shot(write_layers(tmp_path, scene, lambda f: {"Z": f["depth"]}), **options)


def test_the_plain_folder_lists_and_takes_other_folders(tmp_path):
    passes = cast("demo", 5, (128, 72))
    write_passes(tmp_path, {"rgb": passes["rgb"], "depth": passes["depth"], "mv": passes["flow"]})
    assert "mv/#.npy: To use it, give --pass flow=mv" in str(examine(open_shot(tmp_path)))
    assert np.array_equal(hwc(open_shot(tmp_path, pass_="flow=mv").forward(2).flow), passes["flow"][2])


def test_blenders_passes_can_be_named_and_the_others_are_listed(tmp_path):
    frames = [each | {"Far.V": 2 * each["Depth.Z"]} | layer("AO", [each["Normal.Z"]] * 3) for each in blender_frames()]
    write_multilayer(tmp_path, frames)
    assert sorted(open_shot(tmp_path).source.unused) == ["#.exr, ViewLayer.AO", "#.exr, ViewLayer.Far"]
    shot = open_shot(tmp_path, pass_=["depth=Far", "normal=none"])
    assert torch.equal(shot.depth(0), 2 * open_shot(SHOT).depth(0)) and "normal" not in shot.passes
    assert shot.source.layout == "Blender render" and "#.exr, ViewLayer.Depth" in shot.source.unused


def test_a_vector_pass_that_was_altered_is_refused_with_the_words_that_read_it(tmp_path):
    frames = [{k: v * (-4 if k.startswith("Vector") else 1) for k, v in each.items()} for each in blender_frames()]
    with pytest.raises(
        InputError, match=r"--pass flow=ViewLayer.Vector:Z,W with --flow-convention y-up,scale=0.2|disagree"
    ):
        open_shot(write_multilayer(tmp_path, frames))
    shot = open_shot(tmp_path, pass_="flow=ViewLayer.Vector:Z,W", flow_convention="y-up,scale=0.25")
    assert (shot.forward(0).flow - open_shot(SHOT).forward(0).flow).abs().mean() < 0.03


@pytest.mark.parametrize("case", ["motion_rgba/in", "other_renderers/arnold_like", "other_renderers/unreal_like"])
def test_reported_layouts_give_the_same_motion(shared, case):
    shot = open_shot(shared / "data/inputs" / case)
    true = open_shot(shared / "data/inputs/other_renderers/arnold_like", flow_convention="y-up")
    assert "depth" in shot.passes and (shot.forward(1).flow - true.forward(1).flow).abs().mean() < 0.02
