"""Scoring frames, wherever they are kept, against the shot that they were made from."""

import logging
import os
from collections.abc import Sequence, Sized
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from torch import Tensor

from videocontrolnet import readers
from videocontrolnet.metrics.consistency import Estimate, Measurement, measure
from videocontrolnet.metrics.identity import compared, identity
from videocontrolnet.metrics.scores import Scores
from videocontrolnet.metrics.strangeness import strangeness
from videocontrolnet.models.features import DINO, load_features
from videocontrolnet.output.side_file import SideFile
from videocontrolnet.progress import Report, ignore
from videocontrolnet.readers.cache import read_ahead
from videocontrolnet.readers.derive.derived_shot import DerivedShot
from videocontrolnet.settings import DECLARED, ShotSettings, expect, several
from videocontrolnet.shot import Motion, Shot
from videocontrolnet.workflows.evaluate.baseline import Baseline
from videocontrolnet.workflows.evaluate.clip import Clip
from videocontrolnet.workflows.evaluate.estimates import estimator, given_flow

logger = logging.getLogger(__name__)


def evaluate(
    frames: str | Path | Sequence[Tensor] | Tensor | Shot,
    shot: Shot | str | Path,
    *,
    span: tuple[int, int] | None = None,
    shot_settings: ShotSettings | None = None,
    flow_files: str | Path | None = None,
    framewise: Sequence[str | Path] = (),
    feature_model: str | Path | None = None,
    page: str | Path | None = None,
    overwrite: bool = False,
    report: Report = ignore,
) -> Scores:
    """Score a folder, a video, pictures [3,H,W] in [0, 1] or the shot's own colour against the shot's motion.

    `span` is the first and last frame number to score, or those that a shorter video or sequence holds. The endpoint
    error is that of `shot_settings.flow`, or of `flow_files`: a folder with a file for each pair of frames.
    Strangeness needs `framewise`, the folders of two such renders with other seeds, and loads DINOv2 or
    `feature_model`. `page` names an HTML report to write. Memory does not grow with the length.
    """
    expect("frames", frames, os.PathLike | Sized, "a path, pictures or a Shot")
    expect("shot", shot, Shot | str | os.PathLike, "a path or a Shot")
    expect("shot_settings", shot_settings, ShotSettings | None, "a ShotSettings")
    expect("overwrite", overwrite, bool, "True or False")
    for name, path in {"flow_files": flow_files, "feature_model": feature_model, "page": page}.items():
        expect(name, path, str | os.PathLike | None, "a path")
    span, framewise = DECLARED["frames"].accepted(span, "span"), several(framewise)
    settings = shot_settings or ShotSettings()
    own_colour = isinstance(frames, str | Path) and isinstance(shot, str | Path) and _same(frames, shot)
    shot = shot if isinstance(shot, Shot) else readers.open_shot(shot, settings)
    clip = Clip(shot if own_colour else frames, shot, span)
    baseline = Baseline(framewise, clip) if framewise or feature_model else None
    inputs = [*shot.files, *clip.files, *(baseline.files if baseline else ())]
    side_file = None if page is None else SideFile(Path(page), overwrite, inputs)
    estimate = estimator(settings) if flow_files is None else given_flow(Path(flow_files), clip, settings)
    if not shot.exact_flow:
        logger.warning("%s has no exact motion of its own, so the figures are against an estimate.", shot.name)
    if "depth" not in shot.passes:
        logger.info("%s has no depth, so silhouettes count as surface, and ghosts and outline are left out.", shot.name)
    strange = strangeness(baseline.beside_clip(report), load_features(str(feature_model or DINO))) if baseline else []
    measurement = _measure(clip, estimate, report)
    scores = replace(
        measurement.scores,
        strangeness=fmean(strange) if strange else None,
        strangeness_worst=max(strange, default=None),
        identity=_identity(clip),
    )
    if side_file:
        from videocontrolnet.metrics.page import report_page

        numbers = [shot.numbers[t] for t in clip.times]
        title = f"{Path(clip.name).name} against {shot.name}"
        side_file.write(report_page(replace(measurement, scores=scores), title, numbers))
    return scores


def _measure(clip: Clip, estimate: Estimate, report: Report) -> Measurement:
    """Each picture, and the motion that leads to it, are read on other threads while those before are scored."""
    shot, motions = clip.shot, dict[int, Motion]()
    forward = shot.likeliest if isinstance(shot, DerivedShot) else shot.forward

    def read(t: int) -> Tensor:
        picture = clip.planes(t)[:3]
        if t > clip.times[0]:
            motions[t - 1] = forward(t - 1)
        return picture

    return measure(read_ahead(read, clip.times, shot.size), shot, clip.times, motions.pop, estimate, report)


def _identity(clip: Clip) -> dict[int, float] | None:
    shot = clip.shot
    if "surface" not in shot.passes:
        return None
    if not shot.passes >= {"depth", "object_index"}:
        logger.info("%s lacks the depth or the Object Index pass, so identity is left out.", shot.name)
        return None
    return identity(((t, clip.planes(t)) for t in compared(clip.times)), shot) or None


def _same(first: str | Path, second: str | Path) -> bool:
    return Path(first).resolve() == Path(second).resolve()
