"""Where frames go: a folder of numbered files, or a video. Each knows which files are a run's and which the user's."""

from pathlib import Path

from videocontrolnet.errors import OutputError, SettingsError
from videocontrolnet.output import video
from videocontrolnet.output.files import check_name
from videocontrolnet.output.targets.base import Reel, Target
from videocontrolnet.output.targets.folder import FrameFolder
from videocontrolnet.output.targets.video_file import VideoFile

__all__ = ["FrameFolder", "Reel", "Target", "VideoFile", "target_for"]

OTHER_VIDEO = (".webm", ".avi", ".gif", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".mxf", ".ts", ".mts", ".3gp")


def target_for(out: Path, reel: Reel, format: str | None) -> Target:
    """The kind of output that a name asks for."""
    check_name(out)
    suffix = out.suffix.lower()
    if suffix in OTHER_VIDEO:
        raise OutputError(f"{out}: {suffix} cannot be written; name a .mp4, .mov or .mkv file, or a folder.")
    if suffix not in video.CONTAINERS:
        if format in video.CODINGS:
            raise SettingsError(
                f"--format {format} is video, but {out} names a folder; name a .mp4, .mov or .mkv file."
            )
        if out.exists() and not out.is_dir():
            raise OutputError(f"{out} is a file; name a folder for the frames, or a .mp4, .mov or .mkv file.")
        return FrameFolder(out, reel, format or "png")
    format = format or ("prores" if suffix == ".mov" else "h264")
    if format not in video.CODINGS:
        raise SettingsError(f"--format {format} writes a folder of frames, but {out} names a video; drop its suffix.")
    if format == "prores" and video.CONTAINERS[suffix] == "mp4":
        raise SettingsError(f"{out} cannot hold ProRes; name a .mov file.")
    if out.is_dir():
        raise OutputError(f"{out} is a folder; give the video another name.")
    return VideoFile(out, reel, format)
