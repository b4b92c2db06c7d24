"""The figures of one run beside its framewise baselines, for a short shot and for a long one."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import torch
from torch import Tensor

from benchmarks.keys import source_digest
from benchmarks.runs import Bench, Run
from videocontrolnet import Shot, evaluate
from videocontrolnet.metrics.consistency import detail_at
from videocontrolnet.metrics.transparency import over_grey
from videocontrolnet.models.features import DINO
from videocontrolnet.output.files import write_whole
from videocontrolnet.output.fingerprints import digest
from videocontrolnet.readers.files.sequences import numbered_files
from videocontrolnet.readers.files.stills import read_planes

JUDGED = 8  # frames of a long shot, for strangeness
RATIOS = ("flicker", "drift", "epe", "detail", "detail_worst", "ghosts", "outline")

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Case:
    run: Run
    baselines: tuple[Run, ...]  # with the run's seed; and for a long shot, with two others

    @classmethod
    def short(cls, run: Run) -> "Case":
        return cls(run, (run.framewise(),))

    @classmethod
    def long(cls, run: Run, length: int) -> "Case":
        judged, sampled = spread(length)
        return cls(run, (run.framewise(sampled), run.framewise(judged, 1), run.framewise(judged, 2)))


def spread(length: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Eight frames from end to end; and twelve, which are those and the middle of every other gap."""
    halves = [round(step * (length - 1) / (2 * JUDGED - 2)) for step in range(2 * JUDGED - 1)]
    return tuple(sorted({*halves[::2]})), tuple(sorted({*halves[::2], *halves[1::4]}))


def score(bench: Bench, case: Case) -> Figures:
    """The figures are kept beside the run's frames, under a digest of all that they come from."""
    folder, *baselines = map(bench.make, (case.run, *case.baselines))
    shot, is_long = bench.shot(case.run.shot), len(baselines) > 1
    features = bench.setup.feature_model or DINO

    def kept_in() -> Path:
        judge = source_digest(features, "--feature-model") if is_long else None
        return folder / f"scores-{digest([bench.code.scores, judge, *(each.name for each in baselines)])}.json"

    if (file := kept_in()).exists():
        return json.loads(file.read_text())
    figures = _long(folder, baselines, shot, features) if is_long else _short(folder, baselines[0], shot)
    figures["frames painted"] = bench.painted(case.run)
    write_whole(kept_in(), json.dumps(figures, indent=1).encode(), folder)  # anew, as DINOv2 may have been downloaded
    return figures


def _short(folder: Path, baseline: Path, shot: Shot) -> Figures:
    own, base = (asdict(evaluate(frames, shot)) for frames in (folder, baseline))
    steadiness = {f"{name} / own detail": _ratio(own[name], own["detail"]) for name in ("flicker", "drift")}
    return {name: _ratio(own[name], base[name]) for name in RATIOS} | steadiness


def _long(folder: Path, baselines: Sequence[Path], shot: Shot, features: str) -> Figures:
    scores = evaluate(folder, shot, framewise=baselines[1:], feature_model=features)
    own, base = (numbered_files(frames, {".png"}) for frames in (folder, baselines[0]))
    own_detail, base_detail = (_details({number: files[number] for number in base}, shot) for files in (own, base))
    return {
        "strangeness": scores.strangeness,
        "strangeness_worst": scores.strangeness_worst,
        "detail": _ratio(fmean(own_detail), fmean(base_detail)) if base_detail else None,
        "detail_worst": _ratio(scores.detail_worst, min(base_detail, default=None)),
        "flicker / own detail": _ratio(scores.flicker, scores.detail),
        "drift / own detail": _ratio(scores.drift, scores.detail),
        "identity_worst": max(scores.identity.values()) if scores.identity else None,
        "loop step": loop_step(list(own.values())),
    }


def _details(files: dict[int, Path], shot: Shot) -> list[float]:
    """Of the frames that have open surface, which the shot alone decides."""
    found = (detail_at(_read(file)[:3], shot, shot.index(number)) for number, file in files.items())
    return [detail for detail in found if detail is not None]


def loop_step(files: Sequence[Path]) -> float | None:
    """The mean change of a pixel from the last frame to the first, over the median from one frame to the next."""
    pictures = (over_grey(_read(file)) for file in (*files, files[0]))
    *steps, closing = (float((after - before).abs().mean()) for before, after in pairwise(pictures))
    return _ratio(closing, median(steps))


def _read(file: Path) -> Tensor:
    return torch.from_numpy(read_planes(file))


def _ratio(value: float | None, base: float | None) -> float | None:
    return value / base if value is not None and base else None
