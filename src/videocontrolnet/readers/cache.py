"""Remembering the last few frames in memory, and a run of them on disk, in bounded space."""

import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from inspect import ismethod
from typing import IO, Any, Generic, TypeVar

import numpy as np

from videocontrolnet.errors import OutputError
from videocontrolnet.readers.fields import Array

V = TypeVar("V")

KEPT_PIXELS = 4 * 1920 * 1080
SPILL_FRAMES = 128  # a method goes up and down runs of about a hundred frames
SPILL_BYTES = 4 << 30  # for all the arrays of a shot
SPILL_SHARE = 1 / 8  # of the free space in the temporary folder, which may be memory
PIXEL_BYTES = 28  # of a frame: depth, flow and two masks each way, and a video's colour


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
    file = tempfile.TemporaryFile()  # noqa: SIM115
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

    def __init__(self, compute: Callable[[int], V], keep: int | None = 4) -> None:
        self._compute, self._keep = weakly(compute), keep
        self._entries: OrderedDict[int, tuple[threading.Lock, list[V]]] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, t: int) -> V:
        with self._lock:
            lock, found = self._entries.setdefault(t, (threading.Lock(), []))
            self._entries.move_to_end(t)
            if self._keep is not None and len(self._entries) > self._keep:
                self._entries.popitem(last=False)
        with lock:
            if not found:
                found.append(self._compute(t))
            return found[0]


def frames_kept(size: tuple[int, int]) -> int:
    """How many frames to keep in memory: enough for several threads on neighbouring ones, fewer if they are large."""
    return min(max(KEPT_PIXELS // (size[0] * size[1]), 3), 12)


def frames_spilled(size: tuple[int, int], extra: int = 0) -> int:
    """How many frames may wait on disk, with `extra` bytes a pixel beyond the usual. Any others are read again."""
    try:
        room = min(SPILL_BYTES, shutil.disk_usage(tempfile.gettempdir()).free * SPILL_SHARE)
    except OSError:  # no folder can be written to
        return 0
    return min(SPILL_FRAMES, int(room // ((PIXEL_BYTES + extra) * size[0] * size[1])))


def spilled(
    function: Callable[..., Any], size: tuple[int, int], slots: int, count: int = 1, **fixed: int
) -> Cache[Any]:
    """A Cache with a Spill of `slots` behind it, for a function that gives one array, or a tuple of `count`."""
    compute, spills = partial(weakly(function), **fixed), [Spill(slots) for _ in range(count)]

    def fetch(t: int) -> Any:
        arrays = [spill.get(t) for spill in spills]
        if any(array is None for array in arrays):
            arrays = [compute(t)] if count == 1 else list(compute(t))
            with suppress(OSError):  # a full disk costs time, not the run
                for spill, array in zip(spills, arrays, strict=True):
                    spill.put(t, np.asarray(array))
        return arrays[0] if count == 1 else tuple(arrays)

    return Cache(fetch, frames_kept(size))
