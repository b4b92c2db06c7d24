"""What a file says of its colours."""

import struct
import zlib

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.readers.clips import (
    COLOURS,
    TO_2020,
    TO_AP1,
    TO_P3,
    TO_XYZ,
    chart,
    greys,
    linear,
    p3_profile,
    patches,
    shown,
    srgb,
    texture,
    write_video,
)
from tests.readers.samples import write_exr, write_png
from videocontrolnet import InputError
from videocontrolnet.readers.files.pictures import open_pictures, read_picture

LIGHT = linear(COLOURS)
IN_PROFILE = (LIGHT @ TO_P3.T) ** (1 / 2.2)
AP1 = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
XYZ = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3)


def tagged_video(file, values, primaries, transfer, odd=False):
    def prepare(stream):
        context = stream.codec_context
        context.color_primaries, context.color_trc, context.colorspace, context.color_range = primaries, transfer, 9, 1
        return {"dst_colorspace": "BT2020", "dst_color_range": 1}

    frame = chart(values, np.uint16)[odd:, odd:].copy()
    return write_video(file, [frame] * 2, "ffv1", prepare=prepare, pixels="yuv444p12le")


def png_with(file, pixels, **chunks):
    write_png(file, pixels)
    plain = file.read_bytes()
    added = (
        struct.pack(">I", len(body)) + kind.encode() + body + struct.pack(">I", zlib.crc32(kind.encode() + body))
        for kind, body in chunks.items()
    )
    file.write_bytes(b"".join([plain[:33], *added, plain[33:]]))
    return file


@pytest.mark.parametrize(("size", "matrix"), [((1280, 536), "ITU709"), ((536, 1280), "ITU709"), ((720, 576), "ITU601")])
def test_an_unstated_matrix_goes_by_the_size(tmp_path, size, matrix):
    frame, conversion = np.full((*size[::-1], 3), (30, 200, 30), np.uint8), {"dst_colorspace": matrix}
    file = write_video(tmp_path / "a.y4m", [frame], "rawvideo", prepare=lambda _: conversion)
    assert (open_pictures(file)[0].mean((1, 2)) * 255).tolist() == pytest.approx([30, 200, 30], abs=2.5)


@pytest.mark.parametrize("odd", [False, True])
@pytest.mark.parametrize(
    ("primaries", "transfer", "values"),
    [(12, 13, srgb(LIGHT @ TO_P3.T)), (9, 14, srgb(LIGHT @ TO_2020.T)), (2, 8, LIGHT), (1, 1, COLOURS / 255)],
    ids=["p3", "2020", "linear", "709"],
)
def test_a_videos_primaries_and_transfer_become_srgb(tmp_path, primaries, transfer, values, odd):
    file = tagged_video(tmp_path / "a.mkv", values, primaries, transfer, odd)
    assert patches(open_pictures(file)[1]) == pytest.approx(COLOURS, abs=2)


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    """For a display of 1000 nits."""
    scene = nits / 1000 * np.maximum(nits @ [0.2627, 0.678, 0.0593] / 1000, 1e-9)[:, None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("transfer", "curve"), [pytest.param(16, pq, marks=pytest.mark.slow), (18, hlg)])
def test_hdr_is_tone_mapped(tmp_path, transfer, curve):
    nits = np.vstack([np.outer([0, 1, 26, 203, 400, 900], np.ones(3)), 203 * LIGHT[:2] @ TO_2020.T])
    found = patches(open_pictures(tagged_video(tmp_path / "a.mkv", curve(nits), 9, transfer))[0])
    black, shadow, grey, white, *highlights = found[:6, 1]
    assert np.ptp(found[:6], axis=1).max() <= 1 and black <= 1 and shadow < 20 and 60 < grey < 120
    assert 140 < white < highlights[0] - 15 < highlights[1] - 30
    assert found[6, 0] > 3.5 * found[6, 1:].max() and found[7, 1] > 2.5 * found[7, ::2].max()  # as stored, under 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "animated.webp", "animated.png"])
def test_an_icc_profile_is_applied(tmp_path, name):
    image = Image.fromarray(chart(IN_PROFILE))
    more = {"save_all": True, "append_images": [image.rotate(180)]} if "animated" in name else {}
    image.save(
        tmp_path / name, icc_profile=p3_profile(), lossless=True, **more, **{"quality": 100} if "jpg" in name else {}
    )
    assert patches(open_pictures(tmp_path / name)[0]) == pytest.approx(COLOURS, abs=5)


def test_a_videos_icc_profile_is_applied(tmp_path):
    Image.fromarray(chart(IN_PROFILE)).save(tmp_path / "a.png", icc_profile=p3_profile())
    with av.open(tmp_path / "a.png") as source, av.open(tmp_path / "a.mov", "w") as container:
        packet = next(source.demux())
        packet.stream = container.add_stream_from_template(packet.stream)
        container.mux(packet)
    assert patches(open_pictures(tmp_path / "a.mov")[0]) == pytest.approx(COLOURS, abs=4)


@pytest.mark.parametrize(
    ("values", "chunks"),
    [
        (IN_PROFILE, {"iCCP": b"P3\0\0" + zlib.compress(p3_profile())}),
        (srgb(LIGHT @ TO_P3.T), {"cICP": bytes([12, 13, 0, 1])}),
        (LIGHT, {"gAMA": struct.pack(">I", 100_000)}),
        (IN_PROFILE, {"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)}),
        (COLOURS / 255, {"gAMA": struct.pack(">I", 45455)}),
    ],
    ids=["iCCP", "cICP", "linear", "cHRM", "gamma 2.2"],
)
def test_a_sixteen_bit_png_is_read_by_its_chunks(tmp_path, values, chunks):
    pixels = chart(values, np.uint16)
    file = png_with(tmp_path / "a.png", np.dstack([pixels, np.full_like(pixels[..., 0], 40000)]), **chunks)
    planes = open_pictures(file).planes(0)
    assert patches(planes) == pytest.approx(COLOURS, abs=2.5) and np.allclose(planes[3], 40000 / 65535)


def test_a_profile_does_not_band_sixteen_bits(tmp_path):
    ramp = np.linspace(30_000, 33_000, 200).astype(np.uint16)[None, :, None].repeat(3, 2)
    file = png_with(tmp_path / "a.png", ramp, iCCP=b"P3\0\0" + zlib.compress(p3_profile()))
    assert read_picture(file).diff().max() < 0.2 / 255


@pytest.mark.parametrize("profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged"])
def test_a_profile_that_is_srgb_or_damaged_changes_nothing(tmp_path, profile, caplog):
    pixels = texture(8, 8).astype(np.uint16) * 251
    file = png_with(tmp_path / "a.png", pixels, iCCP=b"a\0\0" + zlib.compress(profile))
    assert np.array_equal(np.rint(read_picture(file).permute(1, 2, 0).numpy() * 65535), pixels)
    assert ("profile is damaged" in caplog.text) == (profile == b"damaged")


@pytest.mark.parametrize(
    ("matrix", "header"),
    [
        (TO_AP1, {"chromaticities": AP1}),
        (TO_AP1, {"colorInteropID": "lin_ap1_scene"}),
        (TO_2020, {"colorInteropID": "lin_rec2020_scene"}),
        (TO_P3, {"colorInteropID": "lin_p3d65_scene"}),
        (TO_XYZ, {"chromaticities": XYZ}),
        (np.eye(3), {"chromaticities": (0.0,) * 8}),
    ],
)
def test_an_exr_files_primaries_become_srgb(tmp_path, matrix, header):
    write_exr(tmp_path / "a.exr", {"RGB": chart(LIGHT @ matrix.T, np.float32)}, **header)
    assert patches(read_picture(tmp_path / "a.exr")) == pytest.approx(COLOURS, abs=0.6)


def test_luminance_and_chroma_become_colour(tmp_path):
    light = chart(LIGHT[:5], np.float32)
    luminance = (light @ TO_XYZ[1]).astype(np.float32)
    write_exr(
        tmp_path / "a.exr", {"Y": luminance, "RY": light[..., 0] / luminance - 1, "BY": light[..., 2] / luminance - 1}
    )
    assert patches(read_picture(tmp_path / "a.exr")) == pytest.approx(COLOURS[:5], abs=0.6)


def test_the_sample_files(shared):
    inputs = shared / "data/inputs"
    for found, expected in zip(*(open_pictures(inputs / "acescg" / name) for name in ("in", "expected")), strict=True):
        assert (found - expected).abs().max() < 1.5 / 255
    webp, gif = open_pictures(inputs / "animated_webp/clip.webp"), open_pictures(inputs / "gif_hold/first.gif")
    assert (len(webp), webp.fps, len(gif), gif.fps) == (6, 24, 73, 25)
    assert len({frame.numpy().tobytes() for frame in gif}) == 24
    assert open_pictures(inputs / "webm_alpha/clip.webm").planes(3)[3].min() == 0


@pytest.mark.parametrize("marked", ["by its tag", "in its frames"])
@pytest.mark.parametrize("base", ["", ":colormatrix=bt709:transfer=bt709"], ids=["profile 5", "profile 8"])
def test_dolby_vision_is_refused_only_without_an_ordinary_base_layer(tmp_path, marked, base):
    file = tmp_path / ("clip.mp4" if marked == "by its tag" else "clip.hevc")
    write_video(file, greys(4), "libx265", options={"x265-params": "log-level=none:keyint=1" + base})
    data, metadata = file.read_bytes(), b"\0\0\1\x7c\x01\x19\x08\x09\x80"  # Dolby's is in units of type 62
    first = data[: data.find(b"\0\0\0\1\x40", 4)]  # up to the second frame's parameter sets
    file.write_bytes(data.replace(b"hev1", b"dvhe") if marked == "by its tag" else first + metadata)
    if base:
        assert shown(open_pictures(file), 0) == 0
    else:
        with pytest.raises(InputError, match=r"Dolby Vision.*Export"):
            open_pictures(file)
