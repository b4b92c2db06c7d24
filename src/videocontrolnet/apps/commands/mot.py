import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from videocontrolnet.apps.terminal import progress_bars
from videocontrolnet.errors import SettingsError

LABELS = {"mota": "MOTA", "motp": "MOTP (mean overlap)", "id_switches": "ID switches", "idf1": "IDF1"}


def command(
    source: Annotated[
        Path, typer.Argument(metavar="TRACKS_OR_VIDEO", help="A tracker's result, or a video or frames to track.")
    ],
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True tracks: MOTChallenge, KITTI or Virtual KITTI.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="What to score, such as car or person (default: the truth's)."),
    ] = None,
    offset: Annotated[
        int | None, typer.Option(metavar="N", help="Add this to the tracks' frame numbers to get the truth's.")
    ] = None,
    camera: Annotated[int, typer.Option(min=0, max=1, help="Which camera of Virtual KITTI 2.")] = 0,
    save_tracks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the tracks in MOTChallenge's format.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    detector: Annotated[
        str | None, typer.Option(metavar="PATH|HUB_ID", help="A DETR checkpoint (default: facebook/detr-resnet-50).")
    ] = None,
    device: Annotated[str | None, typer.Option(help="cuda, mps or cpu (default: the best there is).")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
) -> None:
    """Score object tracks with the CLEAR MOT figures. A video is tracked first, which needs the track extra.

    Example: vcn mot tracks.txt --truth gt.txt
    """
    if truth is None and save_tracks is None:
        raise SettingsError("Give --truth FILE to score the tracks, or --save-tracks FILE to write them.")

    from videocontrolnet.metrics.clear_mot import clear_mot, compare
    from videocontrolnet.metrics.track_files import motchallenge_text, read_tracks
    from videocontrolnet.output.side_file import SideFile
    from videocontrolnet.workflows.object_tracks import open_tracks

    true = None if truth is None else read_tracks(truth, camera)
    saved = None if save_tracks is None else SideFile(save_tracks, overwrite, [source, truth or source])
    with progress_bars() as report:
        found = open_tracks(source, true, kind, camera=camera, detector=detector, device=device, report=report)
    if saved:
        saved.write(motchallenge_text(found))
    if true is None:
        counts = {"tracks": len({box.track for box in found.boxes}), "boxes": len(found.boxes)}
        typer.echo(json.dumps({"path": str(save_tracks)} | counts) if as_json else save_tracks)
        return
    figures = asdict(clear_mot([compare(found, true, kind, offset)]))
    if as_json:
        typer.echo(json.dumps(figures))
        return
    for name, value in figures.items():
        text = "-" if value is None else f"{value:.2%}" if isinstance(value, float) else str(value)
        typer.echo(f"{LABELS.get(name, name.replace('_', ' ').capitalize()):<22}{text:>8}")
