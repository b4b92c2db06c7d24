"""An animated WebP, PNG or AVIF file's frames."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from videocontrolnet.readers.cache import Cache, Spill, frames_spilled
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.colour import by_profile
from videocontrolnet.readers.files.pictures import Pictures
from videocontrolnet.readers.files.sequences import check_length, check_size, damaged
from videocontrolnet.readers.files.stills import from_display
from videocontrolnet.readers.files.timing import shown_at_one_rate

NO_DELAY, USUAL_DELAY = 10, 100  # milliseconds: browsers show a frame with at most the first for the second


class Animation(Pictures):
    """Frames are numbered from 1. Each is drawn over those before it, so they wait on disk for going backwards."""

    def __init__(self, file: Path) -> None:
        self.files, self._file = (file,), file
        self._lock = threading.Lock()
        self._planes = Cache(self._read, 3)
        self._run: Iterator[tuple[int, Array]] = iter(())
        self._position = -1  # of the last frame that the run gave
        with _opened(file) as image:
            self._spill = Spill(frames_spilled(check_size(file, *image.size)))
            delays = [frame.info.get("duration", 0) for frame in _drawings(image)]
        seconds = np.array([delay if delay > NO_DELAY else USUAL_DELAY for delay in delays]) / 1000
        even = Fraction(1 / seconds[0]).limit_denominator(1001) if len(seconds) > 1 and not np.ptp(seconds) else None
        self.fps, self._shown = shown_at_one_rate(file, seconds.cumsum() - seconds, seconds[-1], even)
        self.numbers, self.size = tuple(range(1, len(self._shown) + 1)), self.planes(0).shape[:0:-1]

    def planes(self, t: int) -> Array:
        return self._planes(int(self._shown[t]))

    def _read(self, index: int) -> Array:
        with self._lock:
            pixels = self._spill.get(index)
            if pixels is None and not 0 <= self._position < index:
                self._run = enumerate(_pixels(self._file))
            while pixels is None:
                self._position, decoded = next(self._run)
                with suppress(OSError):  # a full disk costs time, not the run
                    self._spill.put(self._position, decoded)
                pixels = decoded if self._position == index else None
        return from_display(pixels.transpose(2, 0, 1))


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=("WEBP", "PNG", "AVIF")) as image:
            check_length(file, getattr(image, "n_frames", 1))
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise damaged(file, f"it is not an animated picture, or is truncated ({error})") from error


def _drawings(image: Image.Image) -> Iterator[Image.Image]:
    """Without the picture that a PNG may hold for programs that show no animation."""
    for frame in ImageSequence.Iterator(image):
        frame.load()
        if frame.tell() or not frame.info.get("default_image"):
            yield frame


def _pixels(file: Path) -> Iterator[Array]:
    with _opened(file) as image:
        mode, profile = "RGBA" if image.has_transparency_data else "RGB", image.info.get("icc_profile")
        for frame in _drawings(image):
            yield by_profile(np.asarray(ImageOps.exif_transpose(frame).convert(mode)), profile)
