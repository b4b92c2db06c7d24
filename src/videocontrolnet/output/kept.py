"""What one command has read of a large shot, kept in the user's cache folder for the next.

Nothing depends on it: an entry that is gone, or a folder that cannot be written, costs only the time to read again.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from videocontrolnet.errors import OutputError
from videocontrolnet.output.files import PARTIAL, whole

KEPT_BYTES = 2 << 30
KEPT_SHARE = 1 / 8  # of the free space
SUFFIX = ".kept"
SETTLED = 2.0  # seconds: some file systems give two writes within this time the same date


def kept_folder() -> Path | None:
    """The one that VCN_CACHE names, or else the system's. None if that variable is `off`."""
    named = os.environ.get("VCN_CACHE", "")
    system = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    usual = Path(system or ("~/Library/Caches" if sys.platform == "darwin" else "~/.cache"), "videocontrolnet")
    try:
        return None if named.lower() == "off" else Path(named or usual, "shots").expanduser()
    except RuntimeError:  # the user has no home
        return None


def settled(files: Sequence[Path], moment: float) -> bool:
    """Whether the files were last written so long before that moment that any later writing shows in their dates."""
    try:
        return all(max(stat.st_mtime, stat.st_ctime) < moment - SETTLED for stat in map(os.stat, files))
    except OSError:
        return False


def open_kept(key: str) -> IO[bytes] | None:
    if (folder := kept_folder()) is None:
        return None
    with suppress(OSError):
        os.utime(folder / f"{key}{SUFFIX}")
    try:
        return (folder / f"{key}{SUFFIX}").open("rb")
    except OSError:
        return None


def keep(key: str, content: IO[bytes]) -> None:
    """Copy a whole stream, if it fits once the entries that were used longest ago have gone."""
    if (folder := kept_folder()) is None:
        return
    with suppress(OSError, OutputError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _make_room(folder, content.seek(0, os.SEEK_END)):
            content.seek(0)
            with whole(folder / f"{key}{SUFFIX}") as partial, partial.open("wb") as stream:
                shutil.copyfileobj(content, stream)


def _make_room(folder: Path, size: int) -> bool:
    entries = {file: file.stat() for file in folder.iterdir() if file.suffix in (SUFFIX, PARTIAL)}
    used = sum(stat.st_size for stat in entries.values())
    room = min(KEPT_BYTES, (shutil.disk_usage(folder).free + used) * KEPT_SHARE)
    for file in sorted(entries, key=lambda file: entries[file].st_mtime) if size <= room else ():
        if used + size > room:
            file.unlink()
            used -= entries[file].st_size
    return size <= room
