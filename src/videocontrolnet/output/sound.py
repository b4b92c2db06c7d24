"""The source's sound, cut to the frames that are written."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av

BITS_A_CHANNEL = 128_000  # a second
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sound:
    file: Path
    start: Fraction  # seconds after the source's first picture
    length: Fraction  # seconds of the source
    speed: Fraction = Fraction(1)  # above 1 when the frames are shown faster than they were taken


def sound_packets(container: Any, sound: Sound, encoder: str) -> Iterator[Any]:
    """Add a stream to the container, and give its packets. Sound that cannot be decoded never costs the pictures."""
    frames = _cut(sound)
    first = next(frames, None)
    if first is None:
        return iter(())
    stream = container.add_stream(encoder, first.sample_rate, layout=first.layout.name)
    if encoder == "aac":
        stream.bit_rate = BITS_A_CHANNEL * first.layout.nb_channels
    return (packet for frame in chain([first], frames, [None]) for packet in stream.encode(frame))


def _cut(sound: Sound) -> Iterator[Any]:
    try:
        with av.open(sound.file) as source:
            stream = source.streams.best("audio")
            if stream is None:
                return
            graph, samples = _graph(source, stream, sound), 0
            for frame in _filtered(graph, source.decode(stream)):
                frame.pts, frame.time_base = samples, Fraction(1, frame.sample_rate)
                samples += frame.samples
                yield frame
    except (av.FFmpegError, ValueError) as error:
        logger.warning(
            "The sound of %s cannot be decoded (%s), so the video lacks some or all of it.", sound.file, error
        )


def _graph(source: Any, stream: Any, sound: Sound) -> Any:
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
    filters.append(("aformat", "sample_fmts=fltp:sample_rates=44100|48000:channel_layouts=mono|stereo|5.1|7.1"))
    graph = av.filter.Graph()
    nodes = [graph.add_abuffer(template=stream), *(graph.add(*each) for each in filters), graph.add("abuffersink")]
    graph.link_nodes(*nodes).configure()
    return graph


def _filtered(graph: Any, frames: Iterator[Any]) -> Iterator[Any]:
    with suppress(av.error.EOFError):
        for frame in chain(frames, [None]):
            graph.push(frame)
            with suppress(av.error.BlockingIOError):
                while True:
                    yield graph.pull()
