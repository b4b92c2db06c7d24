"""A video file's frames, upright and in any order."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation

from videocontrolnet.errors import InputError
from videocontrolnet.readers.cache import SPILL_FRAMES, Cache, Spill, frames_spilled
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.pictures import Pictures, from_display
from videocontrolnet.readers.files.sequences import check_length, check_size, damaged

logger = logging.getLogger(__name__)

# A playlist such as HLS or concat would make FFmpeg open other files and addresses, so only containers are allowed.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mxf,gif,apng,flv,asf,ogg,yuv4mpegpipe,h264,hevc,ivf,dv"
UNSPECIFIED = 2  # FFmpeg's code for a colour matrix that the file does not state
HDR_TRANSFERS = (16, 18)  # PQ and HLG
MAX_DRIFT = 2  # frames by which uneven timing may leave the sound before frames are repeated and dropped
EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class Video(Pictures):
    """Frames are numbered from 1. Those decoded on the way to one wait on disk, so going backwards is cheap too."""

    def __init__(self, file: Path) -> None:
        self.files, self._file = (file,), file
        self._lock = threading.Lock()
        self._planes = Cache(self._read, 3)
        self._run: Iterator[tuple[int, Any]] = iter(())
        self._position: int | None = None  # of the last frame that the run gave
        with _opened(file) as (container, stream):
            self._slots = frames_spilled(check_size(file, stream.width or 1, stream.height or 1))
            self._spill = Spill(self._slots)
            self.audio = file if container.streams.audio else None
            self._aspect = stream.sample_aspect_ratio or Fraction(1)
            self._index(container, stream)
        self.numbers = tuple(range(1, len(self._shown) + 1))
        self._describe(self._decode(0))

    def planes(self, t: int) -> Array:
        return self._planes(t)

    def _index(self, container: Any, stream: Any) -> None:
        """Every frame's time, from the packets alone."""
        times, packets, end = [], 0, 0.0
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream is stream:
                if packet.is_corrupt:
                    raise damaged(self._file, f"it is truncated or damaged at frame {packets + 1}")
                packets += 1
                times += [] if packet.is_discard else [packet.pts]
                check_length(self._file, len(times))
        kind, stated = container.format.name, (container.duration or 0) / av.time_base
        if (
            not times
            or ("mov" in kind and packets < len(stream.index_entries))
            or ("mat" in kind and end < stated - 0.5)
        ):
            raise damaged(self._file, f"it is truncated after {len(times)} frames")
        timed = None not in times and len(set(times)) == len(times) and kind != "avi"
        self._times = np.sort(times) if timed else None
        self._shown = np.arange(len(times))
        self.fps = stream.guessed_rate or stream.average_rate
        if self._times is not None and len(times) > 1:
            self._keep_time((self._times - self._times[0]) * float(stream.time_base))

    def _keep_time(self, seconds: Array) -> None:
        """Give uneven timing one rate with the same length, so that the picture stays with the sound."""
        if self.fps and np.abs(seconds * float(self.fps) - self._shown).max() < 0.75:
            return
        self.fps = Fraction((len(seconds) - 1) / seconds[-1]).limit_denominator(1001)
        places = seconds * float(self.fps)
        if np.abs(places - self._shown).max() > MAX_DRIFT:
            logger.info("%s has a variable frame rate, and is read at a steady %.3f.", self._file.name, self.fps)
            self._shown = np.searchsorted(places, self._shown + 0.5) - 1

    def _describe(self, frame: Any) -> None:
        self._stored = (frame.width, frame.height)
        self._shape = check_size(self._file, round(frame.width * self._aspect), frame.height)
        self._turns = round(frame.rotation / 90) % 4
        self._format = "rgba" if any(component.is_alpha for component in frame.format.components) else "rgb24"
        self.size = self._shape[::-1] if self._turns % 2 else self._shape
        if frame.color_trc in HDR_TRANSFERS:
            logger.warning("%s is HDR and is read with no tone mapping, so it looks flat; export SDR.", self._file.name)
        self._keep(0, frame)

    def _read(self, t: int) -> Array:
        index = int(self._shown[t])
        with self._lock:
            pixels = self._spill.get(index)
            if pixels is None:
                pixels = self._keep(index, self._decode(index))
        return from_display(np.ascontiguousarray(np.rot90(pixels, self._turns).transpose(2, 0, 1)))

    def _decode(self, index: int) -> Any:
        near = self._position is not None and self._position < index <= self._position + SPILL_FRAMES
        # Go on from the last frame; else seek; else, for a container that seeks badly, start from the beginning.
        for start in ([None] if near else []) + [index, 0]:
            if start is not None:
                self._run = _frames(self._file, self._times, start)
            self._position = None
            for position, frame in self._run:
                self._position = position
                if position == index:
                    return frame
                if position > index:
                    break
                if position > index - self._slots // 2:
                    self._keep(position, frame)
        raise damaged(self._file, f"frame {index + 1} cannot be decoded")

    def _keep(self, index: int, frame: Any) -> Array:
        if (frame.width, frame.height) != self._stored:
            raise InputError(f"{self._file} changes size at frame {index + 1}; convert it to one size.")
        # As players do, take an unstated matrix for BT.709 in high definition and BT.601 below it.
        matrix = Colorspace.ITU709 if frame.colorspace == UNSPECIFIED and min(self._stored) > 576 else None
        width, height = self._shape
        pixels = frame.to_ndarray(
            width=width, height=height, format=self._format, src_colorspace=matrix, interpolation=EXACT
        )
        with suppress(OSError):  # a full disk costs time, not the run
            self._spill.put(index, pixels)
        return pixels


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, Any]]:
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    try:
        with av.open(str(file.absolute()), container_options=options, metadata_errors="ignore") as container:
            streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
            if not streams or streams[0].codec_context is None:
                raise InputError(f"{file} has no video that can be decoded; give a video or a folder.")
            yield container, streams[0]
    except (av.FFmpegError, OSError) as error:
        raise damaged(file, f"it is not a video, or is empty or truncated ({error.strerror})") from error


def _frames(file: Path, times: Array | None, start: int) -> Iterator[tuple[int, Any]]:
    """Numbered frames from the key frame before `start`; from the first, counting, if they have no `times`."""
    with _opened(file) as (container, stream):
        stream.thread_type = "SLICE"
        if start and times is not None:
            container.seek(int(times[start]), stream=stream)
        for position, frame in zip(count(), container.decode(stream)):
            if frame.is_corrupt:
                raise damaged(file, "a frame of it is damaged")
            if times is None or frame.pts is None:
                yield position, frame
            elif frame.pts >= times[0]:
                yield int(np.searchsorted(times, frame.pts)), frame
