"""The source's sound, cut to the frames that are written."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import av

from videocontrolnet.output.filters import Filter, filtered, open_media

BITS_A_CHANNEL = 128_000  # a second
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sound:
    file: Path
    start: Fraction  # seconds after the source's first picture
    length: Fraction  # seconds of the source
    speed: Fraction = Fraction(1)  # above 1 when the frames are shown faster than they were taken


def sound_tracks(container: Any, sound: Sound, encoder: str) -> list[Iterator[Any]]:
    """Add a stream to the container for each of the source's, the main one first, and give each one's packets.

    Sound that cannot be decoded never costs the pictures.
    """
    indices = []
    with _warning(sound, "sound"), open_media(sound.file) as source:
        main = source.streams.best("audio")
        indices = sorted(range(len(source.streams.audio)), key=lambda index: source.streams.audio[index] is not main)
    return [_packets(container, _cut(sound, index), encoder) for index in indices]


def _packets(container: Any, frames: Iterator[Any], encoder: str) -> Iterator[Any]:
    first = next(frames, None)
    if first is None:
        return iter(())
    stream = container.add_stream(encoder, first.sample_rate, layout=first.layout.name)
    if encoder == "aac":
        stream.codec_context.bit_rate = BITS_A_CHANNEL * first.layout.nb_channels
    return (packet for frame in chain([first], frames, [None]) for packet in stream.encode(frame))


@contextmanager
def _warning(sound: Sound, what: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        logger.warning("Cannot decode %s of %s (%s), so the video lacks some or all of it.", what, sound.file, cause)


def _cut(sound: Sound, index: int) -> Iterator[Any]:
    with _warning(sound, f"sound track {index + 1}"), open_media(sound.file) as source:
        samples = 0
        for frame in filtered(_uniform(_decoded(source, source.streams.audio[index])), _filters(source, sound)):
            frame.pts, frame.time_base = samples, Fraction(1, frame.sample_rate)
            samples += frame.samples
            yield frame


def _decoded(source: Any, stream: Any) -> Iterator[Any]:
    """A damaged packet, such as a recording often starts with, leaves a gap. Many of them are an error at the end."""
    if stream.codec_context is None:
        raise ValueError("FFmpeg lacks its codec")
    packets, damaged = 0, 0
    for packet in source.demux(stream):
        packets += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if damaged > 1:
        raise ValueError(f"{damaged} of its {packets} packets are damaged")


def _uniform(frames: Iterator[Any]) -> Iterator[Any]:
    """In one format that the encoders take, though a broadcast may change its own on the way."""
    rates, layouts = "44100|48000", "mono|stereo|5.1|7.1"
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.sample_rate, frame.layout.name)):
        for frame in filtered(alike, [("aformat", f"f=fltp:r={rates}:cl={layouts}")]):
            rates, layouts = str(frame.sample_rate), frame.layout.name
            yield frame


def _filters(source: Any, sound: Sound) -> list[Filter]:
    picture = source.streams.best("video")
    start = sound.start + ((picture.start_time or 0) * picture.time_base if picture else 0)
    filters = [
        ("asetpts", f"PTS-{float(start):.6f}/TB"),
        ("atrim", f"start=0:end={float(sound.length):.6f}"),
        ("aresample", "async=1:min_hard_comp=0.02:first_pts=0"),  # silence where the sound begins late or has gaps
    ]
    speed = sound.speed
    while speed != 1:
        step = min(max(speed, Fraction(1, 2)), Fraction(2))
        filters.append(("atempo", str(float(step))))
        speed /= step
    return [*filters, ("aformat", "f=fltp")]
