import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from tests.readers.samples import (
    SHOT,
    TRUTH,
    assert_true_to,
    blender_frames,
    hwc,
    scores,
    write_exr,
    write_multilayer,
    write_png,
)
from videocontrolnet import InputError, open_shot
from videocontrolnet.readers import complete, fields
from videocontrolnet.readers.derive import visibility
from videocontrolnet.readers.derive.cameras import Lens
from videocontrolnet.readers.derive.projection import Viewpoint, rigid_flow
from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.files.exr import read_channels
from videocontrolnet.workflows.check.findings import examine

FLIP = np.diag([1, -1, -1, 1])  # Blender's camera axes to ours
READS = (
    "v45_main v45_multilayer v50_multilayer v34_multilayer v45_per_pass v50_per_pass v45_half_dwaa v45_per_pass_dwaa "
    "v45_renamed_layer_1001 v45_unpadded_odd_size v45_two_layers v45_ortho_still v45_cut_markers v45_cut_keyed"
)
REFUSED = {
    "v45_two_layers": "Background, Main.*--layer",
    "v45_no_vector": "View Layer > Passes > Data > Vector",
    "v45_motion_blur": "Vector is zero though the picture moves.*Motion Blur off",
    "v45_mist": "found Mist.*Z pass",
    "v45_png_depth": "float EXR, without a Normalize",
    "v45_per_pass_rgb": "3 of its 4 channels.*multilayer.*RGBA",
    "v34_per_pass": "3 of its 4 channels.*multilayer",
    "v45_ortho_moving": "disagree.*perspective.*still",
}


@pytest.fixture
def frames():
    return [frame | {"IndexOB.X": np.float32(3) * (frame["Depth.Z"] < 7)} for frame in blender_frames()]


def without(frames, *passes):
    return [{name: values for name, values in frame.items() if not name.startswith(passes)} for frame in frames]


def normal_error(shot, t, world, truth):
    expected = world @ (truth["cam_to_world"][t] @ FLIP)[:3, :3]
    inner = truth["interior"][t]
    cosine = (hwc(shot.normal(t))[inner] * expected[inner]).sum(-1) / np.linalg.norm(expected[inner], axis=-1)
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def world_normals(frame):
    return np.dstack([frame[f"Normal.{axis}"] for axis in "XYZ"])


@pytest.mark.parametrize("case", READS.split())
def test_real_renders_match_the_ray_cast_truth(shared, case, caplog):
    truth = np.load(shared / f"data/blender/{case}.truth.npz")
    shot = open_shot(shared / "data/blender" / case, layer="Main" if "two" in case else None)
    assert list(shot.numbers) == truth["frames"].tolist() and shot.size == truth["depth"].shape[:0:-1]
    assert_true_to(shot, truth)
    assert "kept still" not in caplog.text
    ground = hwc(shot.normal(1))[-2, shot.size[0] // 2]
    assert np.allclose(ground, (truth["cam_to_world"][1] @ FLIP)[2, :3], atol=0.01)
    if "K" in truth:
        assert shot.camera(1).intrinsics[0, 0].item() == pytest.approx(truth["K"][1, 0, 0], rel=0.01)
    else:
        assert shot.camera(1) is None


@pytest.mark.parametrize(("case", "message"), REFUSED.items())
def test_real_renders_that_cannot_be_right_name_the_setting(shared, case, message):
    with pytest.raises(InputError, match=message):
        open_shot(shared / "data/blender" / case)


@pytest.mark.parametrize("normals", [True, False])
def test_eevee_gets_its_sky_and_its_first_motion(shared, tmp_path, normals):
    folder = shared / "data/blender/v45_eevee"
    for file in folder.iterdir():
        kept = {name: values for name, values in read_channels(file).items() if normals or "Normal" not in name}
        write_exr(tmp_path / file.name, kept)
    shot = open_shot(tmp_path)
    found = scores(shot, np.load(folder.with_suffix(".truth.npz")))
    assert found["interior"] < 0.02 and found["sky"] < 0.05 and found["sky_mask"] < 0.01 and not shot.cut(0)
    assert found["caught"] > 0.75 and found["dropped"] < 0.02  # less than in Cycles: its outlines are off centre


def test_position_gives_the_whole_pose_and_combined_the_colour(shared):
    truth = np.load(shared / "data/blender/v50_multilayer.truth.npz")
    camera = open_shot(shared / "data/blender/v50_multilayer").camera(2)
    assert np.allclose(camera.to_world, truth["cam_to_world"][2] @ FLIP, atol=1e-4)
    assert np.allclose(camera.intrinsics[:2, 2], truth["K"][2, :2, 2] - 0.5, atol=0.01)
    colour = hwc(open_shot(shared / "data/blender/v45_main").colour(5)) * 255
    assert np.abs(colour - np.load(shared / "data/blender/v45_main.truth.npz")["rgb"][5]).max() < 1.01


def test_sample_flow_depth_visibility_and_normals(frames):
    shot, truth = open_shot(SHOT), np.load(TRUTH)
    assert_true_to(shot)
    assert normal_error(shot, 2, world_normals(frames[2]), truth).mean() < 0.1
    assert not shot.normal(0)[:, shot.depth(0).isinf()].any()
    assert shot.exact_flow and "alpha" not in shot.passes and len(shot.files) == 3


def test_backward_flow_is_the_cameras_motion_to_the_previous_frame():
    shot, truth = open_shot(SHOT), np.load(TRUTH)
    views = [
        Viewpoint.posed(k - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]], m @ FLIP)
        for k, m in zip(truth["K"], truth["cam_to_world"], strict=True)
    ]
    error = np.linalg.norm(
        shot.backward(2).flow.numpy() - rigid_flow(shot.depth(2).numpy(), views[2], views[1]), axis=0
    )
    assert np.median(error) < 0.005 and error[shot.depth(2).isinf()].max() < 0.03


def test_without_normals_the_lens_and_the_sky_come_from_the_flow(frames, tmp_path):
    shot = open_shot(write_multilayer(tmp_path, without(frames, "Normal")))
    assert_true_to(shot)
    assert "normal" not in shot.passes
    assert np.median(normal_error(complete(shot, ["normal"]), 1, world_normals(frames[1]), np.load(TRUTH))) < 1


def test_the_likeliest_mask_is_nearer_the_truth_and_the_cautious_one_within_it():
    shot, truth = open_shot(SHOT), np.load(TRUTH)["visible"][0]
    likeliest, cautious = shot.likeliest(0).visible.numpy(), shot.forward(0).visible.numpy()
    assert (likeliest >= cautious).all() and (likeliest != truth).sum() < (cautious != truth).sum()


@pytest.mark.parametrize("sparse", [2, 4])
def test_thinning_sees_what_the_shot_sees(monkeypatch, sparse):
    monkeypatch.setattr(visibility, "SPARSE", sparse)
    shot = open_shot(SHOT)
    for thin, whole in ((shot.thinned(3).forward(0), shot.forward(0)), (shot.thinned(3).backward(2), shot.backward(2))):
        assert torch.equal(thin.visible, whole.visible[::3, ::3])
        assert torch.allclose(thin.flow * 3, whole.flow[:, ::3, ::3])


@pytest.mark.parametrize("sparse", [2, 4])
def test_an_outline_is_a_nearer_edge_and_a_plane_that_approaches_is_not(monkeypatch, sparse):
    monkeypatch.setattr(visibility, "SPARSE", sparse)
    still, depth, nearer = np.zeros((2, 30, 30), np.float32), *np.full((2, 30, 30), 10, np.float32)
    nearer *= 0.96
    nearer[9:21, 9:21] = 8
    assert Arrivals(still, 3)._nearer_edge(1 / depth[::3, ::3], nearer).tolist() == [
        [3 <= min(x, y) <= max(x, y) <= 7 and {x, y} != {7} and bool({x, y} & {3, 7}) for x in range(10)]
        for y in range(10)
    ]


def test_working_in_bands_changes_no_flow(monkeypatch):
    whole = open_shot(SHOT).flow(1)
    monkeypatch.setattr(fields, "BAND_PIXELS", 7 * whole.shape[-1])
    assert torch.equal(open_shot(SHOT).flow(1), whole)


def test_flow_alone_is_that_of_the_motion_and_derives_no_visibility(monkeypatch):
    shot, other = open_shot(SHOT), open_shot(SHOT)
    monkeypatch.setattr(Arrivals, "seen", None)
    flows = [each.flow(1, step) for each in (shot, shot.thinned(3)) for step in (1, -1)]
    monkeypatch.undo()
    motions = [motion for each in (other, other.thinned(3)) for motion in (each.forward(1), each.backward(1))]
    assert all(torch.equal(flow, motion.flow) for flow, motion in zip(flows, motions, strict=True))


def write_per_pass(folder, frames, names, vector="XYZW"):
    for number, frame in enumerate(frames, 1):
        ones = np.ones_like(frame["Depth.Z"])
        files = (
            dict.fromkeys("RGB", frame["Depth.Z"]) | {"A": ones},
            {letter: frame[f"Normal.{axis}"] for letter, axis in zip("RGB", "XYZ", strict=True)},
            {letter: frame[f"Vector.{axis}"] for letter, axis in zip(vector, "XYZW", strict=False)},
            {letter: frame[f"Combined.{letter}"] for letter in "RGBA"},
            {"V": frame["IndexOB.X"]},
        )
        for name, channels in zip(names, files, strict=False):
            write_exr(folder / name.format(number), channels)
    return folder


@pytest.mark.parametrize("vector", ["XYZW", "RGBA"])
@pytest.mark.parametrize(
    "names",
    [
        ("a/Image{:04d}.exr", "b/Image{:04d}.exr", "c/Image{:04d}.exr", "d/Image{:04d}.exr", "e/Image{:04d}.exr"),
        ("Tiefe {}.EXR", "Fläche {}.EXR", "Bewegung {}.EXR", "Bild {}.EXR", "Nummer {}.EXR"),
        ("depth/{}.exr", "normal/{}.exr", "flow/{}.exr", "rgb/{}.exr", "x/y/{}.exr"),
        ("p1_{:03d}_v2.exr", "p2_{:03d}_v2.exr", "p3_{:03d}_v2.exr", "p4_{:03d}_v2.exr", "p5_{:03d}_v2.exr"),
    ],
)
def test_passes_are_known_by_their_values(frames, tmp_path, names, vector):
    shot = open_shot(write_per_pass(tmp_path / "apart", frames, names, vector))
    whole = open_shot(write_multilayer(tmp_path / "whole", frames))
    assert shot.passes == whole.passes and shot.object_index(0).unique().tolist() == [0, 3]
    for read in ("depth", "normal", "colour", "object_index"):
        assert torch.equal(getattr(shot, read)(1), getattr(whole, read)(1))
    assert torch.equal(shot.forward(1).flow, whole.forward(1).flow)


def test_a_png_beauty_is_taken_but_not_references_or_our_own_output(frames, tmp_path):
    write_per_pass(tmp_path, frames, ("z_{}.exr", "n_{}.exr", "v_{}.exr"))
    for number in (1, 2, 3):
        write_png(tmp_path / f"final/{number}.png", np.full((72, 128, 3), (200, 100, 0), np.uint8))
        write_png(tmp_path / f"references/{number}.png", np.zeros((40, 40, 3), np.uint8))
        write_png(tmp_path / f"rgb_out/{number}.png", np.zeros((72, 128, 3), np.uint8))
    (tmp_path / "rgb_out/run.json").write_text("{}")
    assert (open_shot(tmp_path).colour(0)[:, 0, 0] * 255).tolist() == pytest.approx([200, 100, 0])


def test_pictures_in_rgb_beside_a_multilayer_render_are_its_colour(tmp_path):
    folder = shutil.copytree(SHOT, tmp_path / "shot")
    for number in (1, 2, 3):
        assert torch.equal(open_shot(folder).colour(0), open_shot(SHOT).colour(0))  # until every frame is there
        write_png(folder / f"rgb/{number:04d}.png", np.full((72, 128, 3), 65535, np.uint16))
    assert open_shot(folder).colour(0).min() == 1


def test_a_nearly_still_vector_pass_is_known_in_rgba(frames, tmp_path):
    noise = {f"Vector.{axis}": np.float32(3e-5 * (axis == "X")) * frames[0]["Normal.X"] for axis in "XYZW"}
    write_per_pass(tmp_path, [frames[0] | noise] * 3, ("a{}.exr", "b{}.exr", "c{}.exr", "d{}.exr"), "RGBA")
    assert open_shot(tmp_path).forward(0).visible.all()


def test_denoising_data_and_renamed_passes(frames, tmp_path):
    for frame in frames:
        frame |= {
            f"Denoising Normal.{axis}": frame[f"Normal.{other}"] for axis, other in zip("XYZ", "ZXY", strict=True)
        }
        frame["Denoising Depth.Z"], frame["Mist.Z"] = frame["Depth.Z"] * 2, (frame["Depth.Z"] / 30).clip(0, 1)
    renamed = [
        {name.replace("Vector", "Tempo").replace("Depth.Z", "Weite.V", name == "Depth.Z"): v for name, v in f.items()}
        for f in frames
    ]
    assert_true_to(open_shot(write_multilayer(tmp_path, renamed, layer="Shot 1.Main")))


def test_several_renders_are_listed_and_one_is_chosen_by_name_or_by_file(frames, tmp_path):
    write_multilayer(tmp_path, frames[:2], "sh_v1.{:04d}.exr")
    write_multilayer(tmp_path, frames, "sh_v2.{:04d}.exr")
    with pytest.raises(InputError, match=r"sh_v2.#.exr, sh_v1.#.exr.*--scene"):
        open_shot(tmp_path)
    assert len(open_shot(tmp_path, scene="v1")) == 2 and len(open_shot(tmp_path / "sh_v2.0002.exr")) == 3
    with pytest.raises(InputError, match="no view layer called 'Other'"):
        open_shot(tmp_path, scene="v1", layer="Other")


def test_one_file_of_a_folder_a_pass_opens_the_whole_shot(frames, tmp_path):
    write_per_pass(tmp_path, frames, ("z/{}.exr", "n/{}.exr", "v/{}.exr"))
    assert_true_to(open_shot(tmp_path / "n/2.exr"))


def test_strays_and_awkward_paths_change_nothing(frames, tmp_path):
    folder = write_multilayer(tmp_path / "ma scène [2]", frames, "Prise é.{}.EXR", (9, 10, 11))
    for name in (".DS_Store", "._Prise é.9.EXR", "Thumbs.db", "notes.txt", "studio.exr"):
        (folder / name).write_bytes(b"\0\5\26\7")
    shot = open_shot(folder)
    assert shot.numbers == (9, 10, 11) and shot.name == "ma scène [2]"
    assert_true_to(shot)


def test_transparent_film_keeps_alpha_and_straight_colour(frames, tmp_path):
    opaque = open_shot(SHOT).colour(0)
    for frame in frames:
        frame["Combined.A"] = np.where(frame["Depth.Z"] > 1e5, 0, 0.5).astype(np.float32)
        frame |= {f"Combined.{letter}": frame[f"Combined.{letter}"] * frame["Combined.A"] for letter in "RGB"}
    shot = open_shot(write_multilayer(tmp_path, frames))
    assert np.array_equal(shot.alpha(0), frames[0]["Combined.A"])
    assert torch.allclose(shot.colour(0), opaque * (shot.alpha(0) > 0), atol=1e-5)


def test_a_single_frame_and_a_still_shot(frames, tmp_path):
    assert len(open_shot(write_multilayer(tmp_path / "one", without(frames[:1], "Vector")))) == 1
    still = frames[0] | {f"Vector.{axis}": np.zeros((72, 128), np.float32) for axis in "XYZW"}
    motion = open_shot(write_multilayer(tmp_path / "still", [still] * 3)).forward(1)
    assert motion.visible.all() and motion.flow.abs().max() < 1e-3


def test_zero_vectors_on_a_moving_picture_are_motion_blur(frames, tmp_path):
    zeros = {f"Vector.{axis}": np.zeros((72, 128), np.float32) for axis in "XYZW"}
    with pytest.raises(InputError, match="Motion Blur off"):
        open_shot(write_multilayer(tmp_path, [frame | zeros for frame in frames]))


def test_nan_is_filled_or_refused_by_name(frames, tmp_path):
    for name, values in frames[1].items():
        values[60:63, 70 + 3 * ("Vector" in name) :][:, :3] = np.nan
    shot = open_shot(write_multilayer(tmp_path, frames))
    assert_true_to(shot)
    assert shot.forward(1).flow.isfinite().all() and not shot.forward(1).visible[61, 74]
    assert shot.normal(1).isfinite().all() and shot.colour(1).isfinite().all() and shot.depth(1)[61, 71] < 10
    frames[1]["Depth.Z"][:] = np.nan
    with pytest.raises(InputError, match=r"0002.exr is NaN"):
        open_shot(write_multilayer(tmp_path, frames))


@pytest.mark.parametrize(("numbers", "message"), [((1, 2, 4), "Frame 3 is missing"), ((1, 3, 5), "Step to 1")])
def test_gaps_and_frame_steps_are_refused(frames, tmp_path, numbers, message):
    with pytest.raises(InputError, match=message):
        open_shot(write_multilayer(tmp_path, frames, numbers=numbers))


@pytest.mark.parametrize("keep", [0, 200, 50_000, -1])
def test_a_truncated_last_file_is_refused_on_opening(tmp_path, keep, capfd):
    folder = shutil.copytree(SHOT, tmp_path / "shot")
    (folder / "0003.exr").write_bytes((SHOT / "0003.exr").read_bytes()[:keep])
    with pytest.raises(InputError, match=r"0003.exr: it is (empty|truncated)"):
        open_shot(folder)
    assert capfd.readouterr() == ("", "")


def test_mixed_sizes_lost_passes_and_short_passes_are_refused(frames, tmp_path):
    small = {name: values[:40] for name, values in frames[2].items()}
    with pytest.raises(InputError, match=r"0003.exr is 128x40, but .*0001.exr is 128x72"):
        open_shot(write_multilayer(tmp_path / "a", [*frames[:2], small]))
    with pytest.raises(InputError, match=r"0003.exr lacks ViewLayer.Depth.Z"):
        open_shot(write_multilayer(tmp_path / "b", [*frames[:2], *without(frames[2:], "Depth")]))
    write_per_pass(tmp_path / "c", frames, ("depth/{}.exr", "normal/{}.exr", "vector/{}.exr"))
    (tmp_path / "c/normal/3.exr").unlink()
    with pytest.raises(InputError, match="normal lacks frame 3"):
        open_shot(tmp_path / "c")


def test_camera_json_gives_the_pose_and_the_frame_rate(tmp_path):
    folder, truth = shutil.copytree(SHOT, tmp_path / "shot"), np.load(TRUTH)
    lens = (truth["K"][0] - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]).tolist()
    poses = truth["cam_to_world"] @ FLIP
    cameras = {str(t + 1): {"intrinsics": lens, "to_world": poses[t].tolist(), "clip_end": 100} for t in range(3)}
    (folder / "camera.json").write_text(json.dumps({"version": 1, "fps": [30000, 1001], "frames": cameras}))
    shot = open_shot(folder)
    assert_true_to(shot)
    assert str(shot.fps) == "30000/1001" and np.allclose(shot.camera(1).to_world, poses[1], atol=1e-6)
    (folder / "camera.json").write_text('{"version": 1, "frames": {"1": {}}}')
    with pytest.raises(InputError, match=r"camera.json: 'intrinsics' is missing"):
        open_shot(folder)


@pytest.mark.parametrize(("view", "warnings"), [("scenery", 0), ("object", 1), ("sky", 1)])
def test_a_sky_that_stays_still_for_want_of_scenery_is_warned_of_once(frames, tmp_path, caplog, view, warnings):
    for frame in frames:
        kept = np.full((72, 128), view == "scenery")
        kept[50:70, 40:90] = view != "sky"
        frame["Depth.Z"] = np.where(kept, frame["Depth.Z"], np.float32(1e10))
        frame |= {name: values * kept for name, values in frame.items() if name.startswith("Vector")}
    findings = examine(open_shot(write_multilayer(tmp_path, without(frames, "Normal"))))
    assert caplog.text.count("the sky is kept still") == str(findings).count("the sky is kept still") == warnings


def sky_errors(shot, truth):
    sky = np.isinf(truth["depth"]) & (
        cv2.erode(np.isinf(truth["depth"]).astype(np.uint8).transpose(1, 2, 0), None) > 0
    ).transpose(2, 0, 1)
    return [
        np.linalg.norm(hwc(shot.forward(t).flow) - truth["flow"][t], axis=-1)[sky[t]].max()
        for t in range(len(shot) - 1)
    ]


def test_the_sky_and_the_lens_are_right_in_every_frame_of_an_orbit_with_roll_and_zoom(shared):
    shot, truth = open_shot(shared / "data/inputs/sky_motion"), np.load(shared / "data/inputs/sky_motion.truth.npz")
    assert max(sky_errors(shot, truth)) < 0.05
    assert [float(shot.camera(t).intrinsics[0, 0]) for t in range(4)] == pytest.approx(truth["K"][:, 0, 0], rel=1e-3)


def test_a_frame_whose_camera_is_misjudged_gets_its_sky_from_the_scenery(monkeypatch):
    fitted, turn = Lens._view, cv2.Rodrigues(np.array([0, 0.03, 0]))[0]

    def view(self, t):
        found = fitted(self, t)
        return found._replace(rotation=found.rotation @ turn) if t == 2 else found

    monkeypatch.setattr(Lens, "_view", view)
    assert max(sky_errors(open_shot(SHOT), np.load(TRUTH))) < 0.1


def grainy(frames, pixels, same_grain=True):
    """Each pixel's depth is taken up to so many pixels away, as it is from a random place on a wide lens."""
    grid = np.dstack(np.meshgrid(np.arange(128), np.arange(72)))
    for t, frame in enumerate(frames):
        places = np.float32(grid + np.random.default_rng(0 if same_grain else t).uniform(-pixels, pixels, grid.shape))
        frame["Depth.Z"] = 1 / cv2.remap(
            1 / frame["Depth.Z"], places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
    return frames


@pytest.mark.parametrize(
    ("count", "lacking", "same_grain"), [(3, "Mist", False), (3, "Normal", True), (1, "Vector", True)]
)
def test_depth_of_field_is_refused_by_its_grain(frames, tmp_path, count, lacking, same_grain):
    with pytest.raises(InputError, match=r"0001.exr.*Depth of Field off"):
        open_shot(write_multilayer(tmp_path, without(grainy(frames[:count], 0.4, same_grain), lacking)))


def test_rough_ground_and_rounded_depth_are_not_depth_of_field(frames, tmp_path):
    rounded = [each | {"Depth.Z": each["Depth.Z"].clip(max=65504).astype(np.float16)} for each in frames]
    open_shot(write_multilayer(tmp_path / "rounded", rounded))
    open_shot(write_multilayer(tmp_path / "rough", without(grainy(frames, 0.4, same_grain=False), "Normal")))


def test_a_half_transparent_shell_is_not_depth_of_field(frames, tmp_path):
    dither = np.random.default_rng(0).choice(np.float32([1, 1.01]), (72, 128))
    open_shot(write_multilayer(tmp_path, [each | {"Depth.Z": each["Depth.Z"] * dither} for each in frames]))
