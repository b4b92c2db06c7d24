"""A result beside its source, in one video that a browser can play: two players would drift apart."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.geometry.controls import control_image, inverse_depth_range
from videocontrolnet.geometry.warping import resize
from videocontrolnet.output import video
from videocontrolnet.output.provenance import Mark
from videocontrolnet.output.targets import Reel
from videocontrolnet.progress import Progress, Report
from videocontrolnet.readers.fields import size_within
from videocontrolnet.readers.files.pictures import open_pictures
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Shot

PIXELS = 960 * 540  # of each side, at most


def write_comparison(shot: Shot, settings: Settings, result: Path, file: Path, report: Report) -> None:
    """The source is the shot's colour, or else its depth."""
    reel, size = Reel.of(shot, settings), size_within(shot.size, PIXELS)

    depths = inverse_depth_range(shot.depth(reel.times[0])) if "depth" in shot.passes else (0.0, 0.0)

    def source(t: int) -> Tensor:
        if "colour" in shot.passes:
            return resize(shot.colour(t), size)
        return control_image(shot, t, "depth", size, depths)

    def frames() -> Iterator[Tensor]:
        for done, (t, made) in enumerate(zip(reel.times, open_pictures(result, shot.size), strict=True)):
            report(Progress("Preparing the player", done, len(reel.times)))
            made = made[:, : shot.size[1], : shot.size[0]]  # H.264 pads an odd size
            yield video.quantise(torch.cat([source(t), resize(made, size)], 2), "h264")

    coded = file.with_suffix(".mov")
    video.code_segment(coded, frames(), (2 * size[0], size[1]), reel.fps, "h264", alpha=False)
    video.join_segments(file, file.suffix, [coded], reel.fps, "h264", reel.span[0], None, Mark(composite=True))
    coded.unlink()
