"""The one rule for what a command may replace.

- Never: an input, a folder, or a finished frame outside `--frames`.
- Unasked: an empty file, and what the same preview, check or demo command wrote and nobody has changed.
- With `--overwrite`: anything else under a name that is needed. Another run's unchanged frames go too.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from videocontrolnet.errors import OutputError
from videocontrolnet.output.provenance import untouched

if TYPE_CHECKING:  # these need torch, which not every command that writes a file does
    from videocontrolnet.output.record import Record
    from videocontrolnet.output.targets import Target

Obstacle = tuple[Path, str]  # something that only --overwrite may replace, and a clause that says what it is


def permit(needed: Sequence[Path], inputs: Iterable[Path], obstacles: Iterable[Obstacle], overwrite: bool) -> None:
    """Refuse, unless the `needed` files may be written."""
    for file in among(inputs, needed):
        raise OutputError(f"{file} is an input, and is never replaced; choose another output.")
    for file in filter(Path.is_dir, needed):
        raise OutputError(f"{file} is a folder, where a file is to be written; choose another output.")
    for file, clause in () if overwrite else obstacles:
        if file.is_symlink() or file.is_dir() or (file.exists() and file.stat().st_size):
            raise OutputError(f"{clause}. Choose another output, or give --overwrite to replace it.")


def permit_run(target: "Target", record: "Record", inputs: Iterable[Path], overwrite: bool) -> None:
    """The same for a run, which holds the target's lock."""
    for file, (first, last) in target.sweeping(record.run):
        if target.reel.leaves_out(first) or target.reel.leaves_out(last):
            raise OutputError(
                f"{file} is for frames {first}-{last}. A video is replaced whole, so those outside --frames would be "
                "lost; choose another output, or delete it first."
            )
    needed = [*target.products(), target.record_file, target.plot_file]
    permit(needed, inputs, _in_the_way(target, record), overwrite)


def obsolete(target: "Target", run: str, inputs: Iterable[Path]) -> list[Path]:
    """Other runs' frames that a permitted run deletes as it begins."""
    files = target.displaced(run)
    spared = among(inputs, files)
    return [file for file in files if file not in spared and untouched(file)]


def keep_apart(folder: Path, sequence: Iterable[Path]) -> None:
    """Refuse to write frames among numbered inputs, or into the folder that holds all of those."""
    holders = {file.parent.absolute() for file in sequence}
    if holders and among([*holders, Path(os.path.commonpath(list(holders)))], [folder]):
        raise OutputError(f"{folder} holds inputs of this run; write the frames to a folder of their own.")


def among(inputs: Iterable[Path], files: Iterable[Path]) -> set[Path]:
    """Which of the files are inputs, under whatever name."""
    present = [file for file in files if file.exists()]
    identities = {_identity(file) for file in inputs if file.exists()} if present else set()
    return {file for file in present if _identity(file) in identities}


def _identity(file: Path) -> object:
    """On some network and cloud drives, Windows gives every file the number 0."""
    stat = file.stat()
    return (stat.st_dev, stat.st_ino) if stat.st_ino else file.resolve()


def _in_the_way(target: "Target", record: "Record") -> Iterator[Obstacle]:
    published, working = target.records()
    earlier = [each for each in (published, working) if each]
    begun = any(each.run == record.run for each in earlier)
    if not (earlier and all(each.command == "demo" for each in (record, *earlier))):
        if working and working.run != record.run and target.work.has_work():
            yield target.work.folder, f"{target.path} is an unfinished run {record.difference(working)}"
        for file in target.others(record.run, begun):
            if published and published.run != record.run:
                yield file, f"{target.path} is from a run {record.difference(published)}"
            else:
                yield file, f"{file} is from another run"
    users = target.users(record.run, begun)
    if published is None:
        users.append(target.record_file)
    if record.settings["method"] == "noise-opt" and not any(each.loss for each in earlier):
        users.append(target.plot_file)
    for file in users:
        yield file, f"{file} is there already, and is not as a run left it"
