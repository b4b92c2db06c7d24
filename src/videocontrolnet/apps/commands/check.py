from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.terminal import progress_bars
from videocontrolnet.settings import ShotSettings


def command(
    shot: Annotated[Path, typer.Argument(metavar="SHOT", help="A folder of passes or pictures, or a video file.")],
    shot_settings: ShotSettings,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw colour, controls, flow and visibility.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write flow, visible, depth, cut and frames as arrays.")
    ] = None,
    whole: Annotated[bool, typer.Option("--all", help="Read every frame's pixels, however long it takes.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that this command did not write.")
    ] = False,
) -> None:
    """Say what a shot holds, what will be derived, and what is wrong with it. Loads no model.

    Example: vcn check shot --sheet sheet.png
    """
    from videocontrolnet.readers import open_shot
    from videocontrolnet.workflows.check import exports
    from videocontrolnet.workflows.check.findings import examine

    opened = open_shot(shot, shot_settings)
    sheet_file = exports.check_target(sheet, ".png", opened, overwrite) if sheet else None
    export_file = exports.check_target(export, ".npz", opened, overwrite) if export else None
    with progress_bars("bars") as report:
        findings = examine(opened, whole or export is not None, report)
        if sheet_file:
            exports.write_sheet(opened, findings.pairs or [0], sheet_file)
        if export_file:
            exports.write_arrays(opened, export_file, report)
    typer.echo(findings)
