"""OpenEXR files: single or multi-part, with channels found by name."""

import struct
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import OpenEXR
import torch

from videocontrolnet.errors import InputError
from videocontrolnet.output.stills import REC_709
from videocontrolnet.readers.fields import Array, axes, look_up
from videocontrolnet.readers.files.sequences import check_size, damaged

MAGIC = b"v/1\x01"
TILED, DEEP, MULTI_PART = 0x200, 0x800, 0x1000
MAX_TABLE_BYTES = 1 << 23
MAX_VALUES = 1 << 31  # in all the channels of a file, which are decoded together
MAX_THREADS = 8
BANDS = 24
LOSSY = ("PXR24", "DWAA", "DWAB")  # the codecs that change 32-bit floats
D65, ACES_WHITE = REC_709[6:], (0.32168, 0.33767)
GAMUTS = {  # by the middle of a colorInteropID, such as lin_ap1_scene, which newer programs write for chromaticities
    "rec709": REC_709,
    "ap0": (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *ACES_WHITE),
    "ap1": (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, *ACES_WHITE),
    "rec2020": (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *D65),
    "p3d65": (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *D65),
    "adobergb": (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65),
    "ciexyzd65": (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3),
}
CHROMA = ("RY", "BY")  # the only channels that may have fewer samples than pixels


class Header(NamedTuple):
    size: tuple[int, int]
    channels: tuple[str, ...]  # of all parts
    stamps: dict[str, str]  # the attributes that are text
    bands: Array  # the compressed bytes of each of a few runs of chunks: a rough portrait of the frame
    lossy: str  # the codec's name, if it is one of LOSSY
    chromaticities: tuple[float, ...]  # x and y of red, green, blue and white
    aspect: float  # a pixel's width over its height


def read_header(file: Path, needed: Collection[str] = ()) -> Header:
    """What a file holds, once it is known to be whole, within the limits and with the channels needed."""
    try:
        with file.open("rb") as stream:
            offsets = _chunk_offsets(stream, file.stat().st_size)
        parts = [dict(part.header) for part in OpenEXR.File(str(file), header_only=True).parts]
        channels = tuple(name for part in parts for name in _names(part, [c.name for c in part["channels"]]))
    except (OSError, RuntimeError, ValueError) as error:
        raise damaged(file, getattr(error, "strerror", None) or error) from error
    except (struct.error, IndexError, OverflowError) as error:
        raise damaged(file, "it is truncated") from error
    values = sum(np.prod(check_size(file, *_extent(part["dataWindow"]))) * len(part["channels"]) for part in parts)
    if values > MAX_VALUES:
        raise InputError(f"{file} has {len(channels)} channels, too many at its size; save only the passes needed.")
    if absent := set(needed) - set(channels):
        raise InputError(f"{file} lacks {', '.join(sorted(absent))}; render all frames with the same passes.")
    stamps = {key: value for key, value in parts[0].items() if isinstance(value, str)}
    bands = np.diff(offsets[np.linspace(0, len(offsets) - 1, BANDS + 1).astype(int)])
    lossy = next((codec for part in parts for codec in LOSSY if codec in part["compression"].name), "")
    size, aspect = check_size(file, *_extent(parts[0]["displayWindow"])), parts[0].get("pixelAspectRatio", 1.0)
    named = (GAMUTS[word] for word in stamps.get("colorInteropID", "").split("_") if word in GAMUTS)
    given = parts[0].get("chromaticities")
    chromaticities = next(named, given if isinstance(given, tuple) and len(given) == 8 else REC_709)
    return Header(size, channels, stamps, bands, lossy, chromaticities, aspect)


def read_channels(file: Path, names: Collection[str] | None = None) -> dict[str, Array]:
    """These channels, or all, as [H,W] in the file's own precision. Outside the data window they are 0."""
    header = read_header(file, names or ())
    if OpenEXR.global_thread_count() == 0 and torch.get_num_threads() > 1:
        OpenEXR.set_global_thread_count(min(MAX_THREADS, torch.get_num_threads()))
    wanted = set(header.channels if names is None else names)
    found = {}
    try:
        for part in OpenEXR.File(str(file), separate_channels=True).parts:
            for name, channel in zip(_names(part.header, list(part.channels)), part.channels.values(), strict=True):
                if name in wanted:
                    found[name] = _displayed(channel.pixels, part.header, name in CHROMA)
    except (RuntimeError, ValueError) as error:
        raise damaged(file, error) from error
    if len(found) < len(wanted):  # the library drops a part that it cannot decode
        raise damaged(file, "its pixels are damaged")
    return found


def _names(header: dict[str, Any], channels: list[str]) -> list[str]:
    """Some programs name the part and leave its channels bare."""
    return [f"{header['name']}.{name}" if header.get("name") and "." not in name else name for name in channels]


def _extent(window: tuple[Array, Array]) -> tuple[int, int]:
    return int(window[1][0]) - int(window[0][0]) + 1, int(window[1][1]) - int(window[0][1]) + 1


def _displayed(pixels: Array, header: dict[str, Any], chroma: bool) -> Array:
    if chroma:  # its samples lie on every second pixel, not between them
        columns, rows = _extent(header["dataWindow"])
        x, y = axes(rows, columns)
        pixels = look_up(pixels.astype(np.float32), *np.meshgrid(x * pixels.shape[1] / columns, y * len(pixels) / rows))
    width, height = _extent(header["displayWindow"])
    left, top = (int(a) - int(b) for a, b in zip(header["dataWindow"][0], header["displayWindow"][0], strict=True))
    if pixels.shape[::-1] != _extent(header["dataWindow"]):
        raise ValueError("it has subsampled channels")
    if (left, top, *pixels.shape) == (0, 0, height, width):
        return pixels
    whole = np.zeros((height, width), pixels.dtype)
    part = pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    whole[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
    return whole


def _chunk_offsets(stream: IO[bytes], length: int) -> Array:
    """Where the chunks start and the file ends, if the last chunk is whole. The library sees that only in decoding."""
    if stream.read(4) != MAGIC:
        raise ValueError("it is not an OpenEXR file" if length else "it is empty")
    (flags,) = struct.unpack("<I", stream.read(4))
    if flags & DEEP:
        raise ValueError("it holds deep pixels, not a flat picture")
    tiled = _skip_header(stream) or bool(flags & TILED)
    while flags & MULTI_PART and _skip_header(stream) is not None:
        pass
    start = stream.tell()
    (first,) = struct.unpack("<q", stream.read(8))
    stream.seek(start)
    table = stream.read(min(max(first - start, 8), MAX_TABLE_BYTES))
    offsets = np.frombuffer(table, "<i8", len(table) // 8)
    ends = start + 8 * np.arange(1, len(offsets) + 1)
    count = np.flatnonzero(ends >= np.minimum.accumulate(offsets))[0] + 1  # the table stops where the chunks start
    if offsets[:count].min() < ends[count - 1]:
        raise ValueError("it is truncated: its writer did not finish")
    stream.seek(min(int(offsets[:count].max()), length) + 4 * bool(flags & MULTI_PART) + (16 if tiled else 4))
    if struct.unpack("<I", stream.read(4))[0] + stream.tell() > length:
        raise ValueError("it is truncated")
    return np.sort(np.append(offsets[:count], length))


def _skip_header(stream: IO[bytes]) -> bool | None:
    """Step over one part's attributes. Whether the part is tiled, or None if there are no more parts."""
    tiled = None
    while True:
        start, text = stream.tell(), stream.read(520)
        if text[0] == 0:
            stream.seek(start + 1)
            return tiled
        fields = text.split(b"\0", 2)
        (size,) = struct.unpack_from("<I", fields[2])
        stream.seek(start + len(fields[0]) + len(fields[1]) + 6 + size)
        tiled = bool(tiled) or fields[0] == b"tiles"
