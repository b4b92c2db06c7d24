"""A video file's decoded frames, with their alpha and without interlacing, and their pixels as they are shown."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation
from PIL import Image

from videocontrolnet.errors import InputError
from videocontrolnet.output.filters import filtered, open_media
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import colour
from videocontrolnet.readers.files.sequences import damaged

# A playlist such as HLS or concat would make FFmpeg open other files and addresses, so only containers are allowed.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mxf,gif,apng,flv,asf,ogg,yuv4mpegpipe,h264,hevc,ivf,dv"
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own leave out a WebM's alpha
FIRST_FIELDS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}  # by FFmpeg's codes for a field order
UNSPECIFIED = 2  # its code for a colour matrix that the file does not state
IPT, DOLBY_TAGS = 15, ("dvh1", "dvhe", "dav1")  # its code for Dolby Vision's own matrix, and MP4's for such video
DOLBY_UNIT = b"\x7c\x01\x19\x08\x09"  # how its metadata starts in an HEVC frame, in any container
EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class Display(NamedTuple):
    alpha: bool
    profile: bytes  # ICC, or empty
    swapped: bool  # whether the display matrix swaps the axes
    down: int  # and then the order of the rows, 1 or -1
    right: int  # and of the columns


@contextmanager
def opened(file: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    try:
        with open_media(file, format_whitelist=CONTAINERS, protocol_whitelist="file") as container:
            streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
            if not streams or streams[0].codec_context is None:
                raise InputError(f"{file} has no video that can be decoded; give a video or a folder.")
            yield container, streams[0]
    except (av.FFmpegError, OSError) as error:
        raise damaged(file, f"it is not a video, or is empty or truncated ({error.strerror})") from error


def frames(file: Path, times: Array | None, start: int) -> Iterator[tuple[int, Any]]:
    """Numbered whole frames from a key frame before `start`; from the first, counting, if they have no `times`."""
    with opened(file) as (container, stream):
        if start > 1 and times is not None:
            container.seek(int(times[start - 1]), stream=stream)  # deinterlacing looks at the frame before
        yield from _deinterlaced(_numbered(file, _decoded(container, stream), times), stated_fields(stream))


def stated_fields(stream: Any) -> str | None:
    """The container's field order, for a codec whose frames may have none of their own."""
    context = stream.codec_context
    return FIRST_FIELDS.get(context.field_order) if context.codec.intra_only else None


def has_side_alpha(stream: Any) -> bool:
    """Whether it is a WebM's, with an alpha that is coded apart from the picture."""
    marked = "1" in (stream.metadata.get(key) for key in ("alpha_mode", "ALPHA_MODE"))
    return marked and stream.codec_context.name in ALPHA_DECODERS


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    decoder = stream.codec_context
    if has_side_alpha(stream):
        decoder = av.CodecContext.create(ALPHA_DECODERS[decoder.name], "r")
        for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(decoder, tag, getattr(stream.codec_context, tag))
    decoder.thread_type = "SLICE"
    return (frame for packet in container.demux(stream) for frame in decoder.decode(packet))


def _numbered(file: Path, decoded: Iterator[Any], times: Array | None) -> Iterator[tuple[int, Any]]:
    for position, frame in zip(count(), decoded):
        if frame.is_corrupt:
            raise damaged(file, "a frame of it is damaged")
        if times is None or frame.pts is None:
            yield position, frame
        elif frame.pts >= times[0]:
            yield int(np.searchsorted(times, frame.pts)), frame


def _deinterlaced(numbered: Iterator[tuple[int, Any]], stated: str | None) -> Iterator[tuple[int, Any]]:
    """A frame for each pair of fields, from it and its two neighbours alone, so that seeking changes nothing."""
    before, now = None, next(numbered, None)
    for after in chain(numbered, [None]) if now else ():
        assert now is not None
        position, frame = now
        if not (frame.interlaced_frame or stated):
            yield now
        elif before or not position:
            window = [each[1] for each in (before, now, after) if each and _alike(each[1], frame)]
            parity = "auto" if frame.interlaced_frame else stated
            made = list(filtered(window, [("bwdif", f"mode=send_frame:parity={parity}")]))
            yield position, made[window.index(frame)]
        before, now = now, after


def _alike(frame: Any, other: Any) -> bool:
    return (frame.width, frame.height, frame.format.name) == (other.width, other.height, other.format.name)


def display_of(file: Path, frame: Any) -> Display:
    """By a video's first frame. Refuses one that cannot be shown."""
    with opened(file) as (container, stream):
        codec, packet = stream.codec_context.name, next(container.demux(stream))
        dolby = codec in ("hevc", "av1") and stream.codec_context.codec_tag in DOLBY_TAGS
    if frame.colorspace in (UNSPECIFIED, IPT) and (dolby or (codec == "hevc" and DOLBY_UNIT in bytes(packet))):
        raise InputError(
            f"{file} is Dolby Vision with no ordinary picture under it (profile 5), so its colours cannot be read. "
            "Export it as SDR, HDR10 or HLG."
        )
    if codec in ("png", "apng"):  # PyAV frees such a profile's name twice, so Pillow reads it instead
        (frame,) = filtered([frame], [("sidedata", "mode=delete:type=ICC_PROFILE")])
    profile, matrix = (bytes(frame.side_data.get(kind) or b"") for kind in ("ICC_PROFILE", "DISPLAYMATRIX"))
    if codec == "png":
        profile = Image.open(io.BytesIO(packet)).info.get("icc_profile", b"")
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    swapped = abs(b) > abs(a)
    down, right = (-1 if step < 0 else 1 for step in ((b, c) if swapped else (d, a)))
    return Display(any(component.is_alpha for component in frame.format.components), profile, swapped, down, right)


def pixels_of(frame: Any, size: tuple[int, int], display: Display) -> Array:
    """[H,W,3] 8-bit sRGB at this size, or [H,W,4], not yet turned."""
    plain = (
        frame.color_trc not in colour.HDR_TRANSFERS
        if display.profile
        else colour.is_srgb(frame.color_primaries, frame.color_trc)
    )
    format = (("rgb48le", "rgba64le"), ("rgb24", "rgba"))[plain][display.alpha]
    rgb = frame.reformat(*size, format, src_colorspace=unstated_matrix(frame), interpolation=EXACT)
    if plain:
        return colour.by_profile(rgb.to_ndarray(), display.profile)
    return np.rint(colour.by_code_points(rgb) / np.float32(257)).astype(np.uint8)


def unstated_matrix(frame: Any) -> Colorspace | None:
    """As players do, take BT.709 in high definition and BT.601 below it. A wide film is HD by its width."""
    if frame.colorspace != UNSPECIFIED:
        return None
    if frame.color_primaries == colour.BT_2020 or frame.color_trc in colour.HDR_TRANSFERS:
        return Colorspace.BT2020
    short, long = sorted((frame.width, frame.height))
    return Colorspace.ITU709 if short > 576 or long >= 1280 else None
