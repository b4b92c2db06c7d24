"""The AOVs vcn_rest and vcn_object, on a scene whose every point is known: a card that slides before a wall."""

import logging

import numpy as np
import OpenEXR
import pytest
import torch

from tests.readers.samples import write_exr, write_multilayer, write_png
from videocontrolnet import InputError, open_shot
from videocontrolnet.readers.derive import derived_shot
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.layouts import blender
from videocontrolnet.workflows.check.findings import examine

WIDTH, HEIGHT, FRAMES = 96, 64, 4
WALL, CARD = 0.25, 0.625  # Object Info > Random
WALL_ID, CARD_ID = 2**22 + 1, 5 * 2**21 + 1
AOVS = ("vcn_rest", "vcn_object")
ONE_SAMPLE = {"cycles.ViewLayer.samples": "1"}


def frame(t, start=20.0, speed=3, distance=8.0, jitter=0.0):
    """Blender's channels. Ten rows of sky lie above a wall that leans back."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + jitter
    left = start + speed * t
    card, sky = (x >= left) & (x < left + 30) & (y >= 20) & (y < 50), y < 10
    rest = np.where(card, [(x - left) / 30, (y - 20) / 30, 0 * x + 0.5], [x / 97, y / 67, (x + y) / 171]) * ~sky
    channels = {
        "Depth.Z": np.where(sky, 1e10, np.where(card, distance / 2, distance / (1 + y / 200))),
        **{f"Vector.{axis}": -speed * card * (axis in "XZ") for axis in "XYZW"},
        **{f"Combined.{name}": value * ~sky for name, value in zip("RGBA", (0.1, 0.2, 0.4, 0.75), strict=True)},
        "IndexOB.X": 7 * card,
        **{f"vcn_rest.{name}": plane for name, plane in zip("RGBA", [*rest, ~sky], strict=True)},
        "vcn_object.X": np.where(card, CARD, WALL) * ~sky,
    }
    return {name: values.astype(np.float32) for name, values in channels.items()}


def frames(*passes, **scene):
    """Only these passes, if any are named."""
    whole = [frame(t, **scene) for t in range(FRAMES)]
    return [{name: values for name, values in each.items() if name.startswith(passes or "")} for each in whole]


def plain_render(folder, **header):
    return write_multilayer(folder, frames("Depth", "Vector", "Combined", "IndexOB"), **ONE_SAMPLE, **header)


def with_surface(folder, surface, **options):
    write_multilayer(folder / "surface", surface, **options)
    return plain_render(folder)


def truth(t):
    true = frame(t)
    objects = np.select([true["vcn_object.X"] == WALL, true["vcn_object.X"] == CARD], [WALL_ID, CARD_ID])
    return np.stack([true[f"vcn_rest.{name}"] for name in "RGB"]), objects


def assert_exact(shot, share=1.0):
    for t in range(FRAMES):
        (rest, objects), (true_rest, true_objects) = shot.surface(t), truth(t)
        named = objects.numpy() > 0
        assert (rest.dtype, objects.dtype) == (torch.float32, torch.int32)
        assert np.array_equal(objects, true_objects * named) and np.array_equal(rest, true_rest * named)
        assert named.sum() >= share * (true_objects > 0).sum()


def test_in_the_shots_own_files(tmp_path):
    shot = open_shot(write_multilayer(tmp_path, frames(), **ONE_SAMPLE))
    assert_exact(shot)
    assert len(shot.files) == FRAMES and shot.passes == {"depth", "colour", "alpha", "object_index", "surface"}


@pytest.mark.parametrize("passes", [(), (*AOVS, "Depth"), AOVS])
@pytest.mark.parametrize("opened", ["", "shot", "shot/0002.exr"])
def test_in_a_folder_beside_the_shot(tmp_path, passes, opened):
    folder = with_surface(tmp_path / "shot", frames(*passes))
    write_png(folder / "surface" / "0001.png", np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    shot = open_shot(tmp_path / opened)
    assert_exact(shot, 0.97 if passes == AOVS else 1)
    assert sorted(shot.files) == sorted(folder.rglob("*.exr"))
    assert [name for name, place in shot.source.found.items() if "surface" in place] == ["surface"]
    assert ("surface depth" in shot.source.notes) == (passes == AOVS)


def test_the_folder_is_never_the_render_or_its_colour_unless_it_is_opened(tmp_path):
    write_multilayer(tmp_path / "surface", frames())
    write_multilayer(tmp_path, frames("Depth", "Vector"))
    assert open_shot(tmp_path).passes == {"depth", "surface"}
    assert_exact(open_shot(tmp_path / "surface"))
    write_multilayer(tmp_path, frames("Depth"))
    with pytest.raises(InputError, match="no Vector pass"):
        open_shot(tmp_path)


def test_without_them_the_shot_is_as_it_was(tmp_path, caplog):
    shot = open_shot(with_surface(tmp_path, frames("Depth", "Vector")))
    assert shot.files == tuple(sorted(tmp_path.glob("*.exr"))) and "neither vcn_rest nor vcn_object" in caplog.text
    with pytest.raises(InputError, match="no surface pass"):
        shot.surface(0)


def test_another_render_that_is_only_called_surface_can_be_chosen(tmp_path):
    for name in ("surface", "underwater"):
        plain_render(tmp_path / name)
    assert open_shot(tmp_path, scene="surface").files[0].parent.name == "surface"


def test_a_file_a_pass_is_known_by_name_and_never_guessed(tmp_path):
    letters = {"Vector": "RGBA", "Depth": "V", "vcn_rest": "RGBA", "vcn_object": "V"}
    for t, each in enumerate(frames()):
        for name, own in letters.items():
            planes = [values for key, values in each.items() if key.startswith(name)]
            write_exr(tmp_path / name / f"Image{t + 1:04}.exr", dict(zip(own, planes, strict=True)))
    shot = open_shot(tmp_path)
    assert shot.passes == {"depth", "surface"}
    assert_exact(shot, 0.97)


def test_blender_5_writes_a_part_a_pass(tmp_path):
    for t, each in enumerate(frames()):
        parts = []
        for name in dict.fromkeys(key.partition(".")[0] for key in each):
            channels = {f"ViewLayer.{key}": values for key, values in each.items() if key.startswith(name)}
            parts.append(OpenEXR.Part({"type": OpenEXR.scanlineimage}, channels, f"ViewLayer.{name}"))
        OpenEXR.File(parts).write(str(tmp_path / f"{t + 1:04}.exr"))
    assert_exact(open_shot(tmp_path))


def test_the_folder_replaces_spoilt_passes_in_the_shots_files(tmp_path):
    write_multilayer(tmp_path, frames(), **{"cycles.ViewLayer.samples": "64"})
    with pytest.raises(InputError, match=r"0001.exr: .* averaged over 64 samples.* 1 sample"):
        open_shot(tmp_path)
    write_multilayer(tmp_path / "surface", frames(), **ONE_SAMPLE)
    assert_exact(open_shot(tmp_path))


@pytest.mark.parametrize("alpha", [True, False])
def test_averaging_is_seen_in_the_pixels_if_the_header_is_silent(tmp_path, alpha):
    samples = [frames(jitter=jitter) for jitter in (-0.3, 0, 0.3)]
    names = [name for name in samples[0][0] if name.startswith(AOVS) and (alpha or name != "vcn_rest.A")]
    mean = [{name: np.mean([each[t][name] for each in samples], 0) for name in names} for t in range(FRAMES)]
    with pytest.raises(InputError, match=r"surface.0001.exr: .* averaged over several samples"):
        open_shot(with_surface(tmp_path, mean))


@pytest.mark.parametrize("saved", [np.float16, np.float32])
def test_half_floats_are_refused_even_if_converted(tmp_path, saved):
    rounded = frames(jitter=0.1)
    for each in rounded:
        each["vcn_rest.R"] *= each["vcn_rest.B"]
        each |= {name: values.astype(np.float16).astype(saved) for name, values in each.items() if "rest" in name}
    with pytest.raises(InputError, match=r"0001.exr: .* half floats.*Float \(Full\)"):
        open_shot(write_multilayer(tmp_path, rounded))


@pytest.mark.parametrize(
    ("surface", "options", "message"),
    [
        (frames(), {"compression": OpenEXR.DWAA_COMPRESSION}, "lossy codec DWAA.*ZIP"),
        (frames()[:3], {}, "surface lacks frame 4"),
        (frames()[:1], {}, "surface lacks frame 2-4"),
        ([{k: v[::2, ::2] for k, v in each.items()} for each in frames()], {}, "surface.0001.exr is 48x32.*96x64"),
        (frames(distance=8.2), {}, "surface.0001.exr does not show.*depth disagrees on 100%.*same version"),
        (frames("Depth", "vcn_rest"), {}, "has vcn_rest, but no vcn_object"),
        (frames("Depth", "vcn_object"), {}, "has vcn_object, but no vcn_rest"),
        (
            [{k: np.roll(v, 5 * t, 1) for k, v in each.items()} for t, each in enumerate(frames(*AOVS))],
            {},
            "motion disagrees",
        ),
    ],
)
def test_a_folder_that_cannot_be_right_is_refused(tmp_path, surface, options, message):
    with pytest.raises(InputError, match=message):
        open_shot(with_surface(tmp_path, surface, **options))


def test_renumbered_frames_are_known_by_their_stamps(tmp_path):
    for t, each in enumerate(frames()):
        write_multilayer(tmp_path, [each], numbers=[t + 1], Frame=f"{t + 1}")
        write_multilayer(tmp_path / "surface", [each], numbers=[t + 1], Frame=f"{t + 11}")
    with pytest.raises(InputError, match="shot's frame 1: Blender rendered it as frame 11"):
        open_shot(tmp_path)


def test_an_object_that_has_slid_along_itself_is_left_out_whole(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        shot = open_shot(with_surface(tmp_path, frames(start=26.0)))
    assert_exact(shot, 0.75)
    assert CARD_ID not in shot.surface(2).object and "render them again" in caplog.text


def test_depth_sampled_off_centre_as_in_eevee_still_agrees(tmp_path):
    steep = frames()
    for each in steep:
        each["Depth.Z"][10:] = 9 / (1 + np.arange(10, HEIGHT)[:, None] / 9)
    write_multilayer(tmp_path / "surface", steep)
    for each in steep:
        each["Depth.Z"][10:] = 9 / (1 + (np.arange(10, HEIGHT)[:, None] - 0.4) / 9)
    assert_exact(open_shot(write_multilayer(tmp_path, steep)))


def test_pixels_that_no_surface_or_several_wrote_have_no_object(tmp_path):
    spoilt = frames()
    for each in spoilt:
        for name in ("vcn_object.X", *(f"vcn_rest.{letter}" for letter in "RGBA")):
            each[name][12:14] *= 2  # seen through a transparent surface
            each[name][14:16] = 0  # a material without the nodes
        each["vcn_rest.G"][16] = np.nan
    shot = open_shot(write_multilayer(tmp_path, spoilt, **ONE_SAMPLE))
    assert_exact(shot, 0.9)
    assert not shot.surface(1).object[12:17].any()


def test_vcn_count_overrules_the_alpha(tmp_path):
    gated = [each | {"vcn_count.X": each["vcn_rest.A"], "vcn_rest.A": 2 * each["vcn_rest.A"]} for each in frames()]
    assert_exact(open_shot(write_multilayer(tmp_path, gated)))


def test_the_ends_of_randoms_range_are_objects(tmp_path):
    ends = [each | {"vcn_object.X": np.where(each["IndexOB.X"] > 0, 1, np.float32(1e-9))} for each in frames()]
    assert open_shot(write_multilayer(tmp_path, ends)).surface(0).object.unique().tolist() == [0, 1, 2**24]


def test_check_lists_the_pass_and_meets_a_later_frames_fault(tmp_path):
    text = str(examine(open_shot(with_surface(tmp_path, frames()))))
    assert "surface/#.exr, ViewLayer.vcn_rest" in text and "2 objects, 100%" in text
    shot = open_shot(with_surface(tmp_path, frames()[:3] + frames(distance=9)[3:]))
    with pytest.raises(InputError, match=r"0004\.exr does not show"):
        examine(shot)


def test_depth_alpha_and_index_decode_each_file_once_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(derived_shot, "frames_kept", lambda size: 0)
    monkeypatch.setattr(blender, "frames_kept", lambda size: 1)
    shot, decoded, read = open_shot(with_surface(tmp_path, frames())), [], exr.read_channels
    monkeypatch.setattr(exr, "read_channels", lambda file, names: decoded.append(file) or read(file, names))
    monkeypatch.setattr(blender, "from_linear", None)
    for t in (2, 3, 2, 3):
        assert np.array_equal(shot.alpha(t), frame(t)["Combined.A"]) and shot.depth(t)[30, 40] == 4
        assert np.array_equal(shot.object_index(t), frame(t)["IndexOB.X"])
    assert decoded == [tmp_path / "0003.exr", tmp_path / "0004.exr"]


def test_a_shot_whose_depth_is_in_a_lossy_codec_keeps_its_surface_passes(tmp_path):
    for t, each in enumerate(frames()):
        noisy = each["Depth.Z"] * np.random.default_rng(t).choice(np.float32([0.99, 1.01]), (HEIGHT, WIDTH))
        write_exr(
            tmp_path / f"depth{t + 1}.exr",
            dict.fromkeys("RGB", noisy.clip(max=65e3)),
            compression=OpenEXR.DWAA_COMPRESSION,
        )
        write_exr(tmp_path / f"vector{t + 1}.exr", {axis: each[f"Vector.{axis}"] for axis in "XYZW"})
    write_multilayer(tmp_path / "surface", frames())
    assert_exact(open_shot(tmp_path), 0.97)


def test_a_cut_after_the_first_frame_is_not_held_against_surface_passes_without_depth(tmp_path):
    scene = [frame(0, distance=30.0), *frames()[1:]]
    scene[0]["vcn_object.X"] /= 2
    write_multilayer(tmp_path, [{k: v for k, v in each.items() if not k.startswith(AOVS)} for each in scene])
    write_multilayer(tmp_path / "surface", [{k: v for k, v in each.items() if k.startswith(AOVS)} for each in scene])
    assert (open_shot(tmp_path).surface(0).object[10:] > 0).all()
