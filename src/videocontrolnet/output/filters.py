"""Opening media with FFmpeg, and chains of its filters, for pictures and for sound."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import av
import av.filter

Filter = tuple[str, str]  # a name and its options
PYAV_18 = av.__version__.startswith("18.")
# A camera's tags need not be UTF-8. PyAV 18 must be told to bear that, and later versions have no such option.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if PYAV_18 else {}


def open_media(file: Path, **options: str) -> Any:
    """A user's file, for reading. The `options` are FFmpeg's, for the container."""
    return av.open(str(file.absolute()), container_options=options, **ANY_TAGS)


def graph_for(frame: Any, filters: Iterable[Filter]) -> Any:
    """The filters one after another, for frames like this one."""
    graph = av.filter.Graph()
    if isinstance(frame, av.AudioFrame):
        source = graph.add_abuffer(None, frame.sample_rate, frame.format, frame.layout, time_base=frame.time_base)
    else:
        shape = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={frame.time_base or 1}"
        source = graph.add("buffer", f"{shape}:colorspace={frame.colorspace}:range={frame.color_range}")
    sink = "abuffersink" if isinstance(frame, av.AudioFrame) else "buffersink"
    graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add(sink)).configure()
    return graph


def filtered(frames: Iterable[Any], filters: Iterable[Filter]) -> Iterator[Any]:
    """What the filters make of frames that are all of one format."""
    graph = None
    with suppress(av.error.EOFError):
        for frame in chain(frames, [None]):
            if graph is None:
                if frame is None:
                    return
                graph = graph_for(frame, filters)
            graph.push(frame)
            with suppress(av.error.BlockingIOError):
                while True:
                    yield graph.pull()
