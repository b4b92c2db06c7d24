"""Colour frames, from a video or from numbered images."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.readers.cache import Cache
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.arrays import IMAGES, common_size, read_array
from videocontrolnet.readers.files.sequences import check_numbering, even_step, numbered_files, sequences

PICTURES = IMAGES | {".exr"}
VIDEOS = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".ts", ".mxf", ".gif"})


class Pictures(ABC):
    """Frames read on demand, from several threads if need be."""

    numbers: tuple[int, ...]
    size: tuple[int, int]  # width, height, as shown
    files: tuple[Path, ...]
    fps: Fraction | None = None
    audio: Path | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, t: int) -> Tensor:
        """[3,H,W] sRGB in [0, 1], not premultiplied, black where quite transparent."""
        return torch.from_numpy(self.planes(range(len(self))[t])[:3])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[t] for t in range(len(self)))

    @abstractmethod
    def planes(self, t: int) -> Array:
        """[3,H,W] as above, or [4,H,W] with alpha."""


class ImageFiles(Pictures):
    def __init__(self, files: dict[int, Path]) -> None:
        check_numbering(files, even_step(list(files)))
        self.numbers, self.files = tuple(files), tuple(files.values())
        self.size = common_size(self.files)
        self._planes = Cache(self._read, 3)

    def planes(self, t: int) -> Array:
        return self._planes(t)

    def _read(self, t: int) -> Array:
        return read_planes(self.files[t])


def open_pictures(path: str | Path) -> Pictures:
    """A video, a folder of numbered images, or the sequence that one image belongs to."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a video or a folder of numbered images.")
    if path.is_dir():
        return ImageFiles(numbered_files(path, PICTURES))
    if path.suffix.lower() in PICTURES:
        own = [numbered.files for numbered in sequences(path.parent, PICTURES) if path in numbered.files.values()]
        return ImageFiles(own[0] if own else {1: path})
    from videocontrolnet.readers.files.video import Video

    return Video(path)


def read_picture(file: str | Path) -> Tensor:
    """[3,H,W] sRGB in [0, 1], upright, not premultiplied, black where quite transparent."""
    file = Path(file)
    if file.suffix.lower() not in PICTURES:
        raise InputError(f"{file} is not a picture; give a {', '.join(sorted(PICTURES))} file.")
    return torch.from_numpy(read_planes(file)[:3])


def read_planes(file: Path) -> Array:
    values = read_array(file)
    if len(values) < 3:
        values = values[[0, 0, 0, 1][: len(values) + 2]]
    return from_linear(values[:4]) if file.suffix.lower() == ".exr" else from_display(values)


def from_display(values: Array) -> Array:
    """Whole or fractional sRGB values [3 or 4,H,W] with straight alpha, as planes."""
    if values.dtype.kind == "u":
        planes = values.astype(np.float32) / np.float32(np.iinfo(values.dtype).max)
    else:
        planes = _unit(values.astype(np.float32))
    if len(planes) > 3:
        planes[:3] *= planes[3] > 0
    return planes


def from_linear(values: Array) -> Array:
    """Scene-linear, premultiplied values [3 or 4,H,W], as planes."""
    planes = values.astype(np.float32)
    if len(planes) > 3 and not (planes[3] == 1).all():
        with np.errstate(all="ignore"):
            planes[:3] = np.where(planes[3] > 0, planes[:3] / planes[3], 0)
    for plane in _unit(planes)[:3]:
        plane[:] = np.where(plane > 0.0031308, 1.055 * cv2.pow(plane, 1 / 2.4) - 0.055, 12.92 * plane)
    return planes.clip(0, 1, out=planes)


def _unit(planes: Array) -> Array:
    """Clipped in place to [0, 1], with 0 for NaN."""
    return np.fmin(np.fmax(planes, 0, out=planes), 1, out=planes)
