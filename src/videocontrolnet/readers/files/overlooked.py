"""What a file states that runs of format 1 overlooked, so that their frames cannot be mixed with new ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from videocontrolnet.readers.files import colour, decoding, exr
from videocontrolnet.readers.files.arrays import IMAGES, read_array
from videocontrolnet.readers.files.stills import from_display, read_planes, with_colour
from videocontrolnet.readers.files.timing import steady


def overlooked(file: Path) -> str:
    """Of a picture or a video: the first such trait, or "" if it is read as it was then."""
    if file.suffix.lower() == ".exr":
        header = exr.read_header(file)
        plain = colour.is_rec709(header.chromaticities) and not {*exr.CHROMA} & {*header.channels}
        return "" if plain else "colour space"
    if file.suffix.lower() in IMAGES:
        change = read_planes(file) - from_display(with_colour(read_array(file)))
        return "colour space" if np.abs(change).max() > 1.5 / 255 else ""
    return next(_of_video(file), "")


def _of_video(file: Path) -> Iterator[str]:
    times: list[float | None] = []
    with decoding.opened(file) as (container, stream):
        yield from ["alpha"] * decoding.has_side_alpha(stream)
        for frame in container.decode(stream):
            if not times:
                display = decoding.display_of(file, frame)
                yield from ["mirroring"] * ((display.down != display.right) != display.swapped)
                yield from ["colour profile"] * bool(display.profile and colour.profile_transform(display.profile))
            yield from ["interlacing"] * bool(frame.interlaced_frame or decoding.stated_fields(stream))
            yield from ["HDR"] * (frame.color_trc in colour.HDR_TRANSFERS)
            matrix = (
                decoding.unstated_matrix(frame) and not frame.format.is_rgb and min(frame.width, frame.height) <= 576
            )
            yield from ["colour space"] * bool(matrix or not colour.is_srgb(frame.color_primaries, frame.color_trc))
            times.append(frame.time)
        if None not in times and len({*times}) == len(times):
            yield from ["uneven timing"] * bool(
                (steady(np.sort(np.array(times)), 0, stream.guessed_rate)[1] != 1).any()
            )
