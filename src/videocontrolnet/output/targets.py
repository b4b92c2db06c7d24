"""Where frames go: a folder of numbered files, or a video. Each knows which files are a run's and which the user's."""

import logging
import re
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from videocontrolnet.errors import OutputError, SettingsError
from videocontrolnet.output import stills, video
from videocontrolnet.output.files import whole, write_whole
from videocontrolnet.output.fingerprints import sampled_digest
from videocontrolnet.output.provenance import Mark, stamped_run, untouched
from videocontrolnet.output.record import Record
from videocontrolnet.output.sound import Sound
from videocontrolnet.output.store import Store
from videocontrolnet.output.workspace import Workspace
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Shot

DEFAULT_FPS = Fraction(24)
OTHER_VIDEO = (".webm", ".avi", ".gif", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".mxf", ".ts", ".mts", ".3gp")
FRAME_NAME = re.compile(r"-?\d+\.(png|exr|jpe?g|tiff?)", re.IGNORECASE)
POLL_SECONDS = 0.02  # between looks for a frame that another thread or rank is making

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reel:
    """What is to be written of a shot."""

    numbers: tuple[int, ...]  # of all its frames
    times: range
    size: tuple[int, int]
    fps: Fraction
    alpha: bool = False
    sound: Sound | None = None

    @classmethod
    def of(cls, shot: Shot, settings: Settings) -> "Reel":
        first, last = map(shot.index, settings.frames) if settings.frames else (0, len(shot) - 1)
        own = shot.fps or DEFAULT_FPS
        fps = (settings.fps or own).limit_denominator(60_000)
        sound = Sound(shot.audio.absolute(), first / own, (last + 1 - first) / own, fps / own) if shot.audio else None
        return cls(shot.numbers, range(first, last + 1), shot.size, fps, "alpha" in shot.passes, sound)

    @property
    def span(self) -> list[int]:
        return [self.numbers[self.times[0]], self.numbers[self.times[-1]]]


class Target(ABC):
    record_file: Path
    plot_file: Path
    work: Workspace
    alpha: bool  # whether `put` wants one
    shape: dict[str, Any]  # what must not change within a run

    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        self.path, self.reel, self.format = path, reel, format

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
    def others(self, run: str) -> list[Path]:
        """What other runs left in the output, whether or not it was changed since."""

    @abstractmethod
    def users(self, run: str, begun: bool) -> list[Path]:
        """The user's files that this run would replace, or mix its own with."""

    @abstractmethod
    def begin(self, record: Record, spared: set[Path]) -> None:
        """Make way for a run, which has the right to. `spared` files stay whatever they are."""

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


class FrameFolder(Target):
    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        super().__init__(path, reel, format)
        self.record_file, self.plot_file = path / "run.json", path / "loss.svg"
        self.work = Workspace(path / ".unfinished", path)
        self.alpha, self.shape = reel.alpha, {"format": format}
        self._digits = max(4, len(str(reel.numbers[-1])))

    def file(self, t: int) -> Path:
        return self.path / f"{self.reel.numbers[t]:0{self._digits}}{stills.SUFFIXES[self.format]}"

    def products(self) -> list[Path]:
        return [self.file(t) for t in self.reel.times]

    def missing(self, run: str, times: Iterable[int]) -> list[int]:
        return [t for t in times if stamped_run(self.file(t)) != run]

    def holding(self, t: int) -> AbstractContextManager[tuple[Path, int | None]]:
        return nullcontext((self.file(t), None))

    def others(self, run: str) -> list[Path]:
        return [file for file in self._frames() if stamped_run(file) not in (run, None)]

    def users(self, run: str, begun: bool) -> list[Path]:
        present = [file for file in self.products() if file.exists() or file.is_symlink()] if begun else self._frames()
        return [file for file in present if stamped_run(file) != run and not untouched(file)]

    def begin(self, record: Record, spared: set[Path]) -> None:
        for file in self.others(record.run):
            if file not in spared and untouched(file):
                file.unlink()
        record.write(self.record_file, self.work.folder)

    def quantise(self, image: Tensor) -> Tensor:
        return stills.quantise(image, self.format)

    def put(self, t: int, samples: Tensor, alpha: Tensor | None, mark: Mark) -> None:
        write_whole(self.file(t), stills.encode(samples, alpha, self.format, mark), self.work.folder)

    def publish(self, record: Record, mark: Mark) -> None:
        record.write(self.record_file, self.work.folder)

    def _frames(self) -> list[Path]:
        return sorted(file for file in self.path.glob("*") if FRAME_NAME.fullmatch(file.name))


class VideoFile(Target):
    """Frames wait in the workspace, as the encoder's planes, until their segment is coded."""

    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        super().__init__(path, reel, format)
        self.record_file, self.plot_file = (path.with_name(path.name + end) for end in (".run.json", ".loss.svg"))
        self.work = Workspace(path.with_name(f"{path.name}.unfinished"), path)
        self.alpha = reel.alpha and format == "prores"
        self.shape = {"format": format, "fps": str(reel.fps), "frames": reel.span}
        self._spool, self._length = Store(self.work.spool), video.CODINGS[format].segment
        self._stop, self._all_put = threading.Event(), threading.Event()
        self._coder: Any = None

    def products(self) -> list[Path]:
        return [self.path]

    def missing(self, run: str, times: Iterable[int]) -> list[int]:
        return [] if self._maker() == run else list(times)

    def waiting(self, t: int) -> bool:
        return self._segment(t).exists() or str(t) in self._spool

    @contextmanager
    def holding(self, t: int) -> Iterator[tuple[Path, int | None]]:
        with TemporaryDirectory() as folder:
            file, reel = Path(folder, "frames.mov"), self.reel
            try:  # it waits until its segment is coded, which may happen at any moment
                planes = self._spool.load(str(t))["planes"]
            except FileNotFoundError:
                shutil.copy(self._segment(t), file)
                yield file, (t - reel.times[0]) % self._length
            else:
                video.code_segment(file, [planes], reel.size, reel.fps, self.format, self.alpha)
                yield file, 0

    def others(self, run: str) -> list[Path]:
        return [] if self._maker() in (run, None) else [self.path]

    def users(self, run: str, begun: bool) -> list[Path]:
        return [self.path] if (self.path.exists() or self.path.is_symlink()) and self._maker() is None else []

    def begin(self, record: Record, spared: set[Path]) -> None:
        """An earlier video stays until the new one is whole."""
        if (size := video.coded_size(self.reel.size, self.format)) != tuple(self.reel.size):
            logger.info("H.264 needs even sides, so the last row or column is repeated: the video is %dx%d.", *size)

    def quantise(self, image: Tensor) -> Tensor:
        return video.quantise(image, self.format)

    def put(self, t: int, samples: Tensor, alpha: Tensor | None, mark: Mark) -> None:
        self._spool.save(str(t), {"planes": samples if alpha is None else video.with_alpha(samples, alpha)})

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with ThreadPoolExecutor(1) as pool:
            self._coder = pool.submit(self._code)
            try:
                yield
                self._all_put.set()
                self._coder.result()
            finally:
                self._stop.set()

    def check(self) -> None:
        if self._coder is not None and self._coder.done():
            self._coder.result()

    def publish(self, record: Record, mark: Mark) -> None:
        reel, scratch = self.reel, self.work.folder
        if self._maker() != record.run:
            segments, suffix = [self._segment(t) for t in reel.times[:: self._length]], self.path.suffix.lower()
            with whole(self.path, scratch) as partial:
                video.join_segments(partial, suffix, segments, reel.fps, self.format, reel.span[0], reel.sound, mark)
                record.output = record.output | {"video": sampled_digest(partial)}
                record.write(self.work.record_file, scratch)  # so that the video is known as the run's from the first
        record.write(self.record_file, scratch)

    def _maker(self) -> str | None:
        """The run whose video stands under the name, unchanged."""
        if self.path.is_file():
            found = sampled_digest(self.path)
            for record in map(Record.read, (self.record_file, self.work.record_file)):
                if record and record.output.get("video") == found:
                    return record.run
        return None

    def _segment(self, t: int) -> Path:
        return self.work.spool.absolute() / f"segment-{(t - self.reel.times[0]) // self._length}"

    def _code(self) -> None:
        reel = self.reel
        for start in range(0, len(reel.times), self._length):
            times = reel.times[start : start + self._length]
            if not self._segment(times[0]).exists():
                with whole(self._segment(times[0]), self.work.folder) as partial:
                    video.code_segment(partial, map(self._arrival, times), reel.size, reel.fps, self.format, self.alpha)
            for t in times:
                self._spool.delete(str(t))

    def _arrival(self, t: int) -> Tensor:
        while not self._stop.is_set():
            last_look = self._all_put.is_set()
            if last_look:
                next(self.work.spool.glob("*"), None)  # makes a network file system look again
            if str(t) in self._spool:
                return self._spool.load(str(t))["planes"]
            if last_look:
                raise OutputError(
                    f"Frame {self.reel.numbers[t]} is gone from {self.work.spool}; run the command again."
                )
            self._stop.wait(POLL_SECONDS)
        raise CancelledError


def target_for(out: Path, reel: Reel, format: str | None) -> Target:
    """The kind of output that a name asks for."""
    suffix = out.suffix.lower()
    if suffix in OTHER_VIDEO:
        raise OutputError(f"{out}: {suffix} cannot be written; name a .mp4, .mov or .mkv file, or a folder.")
    if suffix not in video.CONTAINERS:
        if format in video.CODINGS:
            raise SettingsError(
                f"--format {format} is video, but {out} names a folder; name a .mp4, .mov or .mkv file."
            )
        if out.exists() and not out.is_dir():
            raise OutputError(f"{out} is a file; name a folder for the frames, or a .mp4, .mov or .mkv file.")
        return FrameFolder(out, reel, format or "png")
    format = format or ("prores" if suffix == ".mov" else "h264")
    if format not in video.CODINGS:
        raise SettingsError(f"--format {format} writes a folder of frames, but {out} names a video; drop its suffix.")
    if format == "prores" and video.CONTAINERS[suffix] == "mp4":
        raise SettingsError(f"{out} cannot hold ProRes; name a .mov file.")
    if out.is_dir():
        raise OutputError(f"{out} is a folder; give the video another name.")
    return VideoFile(out, reel, format)
