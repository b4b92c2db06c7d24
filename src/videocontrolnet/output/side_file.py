"""A text file that a command writes beside its result."""

from collections.abc import Iterable
from pathlib import Path

from videocontrolnet.errors import OutputError
from videocontrolnet.output.files import write_whole, writing


class SideFile:
    """Refused before the work if it would harm a file, and written whole after it."""

    def __init__(self, path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
        self._path, self._overwrite = path, overwrite
        if path.is_dir():
            raise OutputError(f"{path} is a folder; name a file to write.")
        if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
            raise OutputError(f"{path} is an input, and is never replaced; name another file.")
        self._check()
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, text: str) -> None:
        self._check()
        write_whole(self._path, text.encode(errors="replace"))

    def _check(self) -> None:
        if not self._overwrite and (self._path.exists() or self._path.is_symlink()):
            raise OutputError(f"{self._path} is there already; name another file, or give --overwrite to replace it.")
