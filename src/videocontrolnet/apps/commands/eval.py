import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.terminal import progress_bars
from videocontrolnet.settings import Settings, ShotSettings

logger = logging.getLogger(__name__)


def command(
    pictures: Annotated[Path, typer.Argument(metavar="FRAMES_OR_VIDEO", help="Numbered frames, or a video.")],
    shot: Annotated[Path, typer.Option("--shot", metavar="SHOT", help="The shot that they were made from.")],
    shot_settings: ShotSettings,
    frames: Annotated[
        str | None, typer.Option(metavar="A-B", help="The shot's frames to score, or those that a short video holds.")
    ] = None,
    flow_files: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Another estimator's flow on these frames, a file a pair.")
    ] = None,
    framewise: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="For strangeness: a framewise render with another seed. Give two."),
    ] = None,
    feature_model: Annotated[
        str | None,
        typer.Option(metavar="PATH|HUB_ID", help="The DINOv2 for strangeness (default: facebook/dinov2-small)."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write plots, a flicker heat map and a space-time slice.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the report if it exists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
) -> None:
    """Measure flicker, drift, endpoint error, sharpness, strangeness and identity against a shot's true motion.

    --flow picks the estimator whose endpoint error is measured. Give the shot as FRAMES too, to score its own colour.

    Example: vcn eval out --shot shot --report report.html
    """
    from videocontrolnet.readers.files.pictures import VIDEOS
    from videocontrolnet.workflows.evaluate import evaluate

    with progress_bars() as progress:
        scores = evaluate(
            pictures,
            shot,
            span=Settings(frames=frames).frames,  # type: ignore[arg-type]
            shot_settings=shot_settings,
            flow_files=flow_files,
            framewise=framewise or (),
            feature_model=feature_model,
            page=report,
            overwrite=overwrite,
            report=progress,
        )
    if pictures.suffix.lower() in VIDEOS:
        logger.info("A video's compression adds to flicker and drift; to compare methods, score folders of frames.")
    if as_json:
        typer.echo(json.dumps({"frames": str(pictures)} | asdict(scores)))
        return
    for name, value, meaning in scores.table():
        typer.echo(f"{name:<18}{value:>8}  {meaning}")
