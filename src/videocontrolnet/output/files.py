"""Files that are there whole or not at all."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from videocontrolnet.errors import OutputError

PARTIAL = ".partial"
IN_USE = (5, 32)  # Windows' errors on replacing, and on moving or deleting, a file that is open
PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)  # seconds between tries


def check_name(path: Path) -> None:
    """Windows takes a colon for a hidden stream of another file, and refuses the rest with no word of why."""
    if os.name == "nt" and (found := re.search(r'[<>:"|?*]', str(path).removeprefix(path.drive))):
        raise OutputError(f"{path} has a {found[0]} in it, which Windows allows in no name; choose another output.")


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Close the program that has it open," if _in_use(error) else "Make room"
        raise OutputError(
            f"Cannot write {file}: {error.strerror or error}. {remedy} or choose a place you may write to; "
            "the same command goes on from here."
        ) from error


def patiently(change: Callable[[], object]) -> None:
    """Make a change that Windows refuses while a file is open, as virus scanners and thumbnailers briefly keep it."""
    for pause in (*PAUSES, None):
        try:
            change()
            return
        except OSError as error:
            if pause is None or not _in_use(error):
                raise
            time.sleep(pause)


def delete(file: Path) -> None:
    with writing(file):
        patiently(lambda: file.unlink(missing_ok=True))


@contextmanager
def whole(file: Path, scratch: Path | None = None, durable: bool = True) -> Iterator[Path]:
    """A path in `scratch` (default: beside the file) to write, which takes the file's place if all goes well.

    A durable file is on the disk before it has its name, so that a power cut cannot leave it empty.
    """
    partial = (scratch or file.parent).absolute() / f"{os.urandom(8).hex()}{PARTIAL}"
    with writing(file):
        try:
            yield partial
            if durable:
                with partial.open("rb+") as stream:
                    os.fsync(stream.fileno())
            patiently(lambda: partial.replace(file))
        finally:
            partial.unlink(missing_ok=True)


def write_whole(file: Path, content: bytes, scratch: Path | None = None, durable: bool = True) -> None:
    with whole(file, scratch, durable) as partial:
        partial.write_bytes(content)


def _in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in IN_USE
