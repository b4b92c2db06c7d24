"""Remembering the last few frames in memory, and a run of them on disk, in bounded space."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from inspect import ismethod
from typing import IO, Any, Generic, TypeVar

import numpy as np

from videocontrolnet.errors import OutputError
from videocontrolnet.readers.fields import Array

V = TypeVar("V")

MOST_THREADS = 8
DECODED_PIXELS, KEPT_PIXELS = 8 * 1920 * 1080, 4 * 1920 * 1080
SPILL_FRAMES = 128  # a method goes up and down runs of about a hundred frames
SPILL_BYTES = 16 << 30  # for all the arrays of a shot
SPILL_SHARE = 1 / 8  # of the free space in the temporary folder, which may be memory
PICTURES_SHARE = 1 / 8  # of that, for a video's frames


class Spill:
    """Arrays of one shape and type in a nameless temporary file, which goes when the process does.

    It holds `slots` of them, and then forgets the one used longest ago. If the disk fills, it gives all its room back.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._places: OrderedDict[int, int] = OrderedDict()
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, key: int, array: Array) -> None:
        with self._lock:
            if key in self._places or not self._slots:
                return
            file = self._file or self._open(array)
            place = len(self._places) if len(self._places) < self._slots else self._places.popitem(last=False)[1]
            try:
                file.seek(place * array.nbytes)
                file.write(np.ascontiguousarray(array).data)
                file.flush()
            except OSError:
                self._slots = 0
                self._places.clear()
                _discard(file)
                raise
            self._places[key] = place

    def get(self, key: int) -> Array | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            self._places.move_to_end(key)
            array = np.empty(self._shape, self._dtype)
            self._file.seek(self._places[key] * array.nbytes)
            self._file.readinto(array.data)  # type: ignore[attr-defined]
            return array

    def _open(self, array: Array) -> IO[bytes]:
        self._shape, self._dtype = array.shape, array.dtype
        self._file = temporary_file(self)
        return self._file


def temporary_file(owner: object) -> IO[bytes]:
    """A nameless file that goes when its owner does."""
    return closed_with(owner, tempfile.TemporaryFile())


def closed_with(owner: object, file: IO[bytes]) -> IO[bytes]:
    weakref.finalize(owner, _discard, file)
    return file


@contextmanager
def temporary_room(what: str) -> Iterator[None]:
    """Turn a refusal to write to the temporary folder into a message, where a run cannot do without it."""
    try:
        yield
    except (OSError, OutputError) as error:
        if not isinstance(cause := error if isinstance(error, OSError) else error.__cause__, OSError):
            raise
        raise OutputError(
            f"Cannot keep {what} in {tempfile.tempdir or 'a temporary folder'}: {cause.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        ) from error


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes what a full disk refused before
        file.close()


def weakly(function: Callable[..., V]) -> Callable[..., V]:
    """A method that does not keep its object alive, so that a shot's memory and files go as soon as it is dropped."""
    if not ismethod(function):
        return function
    plain, owner = function.__func__, weakref.proxy(function.__self__)
    return partial(plain, owner)


class Cache(Generic[V]):
    """`compute`, remembered for the last `keep` frames (all, if None). Threads that want one frame share the work."""

    def __init__(self, compute: Callable[..., V], keep: int | None = 4) -> None:
        self._compute, self._keep = weakly(compute), keep
        self._values: dict[Hashable, V] = {}  # the one used longest ago comes first
        self._making: dict[Hashable, tuple[threading.Lock, list[V]]] = {}
        self._lock = threading.Lock()

    def __call__(self, t: Hashable) -> V:
        with self._lock:
            if t in self._values:
                if self._keep is not None:
                    self._values[t] = self._values.pop(t)
                return self._values[t]
            lock, found = self._making.setdefault(t, (threading.Lock(), []))
            self._trim(t)
        with lock:
            try:
                if not found:
                    found.append(self._compute(t))
            finally:
                with self._lock:
                    self._making.pop(t, None)
                    if found:
                        self._values[t] = found[0]
                        self._trim(t)
            return found[0]

    def release(self) -> None:
        """Forget the frames. What is remembered of every frame is small, and stays."""
        with self._lock:
            if self._keep is not None:
                self._values.clear()

    def _trim(self, t: Hashable) -> None:
        while self._keep is not None and self._values and len(self._values) + len(self._making) > self._keep:
            del self._values[self._spare(t)]

    def _spare(self, t: Any) -> Hashable:
        return next(iter(self._values))


class Window(Cache[V]):
    """A Cache that forgets the frame farthest away. Among threads, the one used longest ago may be needed next."""

    def _spare(self, t: Any) -> Hashable:
        return max(self._values, key=lambda other: abs(other - t))


def _local_ranks() -> int:
    """How many processes torchrun started on this machine, which share its cores and its disk."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def reading_threads(size: tuple[int, int] = (1, 1)) -> int:
    """This process's share of the cores, as far as memory allows frames of that size to be decoded at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = cores // _local_ranks()
    return max(min(share, MOST_THREADS, DECODED_PIXELS // (size[0] * size[1])), 1)


def read_ahead(read: Callable[[int], V], times: Iterable[int], size: tuple[int, int] = (1, 1)) -> Iterator[V]:
    """`read` of each frame in order, with the next few under way on other threads."""
    threads = reading_threads(size)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[V]] = deque()
        for t in times:
            pending.append(pool.submit(read, t))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def frames_kept(size: tuple[int, int]) -> int:
    """How many frames to keep in memory: enough for the threads on neighbouring ones, and more if they are small."""
    return max(reading_threads(size) + 2, min(KEPT_PIXELS // (size[0] * size[1]), 12))


def spill_room() -> int:
    """The bytes that a shot may take in the temporary folder."""
    try:
        return int(min(SPILL_BYTES, shutil.disk_usage(tempfile.gettempdir()).free * SPILL_SHARE / _local_ranks()))
    except OSError:  # no folder can be written to
        return 0


def frames_spilled(size: tuple[int, int]) -> int:
    """How many of a video's decoded frames may wait on disk. Any others are decoded again."""
    return min(SPILL_FRAMES, int(spill_room() * PICTURES_SHARE // (4 * size[0] * size[1])))
