import struct
import tempfile
import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.samples import encode_flow, write_array, write_exr, write_png
from videocontrolnet import InputError
from videocontrolnet.readers.cache import Spill
from videocontrolnet.readers.files import sequences
from videocontrolnet.readers.files.arrays import measure, read_array
from videocontrolnet.readers.files.flow_files import read_flow
from videocontrolnet.readers.files.sequences import numbered_files

sides = st.integers(5, 40)
formats = st.sampled_from(
    [
        (".flo", 2),
        (".dpt", 1),
        (".pfm", 1),
        (".pfm", 2),
        (".npy", 1),
        (".npy", 2),
        (".exr", 1),
        (".exr", 2),
        (".npz", 2),
    ]
)


def written(folder, form, height, width):
    suffix, channels = form
    values = np.random.default_rng(height * width).normal(size=(height, width, channels)).astype(np.float32)
    file = Path(folder) / f"1{suffix}"
    write_array(file, values[..., 0] if channels == 1 else values)
    return file, values.transpose(2, 0, 1)


@given(formats, sides, sides)
def test_what_is_written_is_read(form, height, width):
    with tempfile.TemporaryDirectory() as folder:
        file, values = written(folder, form, height, width)
        assert measure(file) == (width, height) and np.array_equal(read_array(file)[: len(values)], values)


@given(formats, sides, st.floats(0, 1, exclude_max=True))
def test_any_truncation_is_seen_in_the_header(form, height, share):
    with tempfile.TemporaryDirectory() as folder:
        file, _ = written(folder, form, height, 9)
        file.write_bytes(file.read_bytes()[: min(int(share * file.stat().st_size), file.stat().st_size - 1)])
        with pytest.raises(InputError, match=file.name):
            measure(file)


@pytest.mark.parametrize("form", [(".flo", 2), (".pfm", 1), (".npy", 2), (".npz", 2), (".exr", 2)])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, form):
    file, _ = written(tmp_path, form, 6, 7)
    whole, random = file.read_bytes(), np.random.default_rng(0)
    refused = 0
    for _ in range(300):
        data = bytearray(whole)
        reach = {".flo": 12, ".pfm": 16, ".npy": 80}.get(form[0], len(data))
        data[random.integers(reach)] = random.integers(256)
        file.write_bytes(data)
        refused += 1
        with suppress(InputError):
            assert read_array(file).shape[:0:-1] == measure(file)
            refused -= 1
    assert refused > 30


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def huge_png(side):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b"") + png_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.flo", struct.pack("<fii", 202021.25, 2**30, 2**30)),
        ("a.pfm", b"PF\n9000 9000\n-1\n"),
        ("a.npy", b"\x93NUMPY\1\0\x46\0" + b"{'descr':'<f4','fortran_order':False,'shape':(99999,99999)}".ljust(70)),
        ("a.png", huge_png(9000)),
        ("a.png", huge_png(10_000)),
        ("a.png", huge_png(100_000)),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_header_past_the_limit_allocates_nothing(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    tracemalloc.start()
    with pytest.raises(InputError, match="limit of 8192"):
        read_array(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_too_many_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sequences, "MAX_FRAMES", 2)
    with pytest.raises(InputError, match="limit of 2"):
        sequences.check_numbering({number: tmp_path / f"{number}.png" for number in range(3)})


def window(left, top, right, bottom):
    return np.array([left, top], np.int32), np.array([right, bottom], np.int32)


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_an_exr_data_window_is_placed_in_the_display_window(left, top):
    values = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
    canvas = np.zeros((30, 30), np.float32)
    canvas[10 + top : 13 + top, 10 + left : 14 + left] = values
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "a.exr"
        write_exr(
            file, {"Z": values}, dataWindow=window(left, top, left + 3, top + 2), displayWindow=window(0, 0, 5, 4)
        )
        assert np.array_equal(read_array(file)[0], canvas[10:15, 10:16])


def test_tiled_and_bottom_up_exr_files(tmp_path):
    values = np.random.default_rng(0).random((70, 50), np.float32)
    tiles = OpenEXR.TileDescription()
    write_exr(tmp_path / "tiled.exr", {"Y": values}, type=OpenEXR.tiledimage, tiles=tiles)
    write_exr(tmp_path / "up.exr", {"Y": values}, lineOrder=OpenEXR.DECREASING_Y)
    for file in tmp_path.iterdir():
        assert np.array_equal(read_array(file)[0], values)
        file.write_bytes(file.read_bytes()[:-1])
        with pytest.raises(InputError, match="truncated"):
            measure(file)


def test_byte_order_and_array_order(tmp_path):
    values = np.arange(30, dtype=">f4").reshape(5, 6)
    (tmp_path / "a.pfm").write_bytes(b"Pf\n6 5\n1.0\n" + values[::-1].tobytes())
    np.save(tmp_path / "a.npy", np.asfortranarray(values))
    np.save(tmp_path / "b.npy", values[None, None])
    assert all(np.array_equal(read_array(file), values[None]) for file in tmp_path.iterdir())


@given(st.sampled_from(["kitti", "vkitti", "tartanair"]), sides, sides)
def test_integer_flow_round_trips_to_within_a_step(encoding, height, width):
    flow = np.random.default_rng(width).uniform(-4, 4, (height, width, 2))
    with tempfile.TemporaryDirectory() as folder:
        write_png(Path(folder) / "1.png", encode_flow(flow, encoding))
        found, known = read_flow(Path(folder) / "1.png", encoding)
    assert known.all() and np.abs(found.permute(1, 2, 0).numpy() - flow).max() < 0.008


@given(
    st.text("ab_ é1.", max_size=5).map("x{}".format),
    st.sampled_from(["", "_v02", " left"]),
    st.integers(0, 120),
    st.integers(0, 5),
    st.booleans(),
)
def test_frames_are_found_in_numeric_order_whatever_surrounds_the_number(before, after, first, digits, paired):
    numbers = list(range(first, first + 4))
    with tempfile.TemporaryDirectory() as folder:
        for n in numbers:
            (Path(folder) / (f"{before}x-{n:0{digits}d}" + f"_{n + 1:0{digits}d}" * paired + f"{after}.PNG")).touch()
        assert list(numbered_files(Path(folder), {".png"})) == numbers


def test_a_spill_forgets_what_was_used_longest_ago():
    spill = Spill(2)
    for key in (0, 1):
        spill.put(key, np.full((2, 3), key))
    spill.get(0)
    spill.put(2, np.full((2, 3), 2))
    assert spill.get(1) is None and (spill.get(0) == 0).all() and (spill.get(2) == 2).all()
