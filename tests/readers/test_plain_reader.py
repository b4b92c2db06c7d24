import gc
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.readers.samples import (
    SHOT,
    caught_and_dropped,
    encode_flow,
    flow_error,
    remove,
    rewrite,
    write_array,
    write_png,
)
from videocontrolnet import InputError, open_shot
from videocontrolnet.readers import complete
from videocontrolnet.scenes import generate_shot
from videocontrolnet.scenes.folder import save_shot


def angles(normal, truth):
    surface = truth.any(0)
    return torch.rad2deg((normal * truth).sum(0).clamp(-1, 1).acos())[surface]


def test_a_saved_shot_comes_back_as_it_was(plain, truth):
    shot = open_shot(plain)
    assert (shot.numbers, shot.size, shot.exact_flow) == (truth.numbers, truth.size, True)
    assert torch.equal(shot.depth(3), truth.depth(3)) and torch.allclose(shot.normal(3), truth.normal(3), atol=1e-6)
    assert torch.equal(shot.forward(2).flow, truth.forward(2).flow)
    assert torch.equal(shot.forward(2).visible, truth.forward(2).visible)
    assert torch.equal(shot.backward(1).flow, truth.backward(1).flow)


@pytest.mark.parametrize(("depth", "flow"), [(".exr", ".exr"), (".dpt", ".FLO"), (".pfm", ".pfm"), (".NPY", ".npz")])
def test_every_float_format_gives_the_same(plain, truth, depth, flow):
    rewrite(plain / "depth", lambda values: np.minimum(values, 1e10), depth)
    rewrite(plain / "flow", lambda values: values, flow)
    shot = open_shot(plain)
    assert torch.equal(shot.depth(1), truth.depth(1)) and torch.equal(shot.forward(1).flow, truth.forward(1).flow)


@pytest.mark.parametrize("sky", [0, 65535])
def test_whole_number_depth_has_its_sky_and_smooth_normals(plain, truth, sky):
    rewrite(plain / "depth", lambda z: np.where(z < 655, np.rint(z * 100), sky).astype(np.uint16), ".png")
    shot = complete(open_shot(remove(plain, "normal"), focal=float(truth.camera(0).intrinsics[0, 0])), ["normal"])
    assert torch.allclose(shot.depth(1)[truth.depth(1) < 655] / 100, truth.depth(1)[truth.depth(1) < 655], atol=0.006)
    assert shot.depth(1)[truth.depth(1).isinf()].isinf().all()
    assert angles(shot.normal(1), truth.normal(1)).median() < 1


def test_depth_in_millimetres_is_not_sky(plain, truth):
    rewrite(plain / "depth", lambda z: z * 1000)
    assert torch.equal(open_shot(plain).depth(0).isinf(), truth.depth(0).isinf())


@pytest.mark.parametrize("encoding", ["kitti", "vkitti", "tartanair"])
def test_integer_flow_is_checked_against_colour_or_asked_about(plain, truth, encoding):
    rewrite(remove(plain, "flow_backward") / "flow", lambda flow: encode_flow(flow, encoding), ".png")
    assert flow_error(open_shot(plain).forward(1), truth.forward(1)) < 0.01
    with pytest.raises(InputError, match="--flow-encoding kitti, vkitti or tartanair"):
        open_shot(remove(plain, "rgb"))
    assert flow_error(open_shot(plain, flow_encoding=encoding).forward(1), truth.forward(1)) < 0.01


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.negative, "sign reversed"),
        (lambda flow: flow[..., ::-1], "x and y swapped"),
        (lambda flow: flow / np.float32([160, 90]), "fractions of the picture"),
    ],
)
def test_flow_in_another_convention_is_refused(plain, change, message):
    rewrite(plain / "flow", change)
    with pytest.raises(InputError, match=message):
        open_shot(plain)


def test_flow_numbered_by_its_second_frame_is_refused(plain):
    (plain / "flow/0001.npy").rename(plain / "flow/0004.npy")
    with pytest.raises(InputError, match=r"flow in .* lacks frame 1\."):
        open_shot(plain)


def test_a_mask_of_what_is_visible_is_refused(plain, truth):
    for t in range(3):
        write_png(plain / f"occlusion/{t + 1:04d}.png", truth.forward(t).visible.numpy().astype(np.uint8) * 255)
    with pytest.raises(InputError, match="seems to mark what is visible"):
        open_shot(plain)


@pytest.mark.parametrize(
    "lacking", [("occlusion",), ("occlusion", "flow_backward"), ("occlusion", "flow_backward", "rgb")]
)
def test_backward_flow_and_visibility_are_derived(plain, truth, lacking):
    shot = open_shot(remove(plain, *lacking))
    assert flow_error(shot.backward(2), truth.backward(2), truth.backward(2).visible) < 0.02
    for found, true in ((shot.forward(1), truth.forward(1)), (shot.backward(2), truth.backward(2))):
        caught, dropped = caught_and_dropped(found.visible, true.visible)
        assert caught > 0.93 and dropped < 0.02


def test_with_no_depth_occlusion_comes_from_colour(plain, truth):
    shot = open_shot(remove(plain, "occlusion", "flow_backward", "depth", "normal"))
    caught, dropped = caught_and_dropped(shot.forward(1).visible, truth.forward(1).visible)
    assert caught > 0.85 and dropped < 0.06


def test_a_sky_that_was_left_still_gets_the_cameras_motion(tmp_path):
    truth = generate_shot("orbit", 3, (160, 90))
    save_shot(truth, tmp_path)
    sky = truth.depth(1).isinf()
    np.save(
        tmp_path / "flow/0002.npy", (truth.forward(1).flow * ~sky).numpy()
    )  # channels first, as torch users save it
    assert truth.forward(1).flow.norm(dim=0)[sky].mean() > 1
    assert flow_error(open_shot(tmp_path).forward(1), truth.forward(1), sky) < 0.02


def test_a_lone_object_does_not_move_the_sky(tmp_path):
    for t in range(3):
        square = np.zeros((48, 64), bool)
        square[10:34, 10 + 3 * t : 34 + 3 * t] = True
        write_array(tmp_path / f"depth/{t}.npy", np.where(square, 2, np.inf))
        write_array(tmp_path / f"flow/{t}.npy", square[..., None] * [3.0, 0])
    flow, visible = open_shot(tmp_path).forward(0)
    assert flow[:, 0].abs().max() == 0 and (~visible).nonzero()[:, 1].unique().tolist() == [34, 35, 36]


@pytest.mark.parametrize(
    "lacking", [(), ("occlusion",), ("occlusion", "flow_backward", "rgb"), ("occlusion", "flow_backward", "flow")]
)
def test_cuts_are_found_with_whatever_is_there(tmp_path, lacking):
    truth = generate_shot("cut", 6, (128, 72))
    save_shot(truth, tmp_path)
    shot = open_shot(remove(tmp_path, *lacking))
    assert [t for t in range(5) if shot.cut(t)] == [t for t in range(5) if truth.cut(t)] == [2]
    assert not shot.backward(3).visible.any() and not shot.forward(2).flow.any()


def test_flickering_light_and_depth_of_unsteady_scale_are_no_cuts(plain, truth):
    for t in (1, 3):
        write_png(plain / f"rgb/{t + 1:04d}.png", np.full((90, 160, 3), 255, np.uint8))
        np.save(plain / f"depth/{t + 1:04d}.npy", truth.depth(t).numpy() * 1.3)
    shot = open_shot(remove(plain, "occlusion", "flow_backward"))
    caught, dropped = caught_and_dropped(shot.forward(1).visible, truth.forward(1).visible)
    assert not any(shot.cut(t) for t in range(3)) and caught > 0.9 and dropped < 0.1


def test_fast_motion_is_no_cut(tmp_path):
    save_shot(generate_shot("dolly-in", 5, (128, 72)), tmp_path)
    shot = open_shot(remove(tmp_path, "occlusion", "flow_backward", "rgb"))
    assert not any(shot.cut(t) for t in range(4))


@pytest.mark.parametrize(
    ("change", "suffix"),
    [
        (lambda n: n * np.float32([1, -1, -1]), ".npy"),  # OpenGL's camera axes
        (np.negative, ".npy"),
        (lambda n: (n[..., ::-1] + 1) / 2, ".npy"),
        (lambda n: np.rint((n * [1, -1, -1] + 1) * 127.5).astype(np.uint8), ".png"),
        (lambda n: n @ np.float32([[0.8, 0.6, 0], [0, 0, -1], [-0.6, 0.8, 0]]), ".npy"),  # a world's
    ],
)
def test_normals_in_other_conventions_are_turned_to_ours(plain, truth, change, suffix):
    rewrite(plain / "normal", change, suffix)
    shot = open_shot(plain)
    assert angles(shot.normal(2), truth.normal(2)).mean() < 0.5
    assert not shot.normal(2)[:, truth.depth(2).isinf()].any()


def test_normals_that_fit_nothing_are_refused(plain):
    rewrite(plain / "normal", lambda n: n[::-1, ::-1].copy())
    with pytest.raises(InputError, match="do not fit the depth"):
        open_shot(plain)


def test_normals_are_derived_with_the_perspective_term(plain, truth):
    shot = complete(open_shot(remove(plain, "normal"), focal=float(truth.camera(0).intrinsics[0, 0])), ["normal"])
    errors = angles(shot.normal(1), truth.normal(1))
    assert errors.median() < 0.1 and errors.quantile(0.9) < 5


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "depth/0003.npy").unlink(), "Frame 3 is missing"),
        (lambda f: (f / "flow/0003.npy").unlink(), "flow in .* lacks frame 3"),
        (lambda f: (f / "depth/0004.npy").unlink(), "differ in length"),
        (lambda f: (f / "rgb/0004.png").write_bytes(b""), "0004.png: it is empty"),
        (lambda f: (f / "rgb/0003.png").write_bytes((f / "rgb/0003.png").read_bytes()[:-99]), "0003.png.*truncated"),
        (lambda f: (f / "normal/0002.npy").write_bytes((f / "normal/0002.npy").read_bytes()[:-1]), "0002.npy.*trunc"),
        (lambda f: np.save(f / "flow/0003.npy", np.zeros((45, 80, 2))), "0003.npy is 80x45"),
        (lambda f: np.save(f / "flow/0002.npy", np.full((90, 160, 2), np.nan)), "0002.npy is NaN"),
        (lambda f: np.save(f / "depth/0004.npy", np.array([{}], object)), "0004.npy.*not numbers"),
        (lambda f: rewrite(f / "depth", np.negative), "negative depth"),
        (lambda f: rewrite(f / "depth", lambda z: (255 / z).astype(np.uint8), ".png"), "picture of depth"),
        (lambda f: remove(f, "flow"), "no flow/ folder"),
        (lambda f: shutil.copy(f / "depth/0002.npy", f / "depth/2.npy"), "both frame 2"),
    ],
)
def test_bad_files_are_refused_by_name_on_opening(plain, damage, message):
    damage(plain)
    with pytest.raises(InputError, match=message):
        open_shot(plain)


def test_a_root_lists_its_shots(plain, tmp_path):
    shutil.copytree(SHOT, tmp_path / "render")
    with pytest.raises(InputError, match=r"several scenes: plain, render\. Choose one with --scene"):
        open_shot(tmp_path)
    assert len(open_shot(tmp_path, scene="render")) == 3 and len(open_shot(plain / "depth/0002.npy")) == 4


def test_nothing_to_read_is_said_plainly(tmp_path):
    with pytest.raises(InputError, match="holds no shot"):
        open_shot(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_shot(tmp_path / "missing")


def test_a_missing_pass_names_the_remedy(plain):
    shot = open_shot(remove(plain, "rgb"))
    assert complete(shot, ["depth"]) is shot
    with pytest.raises(InputError, match=r"no colour pass.*rgb/"):
        complete(shot, ["colour"])


def test_threads_and_order_change_nothing(plain):
    remove(plain, "occlusion", "flow_backward")
    serial, shared_shot = open_shot(plain), open_shot(plain)
    order = [3, 1, 2, 2, 1, 3] * 3
    with ThreadPoolExecutor(4) as pool:
        for t, found in zip(order, pool.map(shared_shot.backward, order), strict=True):
            assert all(map(torch.equal, found, serial.backward(t)))


def test_a_dropped_shot_lets_go_of_its_frames_at_once(plain):
    gc.disable()
    try:
        for path in (plain, SHOT, plain / "rgb"):
            shot = open_shot(path)
            shot.backward(1)
            references = weakref.ref(shot), weakref.ref(shot.source)
            del shot
            assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
