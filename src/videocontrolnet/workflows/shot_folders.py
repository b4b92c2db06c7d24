"""Which folder of a data set is which shot's. The records there say, so that it holds each shot once as it grows."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from videocontrolnet.output.fingerprints import digest, files_digest
from videocontrolnet.output.record import Record
from videocontrolnet.shot import Shot

RUN_NAME = re.compile(r".+-[0-9a-f]{6}-seed\d+(\..+)?")


@dataclass
class _Holder:
    """What the records in a folder say of its shot."""

    places: set[str] = field(default_factory=set)
    contents: set[str] = field(default_factory=set)


def whole_path(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def place_of(path: str | Path) -> str:
    """Stands for where a shot lies, and does not show it."""
    return digest(os.path.normcase(whole_path(path)))


def shot_folders(paths: Sequence[Path], out: Path, open_shot: Callable[[Path], Shot]) -> dict[Path, Path]:
    """Each shot's folder within `out`: the one that was made from its path, or else from its files, or else a new one.

    By its path a shot is known after it changed, and by its files after it moved.
    """

    @cache
    def content(path: Path) -> str | None:
        try:
            return files_digest(sorted(open_shot(path).files))
        except Exception:  # its runs will say what is wrong with it
            return None

    holders, places = _holders(out), {place_of(path): path for path in paths}
    folders: dict[Path, Path] = {}
    unclaimed = []
    for folder in sorted(holders, key=lambda folder: (len(holders[folder].places), folder)):
        owners = (places[place] for place in sorted(holders[folder].places) if place in places)
        if owner := next((path for path in owners if path not in folders), None):
            folders[owner] = folder
        else:
            unclaimed.append(folder)
    for folder in unclaimed:
        namesakes = (path for path in paths if path not in folders and folder.name in (path.name, path.stem))
        if owner := next((path for path in namesakes if content(path) in holders[folder].contents), None):
            folders[owner] = folder
    taken = {_folded(folder) for folder in holders}
    for path, names in _names(paths).items():
        if path not in folders:
            folders[path] = next(name for name in names if _folded(name) not in taken)
            taken.add(_folded(folders[path]))
    return folders


def _holders(out: Path) -> dict[Path, _Holder]:
    holders: dict[Path, _Holder] = defaultdict(_Holder)
    for parent, folders, files in os.walk(out):
        for name in filter(RUN_NAME.fullmatch, (*folders, *files)):
            file = Path(parent, name) if name.endswith(".run.json") else Path(parent, name, "run.json")
            if record := Record.read(file):
                holder = holders[Path(parent).relative_to(out)]
                holder.places |= {str(record.shot["place"])} if "place" in record.shot else set()
                holder.contents |= set(map(str, record.checked.values()))
        folders[:] = [name for name in folders if not RUN_NAME.fullmatch(name)]
    return holders


def _names(paths: Sequence[Path]) -> dict[Path, Iterator[Path]]:
    """Each shot's names, best first: its own, with at least as many of its parents as tell it from the others."""
    stems = Counter(path.with_suffix("") for path in paths if path.name)
    parts = {
        path: (path.with_suffix("") if path.is_file() and stems[path.with_suffix("")] == 1 else path).parts[1:]
        for path in paths
    }
    tails = {path: [Path(*own[start:]) for start in reversed(range(len(own)))] for path, own in parts.items()}
    counts = Counter(_folded(tail) for each in tails.values() for tail in each)

    def names(path: Path) -> Iterator[Path]:
        yield from (tail for tail in tails[path] if counts[_folded(tail)] == 1)
        yield Path(f"{path.stem}-{place_of(path)}")

    return {path: names(path) for path in paths}


def _folded(name: Path) -> str:
    """Windows and macOS take names that differ in case for one."""
    return name.as_posix().casefold()
