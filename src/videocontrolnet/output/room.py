"""Refusing a run that cannot fit on its disk."""

import shutil
from pathlib import Path

from videocontrolnet.errors import OutputError

# The least that a pixel of an opaque frame takes. A video's segments and the joined file are there at once.
PIXEL_BYTES = {"png": 0.5, "png16": 2.5, "exr": 1.5, "prores": 0.8, "h264": 0.005}


def frame_bytes(size: tuple[int, int], format: str, alpha: bool) -> int:
    """The least that a frame takes. With alpha that is nothing, since it may be empty."""
    return 0 if alpha else int(PIXEL_BYTES[format] * size[0] * size[1])


def require_room(folder: Path, needed: float, what: str, remedy: str = "choose an output on another disk") -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.is_dir())).free
    if needed > free:
        raise OutputError(
            f"{what} need at least {needed / 1e6:,.1f} MB, but the disk of {folder} has {free / 1e6:,.1f} MB free. "
            f"Make room, or {remedy}."
        )
