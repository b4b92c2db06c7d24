from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.terminal import progress_bars


def command(
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="A video (.mp4, .mov, .mkv), or a folder for frames.")
    ] = Path("demo.mp4"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an output that is not a demo's.")] = False,
) -> None:
    """Compare frame-by-frame generation with paint, on a generated shot.

    It uses the small bundled model, so it needs no download and no GPU.

    Example: vcn demo -o demo.mp4
    """
    from videocontrolnet.workflows.demo import demonstrate

    with progress_bars() as report:
        result = demonstrate(out, overwrite=overwrite, report=report)
    typer.echo(result.path)
