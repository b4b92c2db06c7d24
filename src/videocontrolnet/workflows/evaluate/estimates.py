"""The estimated flow whose endpoint error is measured: an estimator's, or that in files."""

from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.metrics.consistency import Estimate
from videocontrolnet.readers.derive.estimators import flow_estimator
from videocontrolnet.readers.files.flow_files import FLOWS, list_flows, read_flow
from videocontrolnet.readers.files.sequences import numbered_files, sequences
from videocontrolnet.settings import ShotSettings
from videocontrolnet.workflows.evaluate.clip import Clip


def estimator(settings: ShotSettings) -> Estimate:
    estimate = flow_estimator(settings.flow)
    return lambda t, first, second: estimate(first, second)


def given_flow(path: Path, clip: Clip, settings: ShotSettings) -> Estimate:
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
