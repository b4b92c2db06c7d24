"""What a file says of its shape, its alpha and its timing."""

from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.readers.clips import greys, shown, texture, write_video
from tests.readers.samples import hwc, write_exr
from videocontrolnet import InputError
from videocontrolnet.output.filters import filtered
from videocontrolnet.readers import cache
from videocontrolnet.readers.files.pictures import open_pictures
from videocontrolnet.readers.files.timing import steady


def write_animation(file, frames, durations, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(file, save_all=True, append_images=rest, duration=durations, lossless=True, **options)
    return file


@pytest.mark.parametrize(("turns", "mirrored"), list(product(range(4), [False, True])))
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    frame = texture(16, 24)
    pictures = open_pictures(write_video(tmp_path / "a.mov", [frame], "png", prepare=prepare, pixels="rgb24"))
    expected = np.rot90(frame, turns)[:, :: -1 if mirrored else 1]
    assert pictures.size == expected.shape[1::-1] and np.allclose(hwc(pictures[0]) * 255, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.exr", "a.png", "a.jpg", "a.tif", "ffmpeg.png", "ffmpeg.jpg"])
def test_wide_pixels_are_made_square_unless_they_are_a_shots_own(tmp_path, name):
    frame, file = np.zeros((16, 24, 3), np.uint8), tmp_path / name
    frame[:, :8] = 255
    codecs = {"a.mp4": ("libx264", "yuv420p"), "ffmpeg.png": ("png", "rgb24"), "ffmpeg.jpg": ("mjpeg", "yuvj420p")}

    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    if name in codecs:
        write_video(file, [frame], codecs[name][0], prepare=prepare, pixels=codecs[name][1], update="1")
    elif name == "a.exr":
        write_exr(file, dict.fromkeys("RGB", frame[..., 0] / np.float32(255)), pixelAspectRatio=2.0)
    else:
        Image.fromarray(frame).save(file, dpi=(72, 144))
    pictures = open_pictures(file)
    assert pictures.size == (48, 16) and (pictures[0][0, 8] > 0.5).sum() == 16
    assert open_pictures(file, (24, 16))[0].shape == (3, 16, 24)


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.apng", "a.gif", "a.avif"])
def test_an_animated_picture_keeps_every_drawing_for_its_time(tmp_path, name, monkeypatch):
    monkeypatch.setattr(cache, "SPILL_FRAMES", 1)
    pictures = open_pictures(write_animation(tmp_path / name, greys(4), [200, 40, 80, 120]))
    expected = [0] * 5 + [1] + [2] * 2 + [3] * 3
    assert (pictures.fps, pictures.size, len(pictures)) == (25, (48, 32), 11)
    assert [shown(pictures, t) for t in (*range(10, -1, -1), *range(11))] == expected[::-1] + expected


def test_animations_are_no_frames_of_a_sequence(tmp_path):
    assert len(open_pictures(write_animation(tmp_path / "1.webp", greys(3), 0).parent)) == 3
    second = open_pictures(write_animation(tmp_path / "2.webp", greys(4), 0))
    assert (len(second), second.fps) == (4, 10)
    with pytest.raises(InputError, match=r"1\.webp is an animation"):
        open_pictures(tmp_path)


def test_a_pngs_picture_for_other_viewers_is_no_frame(tmp_path):
    pictures = open_pictures(write_animation(tmp_path / "a.png", greys(4), 50, default_image=True))
    assert [shown(pictures, t) for t in range(len(pictures))] == [1, 2, 3]


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.avif"])
def test_a_truncated_animation_is_refused(tmp_path, name):
    file = write_animation(tmp_path / name, [texture(32, 48, seed) for seed in range(4)], 40)
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(InputError, match=name):
        list(open_pictures(file))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_videos_held_frames_are_repeated(tmp_path, name):
    codec = "mjpeg" if name == "a.avi" else "libx264"
    file = write_video(tmp_path / name, greys(5), codec, [0, 40, 240, 280, 320], pixels="yuvj420p")
    pictures = open_pictures(file)
    assert pictures.fps == 25 and [shown(pictures, t) for t in range(len(pictures))] == [0, *[1] * 5, 2, 3, 4]


@given(st.lists(st.integers(2, 60), min_size=2, max_size=30))
def test_no_drawing_is_lost_or_out_of_time(hundredths):
    ends = np.cumsum(hundredths) / 100
    rate, repeats = steady(ends - np.array(hundredths) / 100, hundredths[-1] / 100, None)
    assert repeats.min() >= 1 and rate <= 60
    assert np.abs(repeats.cumsum()[:-1] / float(rate) - ends[:-1]).max() <= 0.032


@pytest.mark.parametrize(("rate", "tick"), [(24, 0.001), (30, 0.01), (15, 0.01), (Fraction(24000, 1001), 0.001)])
def test_rounded_times_are_a_steady_rate(rate, tick):
    found, repeats = steady(np.rint(np.arange(2000) / float(rate) / tick) * tick, 0, None)
    assert found == rate and (repeats == 1).all()


def test_a_phones_jitter_and_lost_frames_do_not_raise_its_rate():
    random = np.random.default_rng(0)
    starts = np.delete(np.arange(3000) / 30.02 + random.uniform(0, 0.008, 3000), np.s_[1000:1020])
    rate, repeats = steady(starts, 0, Fraction(30))
    assert rate == 30 and repeats.sum() == pytest.approx(2998, abs=1) and (repeats != 1).sum() < 6


@pytest.mark.parametrize("name", ["libvpx-vp9.webm", "libvpx.webm", "prores_ks.mov", "a.webp", "a.png", "a.tif"])
def test_alpha_is_kept_and_what_it_hides_is_black(tmp_path, name):
    frame, file = np.full((16, 48, 4), (200, 100, 50, 255), np.uint8), tmp_path / name
    frame[:, :16, 3], frame[:, 16:32, 3] = 0, 128
    if name == "a.tif":
        Image.fromarray(frame).save(file)
    elif file.stem == "a":
        write_animation(file, [frame[:, ::-1], frame], 40)
    else:
        pixels, options = "yuva444p10le" if "mov" in name else "yuva420p", {"auto-alt-ref": "0"}
        write_video(file, [frame[:, ::-1].copy(), frame], file.stem, pixels=pixels, options=options)
    pictures = open_pictures(file)
    found = 255 * pictures.planes(len(pictures) - 1)[:, 8, 8::16].T
    assert found == pytest.approx(np.array([(0, 0, 0, 0), (200, 100, 50, 128), (200, 100, 50, 255)]), abs=4)


def moving_edge(field):
    """Fine still rows on the right, and on the left an edge that moves 4 pixels a field."""
    frame = np.full((32, 128, 3), 30, np.uint8)
    frame[:, : 8 + 4 * (field % 20)] = 220
    frame[::4, 104:] = 220
    return frame


@pytest.mark.parametrize("first", ["tff", "bff"])
@pytest.mark.parametrize(("codec", "name"), [("mpeg2video", "a.ts"), ("libx264", "a.mp4"), ("r210", "a.mov")])
def test_fields_become_whole_frames_in_any_order(tmp_path, codec, name, first, monkeypatch):
    monkeypatch.setattr(cache, "SPILL_FRAMES", 1)
    pixels = "gbrp10le" if codec == "r210" else "yuv422p"
    with av.open(str(tmp_path / name), "w") as container:
        options = {"flags": "+ildct+ilme", "g": "3", "qmax": "2", "field_order": first[0] * 2}
        stream = container.add_stream(codec, 25, options, width=128, height=32, pix_fmt=pixels)
        for t in range(8):
            woven, later = moving_edge(2 * t), np.s_[first == "tff" :: 2]
            woven[later] = moving_edge(2 * t + 1)[later]
            (frame,) = filtered([av.VideoFrame.from_ndarray(woven)], [("format", pixels), ("setfield", first)])
            frame.pts, frame.time_base = t, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    pictures = open_pictures(tmp_path / name)
    frames = list(pictures)
    assert (len(frames), pictures.fps) == (8, 25)
    for t in range(1, 7):
        assert np.abs(hwc(frames[t]) * 255 - moving_edge(2 * t))[2:-2].mean() < 2  # woven, it is 3
    assert all(torch.equal(open_pictures(tmp_path / name)[t], frames[t]) for t in (7, 6, 3))
    assert all(torch.equal(pictures[t], frames[t]) for t in range(7, -1, -1))
