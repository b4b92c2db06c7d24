"""A file that a command writes and that is no run's: a preview, a sheet, an export or a report."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from videocontrolnet.errors import OutputError
from videocontrolnet.output.files import check_name, whole, writing
from videocontrolnet.output.replacing import Obstacle, permit


class SideFile:
    """Refused before the work if it would harm a file, and written whole after it.

    `own` tells whether a file is as the same command wrote it, for a command that marks its files.
    """

    def __init__(
        self, path: Path, overwrite: bool, inputs: Iterable[Path], own: Callable[[Path], bool] | None = None
    ) -> None:
        self.path, self._overwrite, self._inputs, self._own = path.expanduser(), overwrite, tuple(inputs), own
        check_name(self.path)
        self._permit()
        place = next((folder for folder in self.path.absolute().parents if folder.exists()), self.path.parent)
        if not (place.is_dir() and os.access(place, os.W_OK)):
            raise OutputError(f"Cannot write {self.path}: {place} is no folder that you may write to; choose another.")

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """A path to write, which takes the file's place if all goes well."""
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with whole(self.path) as partial:
            yield partial
            self._permit()

    def write(self, content: str | bytes) -> None:
        with self.replacing() as partial:
            partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)

    def _permit(self) -> None:
        permit([self.path], self._inputs, self._in_the_way(), self._overwrite)

    def _in_the_way(self) -> Iterator[Obstacle]:
        if self._own is None:
            yield self.path, f"{self.path} is there already"
        elif not self._own(self.path):
            yield self.path, f"{self.path} is there already, and is not as this command left it"
