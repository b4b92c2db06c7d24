"""The two framewise renders that strangeness is measured against."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.output.record import Record
from videocontrolnet.progress import Progress, Report
from videocontrolnet.readers.files.arrays import common_size
from videocontrolnet.readers.files.pictures import PICTURES
from videocontrolnet.readers.files.sequences import RUN_RECORD, numbered_files, spans
from videocontrolnet.readers.files.stills import read_planes
from videocontrolnet.workflows.evaluate.clip import Clip, check_size

logger = logging.getLogger(__name__)


class Baseline:
    """Two folders that hold the same frames, which may be any few of the shot's."""

    def __init__(self, folders: Sequence[str | Path], clip: Clip) -> None:
        if len(folders) != 2:
            raise SettingsError("Strangeness needs --framewise twice: two renders by --method framewise, a seed each.")
        paths = [Path(folder).expanduser() for folder in folders]
        self._clip, shot = clip, clip.shot
        self._first, self._second = (_frames_in(path, clip) for path in paths)
        self.files = [*self._first.values(), *self._second.values()]
        if odd := self._first.keys() ^ self._second.keys():
            raise InputError(f"Only one of {paths[0]} and {paths[1]} has frame {spans(odd)}; render the same in both.")
        self._times = [t for t in clip.times if shot.numbers[t] in self._first]
        if not self._times:
            scored = spans(shot.numbers[t] for t in clip.times)
            raise InputError(f"{paths[0]} has none of the frames that are scored, {scored}; render some of those.")
        _warn_if_unfair(clip.record, paths)

    def beside_clip(self, report: Report) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each frame that all three hold, the clip's picture and the two renders'."""
        for done, t in enumerate(self._times, 1):
            number = self._clip.shot.numbers[t]
            first, second = (torch.from_numpy(read_planes(files[number])) for files in (self._first, self._second))
            yield self._clip.planes(t), first, second
            report(Progress("Comparing with framewise", done, len(self._times)))


def _frames_in(folder: Path, clip: Clip) -> dict[int, Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give --framewise a folder of numbered frames.")
    files, shot = numbered_files(folder, PICTURES), clip.shot
    if unknown := files.keys() - set(shot.numbers):
        raise InputError(f"{folder} has frame {spans(unknown)}, which {shot.name} lacks; number them as the shot does.")
    check_size(str(folder), common_size(tuple(files.values())), shot)
    return files


def _warn_if_unfair(own: Record | None, folders: Sequence[Path]) -> None:
    """As far as the runs' records tell."""
    for folder in folders:
        if (record := Record.read(folder / RUN_RECORD)) is None:
            continue
        faults = [] if record.settings.get("method") == "framewise" else ["was not made by --method framewise"]
        if own is not None:
            differing = [name for name in ("model", "prompt") if record.settings.get(name) != own.settings.get(name)]
            faults += [f"has another --{name} than the frames" for name in differing]
            faults += ["has the frames' own --seed"] * (record.settings.get("seed") == own.settings.get("seed"))
        if faults:
            logger.warning("%s %s, so strangeness will mislead.", folder, " and ".join(faults))
