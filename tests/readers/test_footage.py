from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.readers.clips import greys, shown, texture, write_video
from tests.readers.samples import hwc, write_exr, write_png
from videocontrolnet import InputError, ModelError, open_shot
from videocontrolnet.progress import ignore
from videocontrolnet.readers import cache, complete
from videocontrolnet.readers.derive.completion import estimate_depth
from videocontrolnet.readers.derive.estimators import flow_estimator
from videocontrolnet.readers.files.pictures import open_pictures, read_picture
from videocontrolnet.scenes import generate_shot


@pytest.mark.parametrize("name", ["a.mp4", "a.MKV", "a.avi", "a.ts", "a.h264"])
def test_video_frames_come_in_any_order_from_a_small_spill(tmp_path, name, monkeypatch):
    monkeypatch.setattr(cache, "SPILL_FRAMES", 3)
    pictures = open_pictures(write_video(tmp_path / name, greys(40)))
    order = [39, 0, 25, 24, 23, 12, 11, 38, 1, 13, 30]
    assert (len(pictures), pictures.size, pictures.fps, pictures.audio) == (40, (48, 32), 25, None)
    assert [shown(pictures, t) for t in order] == order


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_fractional_frame_rate_stays_exact(tmp_path, name):
    rate = Fraction(30000, 1001)
    assert open_pictures(write_video(tmp_path / name, greys(20), rate=rate)).fps == rate


def test_a_variable_frame_rate_keeps_its_length_and_its_timing(tmp_path):
    times = [20 * t for t in range(20)] + [400 + 100 * t for t in range(10)]
    pictures = open_pictures(write_video(tmp_path / "a.mp4", greys(30), times=times))
    frames = [shown(pictures, t) for t in range(len(pictures))]
    assert [1000 * frames.index(picture) / pictures.fps for picture in range(30)] == times


@pytest.mark.parametrize(("matrix", "code"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("levels", [1, 2])
def test_the_colour_matrix_and_range_are_obeyed(tmp_path, matrix, code, levels):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = code, levels
        return {"dst_colorspace": matrix, "dst_color_range": levels}

    file = write_video(tmp_path / "a.mp4", [np.full((32, 48, 3), (220, 40, 30), np.uint8)] * 2, prepare=prepare)
    assert (open_pictures(file)[1].mean((1, 2)) * 255).tolist() == pytest.approx([220, 40, 30], abs=2.5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_video_is_refused(tmp_path, name, share):
    frames = [texture(32, 48, seed) for seed in range(60)]
    data = write_video(tmp_path / name, frames, movflags="faststart").read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        open_shot(tmp_path / name)


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", greys(3))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        open_shot(tmp_path / "a.mp4")


def test_the_real_videos(shared):
    phone, dashcam = (open_shot(shared / "data/public/videos" / name) for name in ("ios9.mov", "solidWhiteRight.mp4"))
    assert (len(phone), phone.size, phone.fps, phone.audio.name) == (14, (720, 1280), 30, "ios9.mov")
    assert (len(dashcam), dashcam.size, dashcam.fps) == (221, (960, 540), 25)
    assert dashcam.forward(200).visible.float().mean() > 0.85  # though sky and tarmac give nothing to match


def test_estimated_flow_visibility_and_cuts(tmp_path):
    frames = [texture(120, 160, t // 4)[10 + t : 82 + t, 30 - 3 * t : 158 - 3 * t] for t in range(8)]
    shot = open_shot(write_video(tmp_path / "a.mp4", frames))
    assert not shot.exact_flow and [t for t in range(7) if shot.cut(t)] == [3]
    for motion, sign in ((shot.forward(1), 1), (shot.backward(6), -1)):
        assert (motion.flow - sign * torch.tensor([3, -1])[:, None, None]).norm(dim=0).median() < 0.1
        assert motion.visible[4:-4, 4:-4].float().mean() > 0.98 and not motion.visible[:, -(sign > 0)].any()


def test_a_fade_is_no_cut_and_images_may_be_on_twos(tmp_path):
    for t in range(5):
        write_png(tmp_path / f"{2 * t}.png", (texture(72, 128) * (1 - 0.15 * t)).astype(np.uint8))
    shot = open_shot(tmp_path)
    assert shot.numbers == (0, 2, 4, 6, 8) and not any(shot.cut(t) for t in range(4))


@pytest.mark.parametrize("size", [(1, 1), (9, 5), (200, 3)])
def test_tiny_pictures_have_motion_too(tmp_path, size):
    for t in range(2):
        write_png(tmp_path / f"{t}.png", texture(*size[::-1]))
    assert open_shot(tmp_path).forward(0).visible.all()


def test_raft_runs_at_any_size_and_its_absence_names_dis(monkeypatch):
    models = pytest.importorskip("torchvision.models.optical_flow")
    monkeypatch.setattr(models, "raft_large", lambda **_: models.raft_small())
    assert flow_estimator("raft")(*torch.rand(2, 3, 37, 51)).shape == (2, 37, 51)

    def offline(**_):
        raise OSError("no network")

    monkeypatch.setattr(models, "raft_large", offline)
    with pytest.raises(ModelError, match="--flow dis"):
        flow_estimator("raft")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_matches_pillow(tmp_path, orientation, suffix):
    exif, file = Image.Exif(), tmp_path / f"1{suffix}"
    exif[0x112] = orientation
    Image.fromarray(texture(16, 24)).save(file, exif=exif)
    with Image.open(file) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert np.abs(hwc(read_picture(file)) * 255 - expected).max() < 3
    assert open_pictures(file).size == expected.shape[1::-1]


@pytest.mark.parametrize("mode", ["P", "L", "LA", "RGBA", "1"])
def test_picture_modes(tmp_path, mode):
    image = Image.fromarray(texture(16, 24)).convert(mode)
    image.save(tmp_path / "a.png")
    assert np.allclose(hwc(read_picture(tmp_path / "a.png")) * 255, image.convert("RGB"), atol=1e-3)


def test_sixteen_bits_and_linear_light(tmp_path):
    write_png(tmp_path / "a.png", np.full((5, 6, 3), (1, 300, 65535), np.uint16))
    write_exr(
        tmp_path / "a.exr",
        {name: np.full((5, 6), value, np.float32) for name, value in zip("RGB", (0.2140, 9, np.nan), strict=True)},
    )
    assert (read_picture(tmp_path / "a.png")[:, 0, 0] * 65535).tolist() == pytest.approx([1, 300, 65535])
    assert read_picture(tmp_path / "a.exr")[:, 0, 0].tolist() == pytest.approx([0.5, 1, 0], abs=1e-3)


def test_estimated_depth_has_one_scale_across_the_clip():
    shot, random = generate_shot("crossing", 12, (96, 54)), np.random.default_rng(0)
    frames = iter(range(len(shot)))

    def estimator(picture):
        near = 1 / shot.depth(next(frames))
        return torch.where(near > 0, near * random.uniform(1, 9) + random.uniform(0, 0.3), 0)

    depth = estimate_depth(shot, estimator, ignore)
    unmoved = torch.stack([shot.depth(t) == shot.depth(0) for t in range(len(shot))]).all(0) & shot.depth(0).isfinite()
    near = torch.stack([1 / depth(t)[unmoved] for t in range(len(shot))])
    assert (near - near[0]).abs().max() < 0.04 and near[0].max() - near[0].min() > 0.4
    assert depth(5)[shot.depth(5).isinf()].isinf().all()


@pytest.fixture
def images(tmp_path):
    for t in range(3):
        write_png(tmp_path / f"frames/{t}.png", texture(60, 80)[:45, t : 64 + t])
    return tmp_path / "frames"


def test_depth_anything_loads_from_a_folder_and_feeds_normals(images, tmp_path):
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    torch.manual_seed(0)
    backbone = Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        head_hidden_size=4,
    )
    network = DepthAnythingForDepthEstimation(config)
    network.head.conv3.bias.data.fill_(1)
    network.save_pretrained(tmp_path / "model")
    shot = complete(open_shot(images, depth_model=str(tmp_path / "model")), ["normal"], device="cpu")
    assert {"depth", "normal"} <= shot.passes and not shot.exact_depth
    assert shot.depth(2).shape == (45, 64) and shot.depth(2).isfinite().all()
    assert torch.allclose(shot.normal(1).norm(dim=0), torch.tensor(1.0))
    assert torch.equal(shot.thinned(4).depth(1), shot.depth(1)[::4, ::4]) and shot.thinned(4).forward(
        0
    ).visible.shape == (12, 16)


def test_a_depth_model_that_cannot_be_had_names_the_ways_forward(images, tmp_path):
    with pytest.raises(ModelError, match=r"--control canny.*--depth-model PATH"):
        complete(open_shot(images, depth_model=str(tmp_path / "none")), ["depth"])
