"""Messages and progress, on stderr. Users' text is shown as it is, never as markup."""

import json
import logging
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from time import monotonic
from typing import Literal

from rich import progress as bars
from rich.console import Console

from videocontrolnet.progress import Progress, Report, ignore

ProgressStyle = Literal["bars", "json", "none"]
LINE_SECONDS = 15  # between plain lines, when stderr is a log
SPARKS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH = 24

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(text: str, style: str | None = None) -> None:
    _console.print(text, style=style, soft_wrap=True)


def explain(error: Exception) -> str:
    """A fault in the user's words."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


def leads() -> bool:
    """Whether this process speaks for its team: under torchrun only the first one does."""
    return os.environ.get("RANK", "0") == "0"


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {record.getMessage()}", "yellow")
        elif leads():
            say(record.getMessage())


def sparkline(values: Sequence[float], width: int = SPARK_WIDTH) -> str:
    """The whole curve in at most `width` characters."""
    values = [value for value in values if math.isfinite(value)]
    if len(values) > width:
        values = [values[round(i * (len(values) - 1) / (width - 1))] for i in range(width)]
    low, high = min(values, default=0), max(values, default=0)
    return "".join(SPARKS[round((value - low) / (high - low or 1) * (len(SPARKS) - 1))] for value in values)


@dataclass
class _Stage:
    """A stage's pace, from its first report: a resumed stage does not start at nothing."""

    first: Progress
    last: Progress
    began: float
    losses: list[float] = field(default_factory=list)

    def status(self) -> str:
        done, total, spent = self.last.done, self.last.total, monotonic() - self.began
        parts = [f"{done:.0f}/{total:.0f}"]
        if done >= total:
            parts.append(f"in {timedelta(seconds=round(spent))}")
        elif done > self.first.done:
            parts.append(f"{timedelta(seconds=round(spent * (total - done) / (done - self.first.done)))} left")
        if self.losses:
            parts.append(f"loss {self.losses[-1]:.4g}")
        return "  ".join(parts)


class _Stages(dict[str, _Stage]):
    def advance(self, progress: Progress) -> _Stage:
        stage = self.get(progress.stage)
        if stage is None or progress.done < stage.last.done:
            stage = self[progress.stage] = _Stage(progress, progress, monotonic())
        stage.last = progress
        if progress.loss is not None:
            stage.losses.append(progress.loss)
        return stage


@contextmanager
def progress_bars(style: ProgressStyle = "bars") -> Iterator[Report]:
    """A report that shows each stage with the time left: as bars on a terminal, and as occasional lines in a log."""
    if style == "none" or not leads():
        yield ignore
    elif style == "json":
        yield _json_line
    elif not _console.is_terminal:
        yield _plain_lines()
    else:
        columns = [bars.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")]
        with bars.Progress(
            columns[0], bars.BarColumn(24), columns[1], console=_console, redirect_stdout=False, refresh_per_second=4
        ) as display:
            yield _live_bars(display)


def _json_line(progress: Progress) -> None:
    loss = {} if progress.loss is None else {"loss": progress.loss}
    sys.stderr.write(
        json.dumps({"stage": progress.stage, "done": progress.done, "total": progress.total} | loss) + "\n"
    )
    sys.stderr.flush()


def _plain_lines() -> Report:
    stages, said = _Stages(), dict[str, float]()

    def report(progress: Progress) -> None:
        stage, now = stages.advance(progress), monotonic()
        if progress.done >= progress.total or now - said.get(progress.stage, -math.inf) >= LINE_SECONDS:
            said[progress.stage] = now
            say(f"{progress.stage}: {stage.status()}")

    return report


def _live_bars(display: bars.Progress) -> Report:
    stages, tasks = _Stages(), dict[str, bars.TaskID]()

    def report(progress: Progress) -> None:
        stage = stages.advance(progress)
        if progress.stage not in tasks:
            tasks[progress.stage] = display.add_task(progress.stage, status="")
        status = f"{stage.status()} {sparkline(stage.losses)}"
        display.update(tasks[progress.stage], completed=progress.done, total=progress.total, status=status)

    return report
