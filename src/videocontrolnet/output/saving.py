"""The one save path: it claims an output, says which frames it lacks, and writes those with their provenance.

Nothing that was there is touched before `write`, and a run that fails before it has work to keep leaves nothing behind.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.output.files import delete, whole, writing
from videocontrolnet.output.provenance import Mark
from videocontrolnet.output.record import Inputs, Record
from videocontrolnet.output.replacing import keep_apart, obsolete, permit_run
from videocontrolnet.output.room import frame_bytes, require_room
from videocontrolnet.output.store import Store
from videocontrolnet.output.targets import FrameFolder, Target
from videocontrolnet.output.video import CONTAINERS
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.team import Team

WRITERS, QUEUED = 4, 8  # threads that encode frames, and frames that may wait for them


@dataclass(frozen=True)
class Result:
    path: Path  # the video, or the folder of frames
    record: Path  # its run.json
    frames: tuple[int, ...]  # the numbers of the frames that were asked for
    made: int  # how many of them this call made; the rest were there from before


@dataclass(frozen=True)
class _Claim:
    record: Record
    missing: list[int]
    settled: bool = False  # nothing at all is left to do


class Saving:
    """Every rank makes the same calls: `claimed`, within it `write` if frames are `missing`, and then `finish`."""

    def __init__(self, target: Target, inputs: Inputs, team: Team, report: Report = ignore) -> None:
        self._target, self._inputs, self._team, self._report = target, inputs, team, report
        self._work = target.work
        self._begun = False
        self.store = Store(target.work.store)

    @property
    def record(self) -> Record:
        return self._claim.record

    @property
    def missing(self) -> list[int]:
        return self._claim.missing

    @property
    def inherited(self) -> list[list[int]]:
        return self._claim.record.inherited

    @property
    def missing_bytes(self) -> int:
        """The least that the missing frames will take."""
        target = self._target
        return len(self.missing) * frame_bytes(target.reel.size, target.format, target.alpha)

    @contextmanager
    def claimed(self, describe: Callable[[dict[str, str]], Record], overwrite: bool) -> Iterator[None]:
        """Hold the output. `describe` gives the run's record, from the digests that earlier records hold."""
        leader = self._team.rank == 0
        try:
            self._claim = self._team.first(lambda: self._take(describe, overwrite))
            if not leader and not self._claim.settled:
                self._work.join(self._team.rank)
            yield
        except BaseException:
            if self._begun and self._team.size == 1:
                with suppress(OSError):
                    self._withdraw()
            raise
        finally:
            self._work.leave(tidy=leader)

    def write(self, frames: Iterable[tuple[int, Tensor]], used: dict[str, Any]) -> None:
        """Keep this rank's share of the missing frames, as they come. They must not be begun before this call."""
        self._claim.record.used = used
        self._team.first(self._check_room)
        self._team.first(self._begin)
        with self._target.collecting() if self._team.rank == 0 else nullcontext():
            self._put_all(frames)
            self._team.wait()

    def finish(self) -> Result:
        target = self._target
        if not self._claim.settled:
            if self._team.rank:
                self._work.leave()
            self._team.wait()
            self._team.first(self._publish)
        numbers = tuple(target.reel.numbers[t] for t in target.reel.times)
        return Result(target.path, target.record_file, numbers, len(self.missing))

    @property
    def _mark(self) -> Mark:
        return Mark.of(self._claim.record.settings, self._claim.record.run)

    def _take(self, describe: Callable[[dict[str, str]], Record], overwrite: bool) -> _Claim:
        target = self._target
        for files in (self._inputs.files["shot"], self._inputs.files["keep_mask"]):
            keep_apart(target.path, (file for file in files if file.suffix.lower() not in CONTAINERS))
        record = describe({key: value for each in target.records() if each for key, value in each.checked.items()})
        if self._settled(record) and not self._work.folder.exists():  # a finished output may be read-only by now
            return _Claim(record, [], settled=True)
        self._work.take()
        published, working = target.records()
        if self._settled(record) and (working is None or working.run != record.run):
            return _Claim(record, [], settled=True)
        permit_run(target, record, self._inputs, overwrite)
        for earlier in (published, working):
            if earlier and earlier.run == record.run:
                record.ranges, record.used, record.loss = earlier.ranges, earlier.used, earlier.loss or record.loss
                record.output = earlier.output
        if target.reel.span not in record.ranges:
            record.ranges = sorted([*record.ranges, target.reel.span])
        first, last = record.ranges[0][0], max(last for _, last in record.ranges)
        whole_shot = (first, last) == (target.reel.numbers[0], target.reel.numbers[-1])
        record.settings["frames"] = None if whole_shot else f"{first}-{last}"
        resumed = working is not None and working.run == record.run
        missing = target.missing(record.run, target.reel.times)
        if earlier := (working if resumed else published if published and published.run == record.run else None):
            record.inherited = self._inherited(earlier, resumed)
        return _Claim(record, [t for t in missing if not (resumed and target.waiting(t))])

    def _inherited(self, earlier: Record, resumed: bool) -> list[list[int]]:
        """The ranges of frame numbers that are there, and were painted by the method of format 1."""
        if earlier.settings.get("method") != "paint" or (earlier.format > 1 and not earlier.inherited):
            return []
        target, numbers = self._target, self._target.reel.numbers
        times = range(len(numbers)) if isinstance(target, FrameFolder) else target.reel.times
        absent = {t for t in target.missing(earlier.run, times) if not (resumed and target.waiting(t))}

        def theirs(t: int) -> bool:
            listed = earlier.format == 1 or any(first <= numbers[t] <= last for first, last in earlier.inherited)
            return listed and t not in absent

        spans = (list(span) for inherited, span in groupby(times, theirs) if inherited)
        return [[numbers[span[0]], numbers[span[-1]]] for span in spans]

    def _settled(self, record: Record) -> bool:
        published = Record.read(self._target.record_file)
        if published is None or published.run != record.run or not published.finished:
            return False
        return not self._target.missing(record.run, self._target.reel.times)

    def _check_room(self) -> None:
        target, run, working = self._target, self._claim.record.run, self._target.records()[1]
        going = [
            *obsolete(target, run, self._inputs),
            *(self._work.folder.glob("*/*") if working and working.run != run else ()),
        ]
        freed = sum(file.lstat().st_size for file in going if file.exists())
        require_room(target.path, self.missing_bytes - freed, "The frames")

    def _begin(self) -> None:
        """Another run's work goes before this one's record is written, so that it is never taken for this one's."""
        record, target, (published, working) = self._claim.record, self._target, self._target.records()
        with writing(target.path):
            if working is None or working.run != record.run:
                self._work.clear()
            if published and published.run != record.run and published.loss:
                delete(target.plot_file)
            self._begun = True
            record.write(self._work.record_file, self._work.folder)
            for file in obsolete(target, record.run, self._inputs):
                delete(file)
            target.begin(record)

    def _withdraw(self) -> None:
        """A run that has made nothing leaves nothing."""
        target, run = self._target, self._claim.record.run
        everything = range(len(target.reel.numbers))
        if not self._work.has_work() and len(target.missing(run, everything)) == len(everything):
            if (published := Record.read(target.record_file)) and published.run == run:
                target.withdraw()
            self._work.clear()

    def _put_all(self, frames: Iterable[tuple[int, Tensor]]) -> None:
        """Frames in hand are still written when the method or the user stops the run."""
        queue: deque[Future[None]] = deque()
        with ThreadPoolExecutor(WRITERS) as pool:
            for t, image in frames:
                samples, ready = _fetch(self._target.quantise(image.detach()))
                queue.append(pool.submit(self._put, t, samples, ready))
                while queue and (len(queue) > QUEUED or queue[0].done()):
                    queue.popleft().result()
                self._target.check()
            for future in queue:
                future.result()

    def _put(self, t: int, samples: Tensor, ready: Callable[[], None]) -> None:
        alpha = self._inputs.shot.alpha(t) if self._target.alpha else None
        ready()
        self._target.put(t, samples, alpha, self._mark)

    def _publish(self) -> None:
        record, target = self._claim.record, self._target
        if not self._begun:
            self._begin()
            if target.missing(record.run, target.reel.times):
                with target.collecting():
                    pass
        self._check_inputs()
        self._keep_loss()
        numbers = target.reel.numbers
        rest = target.missing(record.run, range(len(numbers))) if isinstance(target, FrameFolder) else []
        record.finished = not any(first <= numbers[t] <= last for t in rest for first, last in record.ranges)
        self._report(Progress("Writing", 0, 1))
        target.publish(record, self._mark)
        if not (rest and self._work.has_work()):  # the shot's other frames will come from the same keyframes
            self._work.clear()
        self._report(Progress("Writing", 1, 1))

    def _check_inputs(self) -> None:
        before = self._claim.record.checked
        if list(self._inputs.digests(before, self._report)[1].values()) != list(before.values()):
            raise InputError(
                f"The files of {self._inputs.shot.name}, or its pictures or masks, changed during the run, so "
                f"{self._target.path} may mix old and new. Once they are final, run again with --overwrite."
            )

    def _keep_loss(self) -> None:
        if "loss" not in self.store:
            return
        from videocontrolnet.output.plots import save_loss_plot

        record = self._claim.record
        record.loss = [
            float(f"{value:.6g}") for value in self.store.load("loss")["loss"].tolist() if math.isfinite(value)
        ]
        record.write(self._work.record_file, self._work.folder)  # so that the plot is known as the run's
        self._work.spool.mkdir(exist_ok=True)
        with whole(self._target.plot_file, self._work.folder) as partial:
            save_loss_plot(record.loss, self._work.spool / "loss.svg")
            (self._work.spool / "loss.svg").replace(partial)


def _fetch(samples: Tensor) -> tuple[Tensor, Callable[[], None]]:
    """A copy on the CPU, and a call that waits until it is there: a GPU goes on with the next frame meanwhile."""
    copy = samples.to("cpu", non_blocking=samples.is_cuda)
    if not samples.is_cuda:
        return copy, lambda: None
    copied = torch.cuda.Event(blocking=True)
    copied.record(torch.cuda.current_stream(samples.device))
    return copy, copied.synchronize
