"""Colour frames, from a video, an animated picture or numbered images."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.readers.cache import Cache
from videocontrolnet.readers.fields import Array, rescale
from videocontrolnet.readers.files.arrays import IMAGES, common_size, measure
from videocontrolnet.readers.files.sequences import check_numbering, check_size, even_step, numbered_files, sequences
from videocontrolnet.readers.files.stills import pixel_aspect, read_planes, read_unclipped

PICTURES = IMAGES | {".exr"}
ANIMATIONS = frozenset({".apng", ".avif"})  # and .png and .webp files, which may be either
VIDEOS = ANIMATIONS | {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".ts", ".mxf", ".gif"}

Size = tuple[int, int]


class Pictures(ABC):
    """Frames read on demand, from several threads if need be."""

    numbers: tuple[int, ...]
    size: Size  # width, height, as shown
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

    def unclipped(self, t: int) -> Array:
        """`planes`, with the colour past 0 and 1 that an EXR file holds."""
        return self.planes(t)


class ImageFiles(Pictures):
    """`channels` are those of EXR files, if not their picture's own. For `grid`, see `open_pictures`."""

    def __init__(self, files: dict[int, Path], channels: Sequence[str] = (), grid: Size | None = None) -> None:
        check_numbering(files, even_step(list(files)))
        self.numbers, self.files, self._channels = tuple(files), tuple(files.values()), channels
        first, stored = self.files[0], common_size(self.files)
        if is_animated(first):
            raise InputError(f"{first} is an animation, not one frame of a sequence; give that file itself.")
        self.size = squared(first, stored, pixel_aspect(first), grid)
        self._planes = Cache(self._read, 3)

    def planes(self, t: int) -> Array:
        return self._planes(t)

    def unclipped(self, t: int) -> Array:
        return rescale(read_unclipped(self.files[t], self._channels), self.size)

    def _read(self, t: int) -> Array:
        planes = rescale(read_planes(self.files[t], self._channels), self.size)
        return planes.clip(0, 1, out=planes)


def open_pictures(path: str | Path, grid: Size | None = None) -> Pictures:
    """A video, an animated picture, a folder of numbered images, or the sequence that one image belongs to.

    Pixels that are not square are made so, unless the pictures are stored at the size `grid`, which is a shot's.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a video or a folder of numbered images.")
    if path.is_dir():
        return pictures_in(numbered_files(path, PICTURES), grid)
    if path.suffix.lower() in ANIMATIONS or is_animated(path):
        from videocontrolnet.readers.files.animation import Animation

        return Animation(path)
    if path.suffix.lower() in PICTURES:
        own = [numbered.files for numbered in sequences(path.parent, PICTURES) if path in numbered.files.values()]
        return ImageFiles(own[0] if own else {1: path}, grid=grid)
    from videocontrolnet.readers.files.video import Video

    return Video(path, grid)


def pictures_in(files: dict[int, Path], grid: Size | None = None) -> Pictures:
    """Numbered images, or the frames of a lone animated one."""
    first = next(iter(files.values()))
    return open_pictures(first) if len(files) == 1 and is_animated(first) else ImageFiles(files, grid=grid)


def is_animated(file: Path) -> bool:
    """Whether a file that is named like a still picture holds several frames."""
    if file.suffix.lower() not in (".png", ".webp"):
        return False
    measure(file)  # refuses what Pillow cannot open
    with Image.open(file) as image:
        return getattr(image, "is_animated", False)


def squared(file: Path, stored: Size, aspect: float, grid: Size | None) -> Size:
    """The size with square pixels, or as stored if that is the `grid`'s or has H.264's padding on it."""
    if grid and stored in (grid, (grid[0] + grid[0] % 2, grid[1] + grid[1] % 2)):
        return stored
    return check_size(file, max(round(stored[0] * aspect), 1), stored[1])


def read_picture(file: str | Path) -> Tensor:
    """[3,H,W] sRGB in [0, 1] on the stored pixels, upright, not premultiplied, black where quite transparent."""
    file = Path(file)
    if file.suffix.lower() not in PICTURES:
        raise InputError(f"{file} is not a picture; give a {', '.join(sorted(PICTURES))} file.")
    return torch.from_numpy(read_planes(file)[:3])
