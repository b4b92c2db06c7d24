"""What is to be written of a shot, and what every kind of output offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor

from videocontrolnet.output.provenance import Mark
from videocontrolnet.output.record import Record
from videocontrolnet.output.sound import Sound
from videocontrolnet.output.workspace import Workspace
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Shot

DEFAULT_FPS = Fraction(24)


@dataclass(frozen=True)
class Reel:
    """What is to be written of a shot."""

    numbers: tuple[int, ...]  # of all its frames
    times: range
    size: tuple[int, int]
    fps: Fraction
    alpha: bool = False
    sound: Sound | None = None
    ranged: bool = False  # whether --frames chose the times
    aspect: float = 1.0  # of a pixel
    muted: bool = False  # whether the shot's sound is left out

    @classmethod
    def of(cls, shot: Shot, settings: Settings) -> "Reel":
        first, last = map(shot.index, settings.frames) if settings.frames else (0, len(shot) - 1)
        own = shot.fps or DEFAULT_FPS
        fps = (settings.fps or own).limit_denominator(60_000)
        audio = shot.audio if settings.sound else None
        return cls(
            shot.numbers,
            range(first, last + 1),
            shot.size,
            fps,
            alpha="alpha" in shot.passes,
            sound=Sound(audio.absolute(), first / own, (last + 1 - first) / own, fps / own) if audio else None,
            ranged=bool(settings.frames),
            aspect=shot.pixel_aspect,
            muted=audio != shot.audio,
        )

    @property
    def span(self) -> list[int]:
        return [self.numbers[self.times[0]], self.numbers[self.times[-1]]]

    def leaves_out(self, number: int) -> bool:
        """Whether a frame number lies outside --frames."""
        return self.ranged and not self.span[0] <= number <= self.span[1]


class Target(ABC):
    record_file: Path
    plot_file: Path
    work: Workspace
    alpha: bool  # whether `put` wants one
    shape: dict[str, Any]  # what must not change within a run

    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        self.path, self.reel, self.format = path, reel, format

    def records(self) -> tuple[Record | None, Record | None]:
        """Of the output as it stands, and of the work in hand."""
        return Record.read(self.record_file), Record.read(self.work.record_file)

    @abstractmethod
    def products(self) -> list[Path]:
        """The files that this run is to write."""

    @abstractmethod
    def missing(self, run: str, times: Iterable[int]) -> list[int]:
        """Which of these frames are not in the output yet."""

    def waiting(self, t: int) -> bool:
        """Whether the workspace holds a frame that is not in the output yet."""
        return False

    @abstractmethod
    def holding(self, t: int) -> AbstractContextManager[tuple[Path, int | None]]:
        """A file that holds a frame of an unfinished run, and the frame's place in it if it is a video."""

    @abstractmethod
    def others(self, run: str, begun: bool) -> list[Path]:
        """Other runs' files that this run would replace, or newly mix its own with, changed since or not."""

    def displaced(self, run: str) -> list[Path]:
        """Other runs' files that each hold one frame, which --frames does not leave out."""
        return []

    def sweeping(self, run: str) -> Iterator[tuple[Path, list[int]]]:
        """Other runs' frames that can only be replaced together: where they are, and their first and last number."""
        yield from ()

    @abstractmethod
    def users(self, run: str, begun: bool) -> list[Path]:
        """The user's files that this run would replace, or mix its own with."""

    @abstractmethod
    def begin(self, record: Record) -> None:
        """Start a run, which has the right to."""

    def withdraw(self) -> None:  # noqa: B027
        """Undo `begin`, for a run that has made nothing."""

    @abstractmethod
    def quantise(self, image: Tensor) -> Tensor:
        """The samples that `put` takes, on the image's device."""

    @abstractmethod
    def put(self, t: int, samples: Tensor, alpha: Tensor | None, mark: Mark) -> None:
        """Keep a frame, whole or not at all. Any thread of any rank may call it."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Held by rank 0 while frames are put."""
        yield

    def check(self) -> None:  # noqa: B027
        """Raise what went wrong in the background."""

    @abstractmethod
    def publish(self, record: Record, mark: Mark) -> None:
        """Finish the output and write its record, once every frame is put."""
