"""What a shot has decoded or derived, kept on disk in bounded space so that it need not be made again."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from videocontrolnet.readers.cache import temporary_file
from videocontrolnet.readers.fields import Array

RING_BYTES = 2 << 30  # a method goes up and down runs of about a hundred frames


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored_shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]


class Stash:
    """Groups of arrays in a nameless temporary file of at most `room` bytes.

    The first to come stay for good, since a run goes through its shot twice, and would find nothing if the oldest
    always made way. The end of the file is a ring that holds the latest. If the disk fills, all the room is given back.
    """

    def __init__(self, room: int) -> None:
        self._room, self._ring = room, room - min(room // 2, RING_BYTES)
        self._places: dict[Hashable, tuple[int, tuple[_Form, ...]]] = {}
        self._forms: dict[tuple[_Form, ...], tuple[_Form, ...]] = {}  # one object for all that are alike
        self._passing: deque[Hashable] = deque()  # the keys in the ring, oldest first
        self._end = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def fetch(self, key: Hashable, make: Callable[[], Sequence[Array]]) -> Sequence[Array]:
        if (arrays := self.get(key)) is None:
            self.put(key, arrays := make())
        return arrays

    def get(self, key: Hashable) -> Sequence[Array] | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            start, forms = self._places[key]
            parts = [np.empty(form.stored_shape, form.stored_dtype) for form in forms]
            self._file.seek(start)
            for part in parts:
                self._file.readinto(part.data)  # type: ignore[attr-defined]
        return [_unpacked(part, form) for part, form in zip(parts, forms, strict=True)]

    def put(self, key: Hashable, arrays: Sequence[Array]) -> None:
        if key in self._places or not self._room:
            return
        parts = [_packed(array) for array in arrays]
        forms = tuple(_Form(a.shape, a.dtype, b.shape, b.dtype) for a, b in zip(arrays, parts, strict=True))
        size = sum(part.nbytes for part in parts)
        with self._lock:
            if key in self._places or (start := self._make_way(size)) is None:
                return
            try:
                self._write(start, parts)
            except OSError:  # a full disk costs time, not the run
                self._give_back()
                return
            self._places[key], self._end = (start, self._forms.setdefault(forms, forms)), start + size
            if self._end > self._ring:
                self._ring = min(self._ring, start)
                self._passing.append(key)

    def _make_way(self, size: int) -> int | None:
        """Where that many bytes may be written, once what lay there is forgotten."""
        wraps = self._end + size > self._room
        start = self._ring if wraps else self._end
        if start + size > self._room:
            return None
        while self._passing:
            oldest = self._places[self._passing[0]][0]
            if not (start <= oldest < start + size or (wraps and oldest >= self._end)):
                break
            del self._places[self._passing.popleft()]
        return start

    def _write(self, start: int, parts: Sequence[Array]) -> None:
        self._file = self._file or temporary_file(self)
        self._file.seek(start)
        for part in parts:
            self._file.write(part.data)
        self._file.flush()

    def _give_back(self) -> None:
        self._room = 0
        self._places.clear()
        self._passing.clear()
        with suppress(OSError):  # closing writes what the disk refused before
            if self._file:
                self._file.close()


def _packed(array: Array) -> Array:
    """The same values in fewer bytes where that is quick: one value for all, as of opaque alpha, or narrow numbers."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if (flat[::101] == flat[0]).all() and (flat == flat[0]).all():
        return flat[:1]
    if array.dtype.kind == "i" and flat.min() >= 0:
        flat = flat.astype(np.min_scalar_type(flat.max()))
    return flat.reshape(array.shape)


def _unpacked(part: Array, form: _Form) -> Array:
    return part.astype(form.dtype, copy=False) if part.shape == form.shape else np.full(form.shape, part, form.dtype)
