from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.terminal import ProgressStyle, leads, progress_bars
from videocontrolnet.settings import ModelSettings, Settings, ShotSettings


def command(
    shot: Annotated[Path, typer.Argument(metavar="SHOT", help="A folder of passes or pictures, or a video file.")],
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="A video (.mp4, .mov, .mkv), or a folder for frames.")
    ],
    settings: Settings,
    model_settings: ModelSettings,
    shot_settings: ShotSettings,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Replace another run's output, or your files under the names needed. "
            "Frames outside --frames stay, and the same run still goes on where it was.",
        ),
    ] = False,
    progress: Annotated[
        ProgressStyle, typer.Option(help="How progress shows on stderr; json is one object a line.")
    ] = "bars",
) -> None:
    """Make a steady video of a shot from a prompt.

    If it is stopped, the same command goes on where it was.

    Example: vcn render shot --model mini --prompt "brick, grass, sunset" -o out.mp4
    """
    from videocontrolnet.team import Team
    from videocontrolnet.workflows.render import Renderer

    with Team.join() as team, progress_bars(progress) as report:
        renderer = Renderer(model_settings, shot_settings, team, report)
        result = renderer.render(renderer.open(shot), out, settings, overwrite)
    if leads():
        typer.echo(result.path)
