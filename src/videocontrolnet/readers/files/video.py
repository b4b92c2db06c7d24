"""A video file's frames, as a player shows them and in any order."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.readers.cache import SPILL_FRAMES, Cache, Spill, frames_kept, frames_spilled
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import decoding
from videocontrolnet.readers.files.pictures import Pictures, Size, squared
from videocontrolnet.readers.files.sequences import check_length, check_size, damaged
from videocontrolnet.readers.files.stills import from_display
from videocontrolnet.readers.files.timing import shown_at_one_rate


class Video(Pictures):
    """Frames are numbered from 1. Those decoded on the way to one wait on disk, so going backwards is cheap too."""

    def __init__(self, file: Path, grid: Size | None = None) -> None:
        self.files, self._file = (file,), file
        self._lock = threading.Lock()
        self._run: Iterator[tuple[int, Any]] = iter(())
        self._position: int | None = None  # of the last frame that the run gave
        with decoding.opened(file) as (container, stream):
            context = stream.codec_context
            self._slots = frames_spilled(check_size(file, context.width or 1, context.height or 1))
            self._spill = Spill(self._slots)
            self.audio = file if container.streams.audio else None
            aspect = float(stream.sample_aspect_ratio or 1)
            self._index(container, stream)
        self.numbers = tuple(range(1, len(self._shown) + 1))
        self._describe(self._decode(0), aspect, grid)
        self._planes = Cache(self._read, frames_kept(self.size))

    def planes(self, t: int) -> Array:
        return self._planes(int(self._shown[t]))

    def _index(self, container: Any, stream: Any) -> None:
        """Every frame's time, from the packets alone where each is a frame."""
        times, lengths, by_order = _packet_times(self._file, container, stream)
        context = stream.codec_context
        if context.name == "h264" and context.field_order in decoding.FIRST_FIELDS and not by_order:
            with decoding.opened(self._file) as (again, fields):  # a camcorder's packets may be one field each
                times, lengths = [frame.pts for frame in again.decode(fields)], {}
        self._times, self._shown = None, np.arange(len(times))
        rate = stream.guessed_rate or stream.average_rate
        self.fps = Fraction(rate) if rate else None  # PyAV has a type of its own
        if None not in times and len(set(times)) == len(times):
            starts, tick = np.sort(times), float(stream.time_base)
            self._times = None if by_order else starts
            last = lengths.get(starts[-1], 0) * tick
            self.fps, self._shown = shown_at_one_rate(self._file, starts * tick, last, self.fps)

    def _describe(self, frame: Any, aspect: float, grid: Size | None) -> None:
        self._stored = (frame.width, frame.height)
        self._shape = squared(self._file, self._stored, aspect, grid)
        self._display = decoding.display_of(self._file, frame)
        self.size = self._shape[::-1] if self._display.swapped else self._shape
        self._keep(0, frame)

    def _read(self, index: int) -> Array:
        with self._lock:
            pixels = self._spill.get(index)
            if pixels is None:
                pixels = self._keep(index, self._decode(index))
        *_, swapped, down, right = self._display
        planes = np.stack(cv2.split(pixels))
        return from_display((planes.swapaxes(1, 2) if swapped else planes)[:, ::down, ::right])

    def _decode(self, index: int) -> Any:
        near = self._position is not None and self._position < index <= self._position + SPILL_FRAMES
        # Go on from the last frame; else seek; else, for a container that seeks badly, start from the beginning.
        for start in ([None] if near else []) + [index, 0]:
            if start is not None:
                self._run = decoding.frames(self._file, self._times, start)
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
        pixels = decoding.pixels_of(frame, self._shape, self._display)
        with suppress(OSError):  # a full disk costs time, not the run
            self._spill.put(index, pixels)
        return pixels


def _packet_times(file: Path, container: Any, stream: Any) -> tuple[list[Any], dict[int, int], bool]:
    """When each packet is shown and for how long, and whether those times tell only the order. Refuses a cut file."""
    kind, stated = container.format.name, (container.duration or 0) / av.time_base
    times, lengths, packets, end = [], {}, 0, 0.0
    for packet in container.demux():
        if packet.size and packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream is stream:
            if packet.is_corrupt:
                raise damaged(file, f"it is truncated or damaged at frame {packets + 1}")
            packets += 1
            if not packet.is_discard:
                times.append(packet.dts if kind == "avi" else packet.pts)
                lengths[times[-1]] = packet.duration or 0
            check_length(file, len(times))
    if not times or ("mov" in kind and packets < len(stream.index_entries)) or ("mat" in kind and end < stated - 0.5):
        raise damaged(file, f"it is truncated after {len(times)} frames")
    return times, lengths, kind == "avi"
