"""A folder of numbered frames."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from torch import Tensor

from videocontrolnet.output import stills
from videocontrolnet.output.files import delete, write_whole
from videocontrolnet.output.provenance import Mark, stamped_run, untouched
from videocontrolnet.output.record import Record
from videocontrolnet.output.targets.base import Reel, Target
from videocontrolnet.output.workspace import Workspace

FRAME_NAME = re.compile(r"-?\d+\.(png|exr|jpe?g|tiff?)", re.IGNORECASE)
EARLIER_RECORD = "earlier-{}.run.json"

logger = logging.getLogger(__name__)


class FrameFolder(Target):
    def __init__(self, path: Path, reel: Reel, format: str) -> None:
        super().__init__(path, reel, format)
        self.record_file, self.plot_file = path / "run.json", path / "loss.svg"
        self.work = Workspace(path / ".unfinished", path)
        self.alpha, self.shape = reel.alpha, {"format": format}
        self._digits = max(4, len(str(reel.numbers[-1])))
        self._set_aside: Path | None = None

    def file(self, t: int) -> Path:
        return self.path / f"{self.reel.numbers[t]:0{self._digits}}{stills.SUFFIXES[self.format]}"

    def products(self) -> list[Path]:
        return [self.file(t) for t in self.reel.times]

    def missing(self, run: str, times: Iterable[int]) -> list[int]:
        return [t for t in times if stamped_run(self.file(t)) != run]

    def holding(self, t: int) -> AbstractContextManager[tuple[Path, int | None]]:
        return nullcontext((self.file(t), None))

    def others(self, run: str, begun: bool) -> list[Path]:
        return self.displaced(run) if begun else list(self._makers(run))

    def displaced(self, run: str) -> list[Path]:
        return [file for file in self._makers(run) if not self.reel.leaves_out(int(file.stem))]

    def users(self, run: str, begun: bool) -> list[Path]:
        present = [file for file in self.products() if file.exists() or file.is_symlink()] if begun else self._frames()
        return [file for file in present if stamped_run(file) != run and not untouched(file)]

    def begin(self, record: Record) -> None:
        """Another run's record is kept, under a name of its own, for as long as frames of that run stay."""
        products, published = set(self.products()), Record.read(self.record_file)
        staying = Counter(run for file, run in self._makers(record.run).items() if file not in products)
        if published and published.run in staying:
            self._set_aside = self.path / EARLIER_RECORD.format(published.run)
            write_whole(self._set_aside, self.record_file.read_bytes(), self.work.folder)
            logger.warning(
                "%s keeps %d frame(s) of the earlier run, which will not match the new ones. Its record is now %s.",
                *(self.path, staying[published.run], self._set_aside.name),
            )
        record.write(self.record_file, self.work.folder)
        for file in self.path.glob(EARLIER_RECORD.format("*")):
            earlier = Record.read(file)
            if earlier and earlier.run not in staying and file.name == EARLIER_RECORD.format(earlier.run):
                delete(file)

    def withdraw(self) -> None:
        if self._set_aside:
            self._set_aside.replace(self.record_file)
        else:
            delete(self.record_file)

    def quantise(self, image: Tensor) -> Tensor:
        return stills.quantise(image, self.format)

    def put(self, t: int, samples: Tensor, alpha: Tensor | None, mark: Mark) -> None:
        write_whole(self.file(t), stills.encode(samples, alpha, self.format, mark, self.reel.aspect), self.work.folder)

    def publish(self, record: Record, mark: Mark) -> None:
        record.write(self.record_file, self.work.folder)

    def _makers(self, run: str) -> dict[Path, str]:
        """Other runs' frames, each with its run."""
        return {file: maker for file in self._frames() if (maker := stamped_run(file)) and maker != run}

    def _frames(self) -> list[Path]:
        return sorted(file for file in self.path.glob("*") if FRAME_NAME.fullmatch(file.name))
