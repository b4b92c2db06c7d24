import json
from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.options import command_line
from videocontrolnet.apps.shell import quoted
from videocontrolnet.apps.terminal import ProgressStyle, progress_bars
from videocontrolnet.errors import SettingsError
from videocontrolnet.settings import ModelSettings, Settings, ShotSettings

LOOKS = 4
SUFFIXES = {None: ".mp4", "h264": ".mp4", "prores": ".mov"}  # other formats are folders


def command(
    shot: Annotated[Path, typer.Argument(metavar="SHOT", help="A folder of passes or pictures, or a video file.")],
    settings: Settings,
    model_settings: ModelSettings,
    shot_settings: ShotSettings,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="FILE.png", help="The contact sheet. Each look is saved beside it.")
    ] = Path("looks.png"),
    prompt: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A prompt to try. Repeat for more.")] = None,
    seed: Annotated[list[int] | None, typer.Option(metavar="N", help="A seed to try. Repeat for more.")] = None,
    looks: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1000,
            metavar="N",
            help=f"Try N seeds, from --seed on. Default: {LOOKS}, unless you give a seed or several prompts.",
        ),
    ] = None,
    frame: Annotated[
        int | None, typer.Option(metavar="N", help="The frame to show. Default: the one that a render starts from.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the looks as one JSON object.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that are not a preview's.")] = False,
    progress: Annotated[ProgressStyle, typer.Option(help="How progress shows on stderr.")] = "bars",
) -> None:
    """Try several seeds or prompts on one frame, and see how long the shot will take.

    It prints the render command that gives the whole shot each look.

    Example: vcn preview shot --model mini --prompt "brick, grass, sunset" -o looks.png
    """
    seeds = _seeds(seed or [], settings.seed, looks, len(prompt or ()))

    from videocontrolnet.workflows.preview import preview_files, try_looks, variants
    from videocontrolnet.workflows.render import Renderer

    tries = variants(settings, prompt or (), seeds)
    with progress_bars(progress) as report:
        renderer = Renderer(model_settings, shot_settings, report=report)
        opened = renderer.open(shot)
        preview_files(out, len(tries), opened.files, overwrite)
        found = try_looks(renderer, opened, tries, frame)
    rows = [
        {"file": str(file), "seed": look.settings.seed, "prompt": look.settings.prompt}
        | {"command": render_command(shot, look.settings, model_settings, shot_settings, file.stem)}
        for file, look in zip(found.save(out, overwrite), found.looks, strict=True)
    ]
    if as_json:
        about = {"sheet": str(out), "frame": found.frame, "seconds": found.seconds, "estimate": found.estimate}
        typer.echo(json.dumps(about | {"looks": rows}))
        return
    typer.echo(f"{out} shows frame {found.frame}. {found.estimate}")
    for row in rows:
        typer.echo(f"\n{row['file']}\n  {row['command']}")


def output_name(stem: str, settings: Settings) -> str:
    return stem + SUFFIXES.get(settings.format, "")


def render_command(
    shot: Path, settings: Settings, model_settings: ModelSettings, shot_settings: ShotSettings, stem: str = "out"
) -> str:
    """To paste into a terminal."""
    path, out = (f"./{name}" if name.startswith("-") else name for name in (str(shot), output_name(stem, settings)))
    words = ["vcn", "render", path, *command_line(model_settings, shot_settings, settings)]
    return quoted([*words, "-o", out])


def _seeds(given: list[int], default: int, looks: int | None, prompts: int) -> list[int]:
    if len(given) > 1:
        if looks:
            raise SettingsError("--looks counts on from one --seed; give either it or several seeds.")
        return given
    first = given[0] if given else default
    return list(range(first, first + (looks or (1 if given or prompts > 1 else LOOKS))))
