"""What a source says of itself reaches the output, or the run says that it cannot."""

import io
import tempfile

import av
import numpy as np
import OpenEXR
import pytest
import torch
from PIL import Image

from tests.output.rigs import Pictures, ramps, toy_render
from tests.output.test_sound import write_source
from tests.readers.clips import TO_AP1
from tests.readers.samples import blender_frames, write_exr, write_multilayer, write_png
from tests.readers.test_spilling import Disk
from tests.toy_model import ToyModel
from videocontrolnet import OutputError, open_shot
from videocontrolnet.readers.files.pictures import open_pictures

AP1 = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)


@pytest.mark.parametrize("layout", ["pictures", "blender"])
@pytest.mark.parametrize("light", [(4, 2, 0.5), (1.5, 0.2, -0.02)])
def test_a_kept_object_keeps_its_light_in_exr(tmp_path, layout, light):
    frames = blender_frames()
    mask = np.zeros(frames[0]["Depth.Z"].shape, np.uint8)
    mask[8:20, 8:24] = 255
    for t, frame in enumerate(frames, 1):
        stored = {
            name: np.where(mask, value, 0.1).astype("f4") for name, value in zip("RGB", TO_AP1 @ light, strict=True)
        }
        frame |= {f"Combined.{name}": plane for name, plane in (stored | {"A": np.ones(mask.shape, "f4")}).items()}
        write_exr(tmp_path / f"pictures/{t}.exr", stored, chromaticities=AP1)
        write_png(tmp_path / f"mask/{t}.png", mask)
    write_multilayer(tmp_path / "blender", frames, chromaticities=AP1)
    options = {"model": ToyModel(control="canny"), "keep_mask": str(tmp_path / "mask"), "format": "exr"}
    out = toy_render(tmp_path / layout, tmp_path / "out", **options).path
    found = OpenEXR.File(str(out / "0002.exr")).channels().popitem()[1].pixels[..., :3].astype(float)
    assert np.abs(found[9:19, 9:23] - light).max() < 0.005 and np.abs(found[8, 12] - light).max() < 0.1
    assert found[:6].min() >= 0 and found[:6].max() <= 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "png", "exr"])
def test_a_renders_pixel_aspect_is_stated_in_the_output(tmp_path, name, caplog):
    shot = write_multilayer(tmp_path / "shot", blender_frames(), pixelAspectRatio=2.0)
    out = toy_render(shot, tmp_path / name, format=None if "." in name else name).path
    if name == "exr":
        assert OpenEXR.File(str(out / "0001.exr")).header()["pixelAspectRatio"] == 2
    elif name == "png":
        with Image.open(out / "0001.png") as image:
            assert image.info["dpi"] == pytest.approx((72, 144), abs=0.1)
    else:
        with av.open(out) as container:
            assert (container.streams.video[0].sample_aspect_ratio == 2) != ("pixel aspect of 2" in caplog.text)
    assert name == "a.mkv" or "pixel aspect" not in caplog.text
    assert open_pictures(out, size := open_shot(shot).size).size == size


@pytest.mark.parametrize(("name", "opaque", "said"), [("a.mp4", 0, True), ("a.mp4", 1, False), ("a.mov", 0, False)])
def test_lost_alpha_is_named(tmp_path, name, opaque, said, caplog):
    toy_render(Pictures(ramps(1), torch.full((32, 48), float(opaque))), tmp_path / name)
    assert ("no alpha" in caplog.text) == said


def test_sound_is_left_out_on_request_and_named_when_a_folder_loses_it(tmp_path, caplog):
    shot = Pictures(ramps(), audio=write_source(tmp_path / "a.ts", ("mp2", "stereo", 440)))
    for sound in (True, False):
        with av.open(toy_render(shot, tmp_path / "a.mp4", sound=sound, overwrite=True).path) as container:
            assert len(container.streams.audio) == sound
    toy_render(shot, tmp_path / "quiet", sound=False)
    assert "sound" not in caplog.text
    toy_render(shot, tmp_path / "frames")
    assert "--no-sound" in caplog.text


def test_a_full_temporary_folder_is_named_if_the_run_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(Disk(100)))
    with pytest.raises(OutputError, match=r"No space left.*TMPDIR"):
        toy_render(Pictures(ramps()), tmp_path / "out", method="paint")
    assert toy_render(Pictures(ramps()), tmp_path / "other", method="framewise").made
