import shutil

import numpy as np
import pytest
import torch

from tests.readers.samples import caught_and_dropped, encode_flow, flow_error, hwc, write_array, write_png
from videocontrolnet import InputError, open_shot
from videocontrolnet.geometry.warping import pixel_grid, sample
from videocontrolnet.readers import complete
from videocontrolnet.readers.files.arrays import read_array
from videocontrolnet.readers.files.flow_files import read_flow


@pytest.fixture
def public(shared):
    return shared / "data/public"


def warp_error(shot, t, motion, step=1):
    moved = sample(shot.colour(t + step), pixel_grid(*motion.visible.shape) + motion.flow)
    return float((moved - shot.colour(t)).abs().mean(0)[motion.visible].mean() * 255)


def test_sintel_lists_its_scenes(public):
    with pytest.raises(InputError, match=r"alley_1, market_5\. Choose one with --scene"):
        open_shot(public / "sintel")
    assert open_shot(public / "sintel/training", scene="clean/market_5").numbers == (11, 12)


def test_sintel_flow_and_occlusion(public):
    shot = open_shot(public / "sintel/training/final/alley_1")
    assert shot.exact_flow and "depth" not in shot.passes
    assert shot.forward(2).flow[:, 218, 512].tolist() == pytest.approx([-9.8409, 1.6442], abs=1e-4)
    masked = shot.forward(1).visible
    assert not masked[234, 629] and masked[50, 100] and not masked[:, 0].any()
    assert warp_error(shot, 1, shot.forward(1)) < 1.1  # by the data set's mask
    assert warp_error(shot, 2, shot.forward(2)) < 1.3 and warp_error(shot, 3, shot.backward(3), -1) < 1.3


def test_sintel_depth_and_camera(public):
    shot = open_shot(public / "sintel", scene="market_5")
    assert not shot.exact_flow and float(shot.depth(1)[50, 100]) == pytest.approx(5.2024, abs=1e-4)
    assert shot.camera(1).intrinsics[0].tolist() == [1120, 0, 511.5] and shot.camera(1).to_world is None
    assert shot.camera(0).to_world.inverse()[:3, 3].tolist() == pytest.approx([7.5114, 0.6694, -26.4879], abs=1e-3)


def test_tartanair_2(public):
    shot = open_shot(public / "tartanair2")
    assert float(shot.depth(2)[400, 320]) == pytest.approx(2.375, abs=1e-3) and shot.depth(2)[100, 100].isinf()
    assert shot.forward(3).flow[:, 600, 600].tolist() == pytest.approx([-100.3281, 7.7344], abs=1e-3)
    assert int(shot.forward(0).visible.sum()) == pytest.approx(397_048, rel=0.003)
    assert warp_error(shot, 4, shot.backward(4), -1) < 3.5 and not any(shot.cut(t) for t in range(4))
    up = shot.camera(0).to_world[:3, :3].float() @ complete(shot, ["normal"]).normal(0)[:, 600, 600]
    assert up.tolist() == pytest.approx([0, 0, -1], abs=0.05)


def test_tartanair_without_flow_has_it_from_depth_and_poses(public, tmp_path):
    truth = open_shot(public / "tartanair2").forward(2)
    no_flow = shutil.ignore_patterns("flow_lcam_front")
    shot = open_shot(shutil.copytree(public / "tartanair2/P000", tmp_path / "P000", ignore=no_flow))
    assert shot.exact_flow and flow_error(shot.forward(2), truth, truth.visible) < 0.02
    caught, dropped = caught_and_dropped(shot.forward(2).visible, truth.visible)
    assert caught > 0.9 and dropped < 0.02


def test_the_other_real_flow_and_depth_files(public):
    flow, known = read_flow(public / "kitti2015/training/flow_occ/000010_10.png", "kitti")
    assert known.sum() == 111_664 and flow[:, 171, 778].tolist() == pytest.approx([40.6094, -1.5312], abs=1e-3)
    flow, known = read_flow(public / "middlebury/other-gt-flow/Dimetrodon/flow10.flo")
    assert (~known).sum() == 10_772 and flow[:, 50, 100].tolist() == pytest.approx([-2.2407, -0.8437], abs=1e-3)
    assert read_array(public / "flyingthings3d/disparity/A/0032/left/0006.pfm")[0, 50, 100] == pytest.approx(30.8631)
    assert read_array(public / "tartanair1/depth1.npy")[0, 400, 600] == pytest.approx(4.2070, abs=1e-3)
    assert (open_shot(public / "vkitti1").colour(0)[:, 300, 620] * 255).round().tolist() == [122, 32, 31]
    assert open_shot(public / "vkitti2").size == (1242, 375)


def vkitti_frame(truth, t, rgb, depth, flows):
    write_png(rgb, (hwc(truth.colour(t)) * 255).round().astype(np.uint8))
    write_png(depth, (truth.depth(t) * 100).round().clamp(max=65535).numpy().astype(np.uint16))
    for step, file in flows.items():
        if 0 <= t + step < len(truth):
            motion = truth.forward(t) if step > 0 else truth.backward(t)
            valid = truth.depth(t).isfinite().numpy()
            write_png(file, encode_flow(hwc(motion.flow) * valid[..., None], "vkitti", valid))
    return " ".join(map(str, truth.camera(t).to_world.inverse().flatten().tolist()))


def assert_like(shot, truth):
    near = truth.depth(1) < 655
    assert torch.allclose(shot.depth(1)[near], truth.depth(1)[near], atol=0.006) and shot.depth(1)[~near].isinf().all()
    assert flow_error(shot.forward(1), truth.forward(1), near) < 0.01
    assert flow_error(shot.backward(2), truth.backward(2), truth.backward(2).visible & near) < 0.05
    assert torch.allclose(shot.camera(2).to_world, truth.camera(2).to_world, atol=1e-5)


def test_virtual_kitti_1(truth, tmp_path):
    rows = ["frame r1,1 r1,2 r1,3 t1 r2,1 r2,2 r2,3 t2 r3,1 r3,2 r3,3 t3 0 0 0 1"]
    for t in range(len(truth)):
        files = [tmp_path / f"vkitti_1.3.1_{kind}/0002/fog/{t:05d}.png" for kind in ("rgb", "depthgt", "flowgt")]
        rows.append(f"{t} " + vkitti_frame(truth, t, files[0], files[1], {1: files[2]}))
    (tmp_path / "vkitti_1.3.1_extrinsicsgt").mkdir()
    (tmp_path / "vkitti_1.3.1_extrinsicsgt/0002_fog.txt").write_text("\r\n".join(rows), "utf-8-sig")
    assert_like(open_shot(tmp_path), truth)


@pytest.mark.parametrize("apart", [False, True])
def test_virtual_kitti_2_in_one_tree_or_several(truth, tmp_path, apart):
    def scene(kind):
        return tmp_path / (f"vkitti_2.0.3_{kind}" if apart else "") / "Scene06/rain"

    (fx, _, cx), (_, fy, cy), _ = truth.camera(0).intrinsics.tolist()
    lenses, poses = ["frame cameraID K[0,0] K[1,1] K[0,2] K[1,2]"], ["frame cameraID"]
    names = {
        "rgb": "rgb_{}.jpg",
        "depth": "depth_{}.png",
        "forwardFlow": "flow_{}.png",
        "backwardFlow": "backwardFlow_{}.png",
    }
    for t in range(len(truth)):
        files = [scene(kind) / "frames" / kind / "Camera_0" / name.format(f"{t:05d}") for kind, name in names.items()]
        poses += [f"{t} 0 " + vkitti_frame(truth, t, *files[:2], {1: files[2], -1: files[3]}), f"{t} 1" + " 1" * 16]
        lenses += [f"{t} 0 {fx} {fy} {cx} {cy}", f"{t} 1 1 1 1 1"]
    shutil.copytree(scene("rgb") / "frames/rgb/Camera_0", scene("rgb") / "frames/rgb/Camera_1")
    scene("textgt").mkdir(parents=True, exist_ok=True)
    (scene("textgt") / "intrinsic.txt").write_text("\n".join(lenses))
    (scene("textgt") / "extrinsic.txt").write_text("\n".join(poses))
    shot, sky = open_shot(tmp_path), truth.depth(1).isinf()
    assert_like(shot, truth)
    assert (
        flow_error(shot.forward(1), truth.forward(1), sky) < 0.01 and shot.forward(1).visible[sky].float().mean() > 0.9
    )
    assert "depth" not in open_shot(tmp_path, scene="Scene06/rain/Camera_1").passes
    (scene("textgt") / "intrinsic.txt").write_text("0,0,725,725,620.5,187")
    with pytest.raises(InputError, match=r"intrinsic.txt: each line should have 6 numbers"):
        open_shot(tmp_path)


def test_tartanair_1_under_a_root(truth, tmp_path):
    run = tmp_path / "office/Easy/P001"
    for t in range(len(truth)):
        write_png(run / f"image_left/{t:06d}_left.png", (hwc(truth.colour(t)) * 255).astype(np.uint8))
        write_array(run / f"depth_left/{t:06d}_left_depth.npy", truth.depth(t).clamp(max=10_000).numpy())
        if t:
            write_array(run / f"flow/{t - 1:06d}_{t:06d}_flow.npy", hwc(truth.forward(t - 1).flow))
            write_array(run / f"flow/{t - 1:06d}_{t:06d}_mask.npy", (~truth.forward(t - 1).visible).byte().numpy() * 10)
    shutil.copytree(run, tmp_path / "office/Hard/P001")
    with pytest.raises(InputError, match="office/Easy/P001, office/Hard/P001"):
        open_shot(tmp_path)
    shot = open_shot(tmp_path, scene="hard")
    assert (
        all(map(torch.equal, shot.forward(1), truth.forward(1))) and shot.depth(0)[truth.depth(0).isinf()].isinf().all()
    )
