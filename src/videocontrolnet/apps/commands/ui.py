from pathlib import Path
from typing import Annotated

import typer


def command(
    shot: Annotated[
        Path | None, typer.Argument(metavar="[SHOT]", help="The shot to open. Default: the demo shot, with mini.")
    ] = None,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FOLDER", help="Where renders are kept.")] = Path(
        "vcn-renders"
    ),
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Default: the first free one from 7860.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in the web browser.")] = True,
) -> None:
    """Check a shot, try looks and render it on a web page, which only this computer can reach.

    Example: vcn ui --port 7860
    """
    from videocontrolnet.apps.page import serve

    serve(shot, out, port, browser, announce=lambda address: typer.echo(f"The page is at {address} (Ctrl-C stops it)."))
