"""Files that are there whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from videocontrolnet.errors import OutputError

PARTIAL = ".partial"


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Make room or choose a place you may write to; the same command goes on from here."
        raise OutputError(f"Cannot write {file}: {error.strerror or error}. {remedy}") from error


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
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(file: Path, content: bytes, scratch: Path | None = None, durable: bool = True) -> None:
    with whole(file, scratch, durable) as partial:
        partial.write_bytes(content)
