"""A video, which is coded while its frames are made."""

import logging
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from videocontrolnet.errors import OutputError
from videocontrolnet.output import video
from videocontrolnet.output.files import whole
from videocontrolnet.output.fingerprints import sampled_digest
from videocontrolnet.output.provenance import Mark
from videocontrolnet.output.record import Record
from videocontrolnet.output.store import Store
from videocontrolnet.output.targets.base import Reel, Target
from videocontrolnet.output.workspace import Workspace

POLL_SECONDS = 0.02  # between looks for a frame that another thread or rank is making

logger = logging.getLogger(__name__)


class VideoFile(Target):
    """Frames wait in the workspace, as the encoder's planes, until their segment is coded."""

    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        super().__init__(path, reel, format)
        self.record_file, self.plot_file = (path.with_name(path.name + end) for end in (".run.json", ".loss.svg"))
        self.work = Workspace(path.with_name(f"{path.name}.unfinished"), path)
        self.alpha = reel.alpha and format == "prores"
        self.shape = {"format": format, "fps": str(reel.fps), "frames": reel.span} | (
            {"sound": False} if reel.muted else {}
        )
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

    def others(self, run: str, begun: bool) -> list[Path]:
        return [] if self._maker() in (run, None) else [self.path]

    def sweeping(self, run: str) -> Iterator[tuple[Path, list[int]]]:
        maker, (published, working) = self._maker(), self.records()
        for record in (published, working):
            if record and record.run != run and (span := record.output.get("frames")):
                if record.run == maker:
                    yield self.path, span
                elif record is working and any(self.work.spool.glob("*")):
                    yield self.work.folder, span

    def users(self, run: str, begun: bool) -> list[Path]:
        return [self.path] if (self.path.exists() or self.path.is_symlink()) and self._maker() is None else []

    def begin(self, record: Record) -> None:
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
                video.join_segments(
                    partial, suffix, segments, reel.fps, self.format, reel.span[0], reel.sound, mark, reel.aspect
                )
                record.output = record.output | {"video": sampled_digest(partial)}
                record.write(self.work.record_file, scratch)  # so that the video is known as the run's from the first
        record.write(self.record_file, scratch)

    def _maker(self) -> str | None:
        """The run whose video stands under the name, unchanged."""
        if self.path.is_file():
            found = sampled_digest(self.path)
            for record in self.records():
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
