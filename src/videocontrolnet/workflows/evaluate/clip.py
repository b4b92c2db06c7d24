"""The pictures to be scored, wherever they are kept, and which of the shot's frames they are."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.output.record import Record
from videocontrolnet.readers.files.pictures import ImageFiles, Pictures, open_pictures
from videocontrolnet.readers.files.sequences import RUN_RECORD
from videocontrolnet.shot import Shot

FAR_OUT_OF_RANGE = 8  # a decoder overshoots [0, 1] a little; pictures in levels of 255 go past this

logger = logging.getLogger(__name__)


class Clip:
    """Pictures, matched to a shot's frames."""

    def __init__(
        self, frames: str | Path | Sequence[Tensor] | Tensor | Shot, shot: Shot, span: tuple[int, int] | None
    ) -> None:
        self.shot = shot
        self.name = str(frames) if isinstance(frames, str | Path) else "The frames"
        self._source = open_pictures(frames, shot.size) if isinstance(frames, str | Path) else frames
        self.files = self._source.files if isinstance(self._source, Pictures | Shot) else ()
        asked = None if span is None else range(shot.index(span[0]), shot.index(span[1]) + 1)
        self.held = self._held(asked)  # the shot's t of each picture
        self.times = self.held if asked is None else asked
        if len(self.times) < 2:
            raise InputError(f"{self.name}: scoring needs at least two frames; give more.")
        if self.times[0] not in self.held or self.times[-1] not in self.held:
            first, last = shot.numbers[self.held[0]], shot.numbers[self.held[-1]]
            raise SettingsError(f"{self.name} holds frames {first} to {last} only; give --frames within those.")
        if len(self.times) < len(shot):
            first, last = shot.numbers[self.times[0]], shot.numbers[self.times[-1]]
            logger.info("Scoring frames %d to %d of %s.", first, last, shot.name)

    def _held(self, asked: range | None) -> range:
        """Numbered files go by their numbers if the shot has those, and anything as long as the shot by order."""
        source, shot, count = self._source, self.shot, len(self._source)
        if count == len(shot):
            if isinstance(source, ImageFiles) and abs(source.numbers[0] - shot.numbers[0]) > 1:
                logger.warning("%s is numbered unlike %s; frames are paired in order.", self.name, shot.name)
            return range(count)
        if isinstance(source, ImageFiles | Shot) and source.numbers[0] in shot.numbers:
            start = shot.index(source.numbers[0])
            renumbered = asked is not None and len(asked) == count and source.numbers[0] <= 1
            if shot.numbers[start : start + count] == source.numbers and not renumbered:
                return range(start, start + count)
        for times in (self._recorded(), asked):
            if times is not None and len(times) == count:
                return times
        raise InputError(
            f"{self.name}: there are {count} frames, but {shot.name} has {len(shot)} ({shot.numbers[0]} to "
            f"{shot.numbers[-1]}). Check the shot, or say which frames they are with --frames A-B."
        )

    def _recorded(self) -> range | None:
        """The frames that a video's run record says it holds."""
        record = Record.read(Path(f"{self.name}.run.json")) if isinstance(self._source, Pictures) else None
        match record and record.output.get("frames"):
            case [first, last] if first in self.shot.numbers and last in self.shot.numbers:
                return range(self.shot.index(first), self.shot.index(last) + 1)
        return None

    @property
    def record(self) -> Record | None:
        """That of the run which made the pictures."""
        if not isinstance(self._source, Pictures):
            return None
        is_video = not isinstance(self._source, ImageFiles)
        return Record.read(Path(f"{self.name}.run.json") if is_video else self.files[0].with_name(RUN_RECORD))

    def planes(self, t: int) -> Tensor:
        """[3,H,W] the picture of the shot's frame t, or [4,H,W] if it has alpha."""
        source, (width, height) = self._source, self.shot.size
        picture = self._read(self.held.index(t))
        is_video = isinstance(source, Pictures) and not isinstance(source, ImageFiles)
        if is_video and picture.shape[1:] == (height + height % 2, width + width % 2):  # H.264 has even sides
            picture = picture[:, :height, :width]
        check_size(self.name, (picture.shape[2], picture.shape[1]), self.shot)
        if not picture.is_floating_point() or not picture.abs().max() <= FAR_OUT_OF_RANGE:
            raise InputError(f"{self.name}: frame {self.shot.numbers[t]} must hold finite floats in [0, 1].")
        return picture.detach().float().cpu()

    def _read(self, place: int) -> Tensor:
        source = self._source
        if isinstance(source, Pictures):
            return torch.from_numpy(source.planes(place))
        if isinstance(source, Shot):
            colour = source.colour(place)
            return torch.cat([colour, source.alpha(place)[None]]) if "alpha" in source.passes else colour
        picture = source[place]
        if not isinstance(picture, Tensor) or picture.ndim != 3 or len(picture) != 3:
            raise InputError(f"{self.name}: give each frame as a tensor [3,H,W] in [0, 1].")
        return picture


def check_size(name: str, size: tuple[int, int], shot: Shot) -> None:
    if tuple(size) != tuple(shot.size):
        raise InputError(
            f"{name}: the size is {size[0]}x{size[1]}, but {shot.name} is {shot.size[0]}x{shot.size[1]}. "
            "Give frames made from this shot, at its own size."
        )
