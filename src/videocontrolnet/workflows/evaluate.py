"""Scoring frames, wherever they are kept, against the shot that they were made from."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet import readers
from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.metrics.consistency import Estimate, Scores, measure
from videocontrolnet.output.record import Record
from videocontrolnet.output.side_file import SideFile
from videocontrolnet.progress import Report, ignore
from videocontrolnet.readers.derive.derived_shot import DerivedShot
from videocontrolnet.readers.derive.estimators import flow_estimator
from videocontrolnet.readers.files.flow_files import FLOWS, list_flows, read_flow
from videocontrolnet.readers.files.pictures import ImageFiles, Pictures, open_pictures
from videocontrolnet.readers.files.sequences import numbered_files, sequences
from videocontrolnet.settings import ShotSettings
from videocontrolnet.shot import Shot

FAR_OUT_OF_RANGE = 8  # a decoder overshoots [0, 1] a little; pictures in levels of 255 go past this

logger = logging.getLogger(__name__)


def evaluate(
    frames: str | Path | Sequence[Tensor] | Tensor | Shot,
    shot: Shot | str | Path,
    *,
    span: tuple[int, int] | None = None,
    shot_settings: ShotSettings | None = None,
    flow_files: str | Path | None = None,
    page: str | Path | None = None,
    overwrite: bool = False,
    report: Report = ignore,
) -> Scores:
    """Score a folder, a video, pictures [3,H,W] in [0, 1] or the shot's own colour against the shot's motion.

    `span` is the first and last frame number to score, or those that a shorter video or sequence holds. The endpoint
    error is that of `shot_settings.flow`, or of `flow_files`: a folder with a file for each pair of frames. `page`
    names an HTML report to write. Memory does not grow with the length.
    """
    settings = shot_settings or ShotSettings()
    own_colour = isinstance(frames, str | Path) and isinstance(shot, str | Path) and _same(frames, shot)
    shot = shot if isinstance(shot, Shot) else readers.open_shot(shot, settings)
    clip = _Clip(shot if own_colour else frames, shot, span)
    side_file = None if page is None else SideFile(Path(page), overwrite, [*shot.files, *clip.files])
    estimate = _estimator(settings) if flow_files is None else _given_flow(Path(flow_files), clip, settings)
    if not shot.exact_flow:
        logger.warning("%s has no exact motion of its own, so the figures are against an estimate.", shot.name)
    if "depth" not in shot.passes:
        logger.info("%s has no depth, so silhouettes count as surface, and ghosts and outline are left out.", shot.name)
    forward = shot.likeliest if isinstance(shot, DerivedShot) else shot.forward
    measurement = measure(clip.pictures(), shot, clip.times, forward, estimate, report)
    if side_file:
        from videocontrolnet.metrics.page import report_page

        numbers = [shot.numbers[t] for t in clip.times]
        side_file.write(report_page(measurement, f"{Path(clip.name).name} against {shot.name}", numbers))
    return measurement.scores


def _same(first: str | Path, second: str | Path) -> bool:
    return Path(first).resolve() == Path(second).resolve()


class _Clip:
    """Pictures, matched to a shot's frames."""

    def __init__(
        self, frames: str | Path | Sequence[Tensor] | Tensor | Shot, shot: Shot, span: tuple[int, int] | None
    ) -> None:
        self.shot = shot
        self.name = str(frames) if isinstance(frames, str | Path) else "The frames"
        self._source = open_pictures(frames) if isinstance(frames, str | Path) else frames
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

    def pictures(self) -> Iterator[Tensor]:
        source, (width, height) = self._source, self.shot.size
        is_video = isinstance(source, Pictures) and not isinstance(source, ImageFiles)
        padded = (3, height + height % 2, width + width % 2)  # H.264 has even sides
        for t in self.times:
            place = self.held.index(t)
            picture = source.colour(place) if isinstance(source, Shot) else source[place]
            if not isinstance(picture, Tensor) or picture.ndim != 3 or len(picture) != 3:
                raise InputError(f"{self.name}: give each frame as a tensor [3,H,W] in [0, 1].")
            if is_video and picture.shape == padded:
                picture = picture[:, :height, :width]
            if picture.shape != (3, height, width):
                raise InputError(
                    f"{self.name}: the size is {picture.shape[2]}x{picture.shape[1]}, but {self.shot.name} is "
                    f"{width}x{height}. Give frames made from this shot, at its own size."
                )
            if not picture.is_floating_point() or not picture.abs().max() <= FAR_OUT_OF_RANGE:
                raise InputError(f"{self.name}: frame {self.shot.numbers[t]} must hold finite floats in [0, 1].")
            yield picture.detach().float().cpu()


def _estimator(settings: ShotSettings) -> Estimate:
    estimate = flow_estimator(settings.flow)
    return lambda t, first, second: estimate(first, second)


def _given_flow(path: Path, clip: _Clip, settings: ShotSettings) -> Estimate:
    """Estimators number their files as they like, so a full set goes by order, and any other by number."""
    files, shot = _flow_files(path), clip.shot
    pairs = clip.times[:-1]
    whole = [times for times in (clip.held[:-1], pairs, range(len(shot) - 1)) if len(times) == len(files)]
    numbers = list(files)
    if whole and (numbers[-1] - numbers[0] == len(files) - 1 or numbers == [shot.numbers[t] for t in whole[0]]):
        by_time = dict(zip(whole[0], files.values(), strict=True))
    else:
        by_time = {t: files[shot.numbers[t]] for t in pairs if shot.numbers[t] in files}
    if (len(files) >= len(shot) and numbers[0] != shot.numbers[0]) or not by_time.keys() >= set(pairs):
        raise InputError(
            f"{path} has {len(files)} flow files, numbered {numbers[0]} to {numbers[-1]}, for {len(pairs)} pairs of "
            f"frames from {shot.numbers[pairs[0]]} on; give one for each pair, from a frame to the next."
        )

    def estimate(t: int, first: Tensor, second: Tensor) -> Tensor:
        flow, known = read_flow(by_time[t], settings.flow_encoding)
        if known.shape != first.shape[1:]:
            raise InputError(
                f"{by_time[t]} is {known.shape[1]}x{known.shape[0]}, but the frames are {shot.size[0]}x{shot.size[1]}; "
                "have the estimator save flow at the frames' size."
            )
        return torch.where(known, flow, torch.nan)

    return estimate


def _flow_files(path: Path) -> dict[int, Path]:
    """A folder's flow, or the sequence of one file. Estimators put coloured PNG pictures beside their flow."""
    if path.is_file():
        for numbered in sequences(path.parent, FLOWS):
            if path in numbered.files.values():
                return numbered.files
    floats = FLOWS - {".png"}
    return numbered_files(path, floats) if sequences(path, floats) else list_flows(path)
