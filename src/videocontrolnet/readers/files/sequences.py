"""Finding numbered files, and refusing a numbering that cannot be a shot's."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from videocontrolnet.errors import InputError
from videocontrolnet.output.provenance import NO_RUN, stamped_run
from videocontrolnet.settings import MAX_FRAMES, MAX_SIDE

logger = logging.getLogger(__name__)

DIGITS = re.compile(r"([0-9]+)")
MINUS = re.compile(r"(.*)-(#[^#]*)")  # a hyphen before a pattern's frame number
STRAY = (".", "__MACOSX", "@eaDir", "~$")
RUN_RECORD = "run.json"  # marks a folder of our own output, which users often put inside the shot's


@dataclass(frozen=True, eq=False)
class Numbered:
    """Files in one folder whose names differ only in the frame number."""

    pattern: Path  # with # for the number
    files: dict[int, Path]  # by ascending number

    @property
    def first(self) -> Path:
        return next(iter(self.files.values()))


def entries(folder: Path) -> tuple[list[Path], list[str]]:
    """A folder's subfolders and the names of its files, without what operating systems leave there."""
    try:
        with os.scandir(folder) as scan:
            found = sorted((entry.name, entry.is_dir()) for entry in scan if not entry.name.startswith(STRAY))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return [folder / name for name, is_dir in found if is_dir], [name for name, is_dir in found if not is_dir]


def subfolders(folder: Path) -> list[Path]:
    """Those that could hold input."""
    return [sub for sub in entries(folder)[0] if os.access(sub, os.R_OK | os.X_OK) and not (sub / RUN_RECORD).exists()]


def walk(folder: Path, levels: int) -> Iterator[Path]:
    yield folder
    for sub in subfolders(folder) if levels else ():
        yield from walk(sub, levels - 1)


def sequences(folder: Path, suffixes: Collection[str]) -> list[Numbered]:
    """Every sequence of files with these suffixes but our previews, longest first. A file with no number is frame 1."""
    families: dict[tuple[str, ...], list[tuple[list[str], Path]]] = defaultdict(list)
    for name in entries(folder)[1]:
        stem, dot, suffix = name.rpartition(".")
        if dot + suffix.lower() in suffixes:
            parts = DIGITS.split(stem)
            families[(*parts[::2], suffix.lower())].append((parts, folder / name))
    found = [each for family in families.values() for each in _split(family) if _run_of(each.first) != NO_RUN]
    return sorted(_signed(found), key=lambda numbered: -len(numbered.files))


def is_output(file: Path) -> bool:
    """Whether one of our runs wrote this frame or video."""
    return _run_of(file) is not None or file.with_name(f"{file.name}.{RUN_RECORD}").exists()


def _run_of(file: Path) -> str | None:
    try:
        return stamped_run(file) if file.suffix.lower() in (".png", ".exr") else None
    except OSError as error:
        raise damaged(file, error.strerror) from error


def _signed(found: list[Numbered]) -> list[Numbered]:
    """A hyphen is a minus sign where it parts nothing, as in f.-003 and -003, or if f-001 leads on to f0000."""
    by_pattern = {numbered.pattern: numbered.files for numbered in found}
    for numbered in found:
        if (parts := MINUS.fullmatch(numbered.pattern.name)) and 0 not in numbered.files:
            pattern = numbered.pattern.with_name(parts[1] + parts[2])
            rest = by_pattern.get(pattern, {})
            if parts[1][-1:] in ("", ".", "_", "-") or (0 in rest and 1 in numbered.files):
                negative = {-number: file for number, file in reversed(by_pattern.pop(numbered.pattern).items())}
                by_pattern[pattern] = dict(sorted((negative | rest).items()))
    return [Numbered(pattern, files) for pattern, files in by_pattern.items()]


def _split(family: list[tuple[list[str], Path]]) -> Iterator[Numbered]:
    """The last number that varies is the frame's, unless it keeps step with an earlier one, as in 0007_0008_flow."""
    places = range(1, len(family[0][0]), 2)
    if not places:
        yield from (Numbered(file, {1: file}) for _, file in family)
        return
    varying = [i for i in places if len({parts[i] for parts, _ in family}) > 1] or _lone_places(family[0][0])
    counters = [i for i in varying if len({int(parts[i]) - int(parts[varying[-1]]) for parts, _ in family}) == 1]
    groups: dict[Path, dict[int, Path]] = defaultdict(dict)
    for parts, file in family:
        stem = "".join("#" if i in counters else part for i, part in enumerate(parts))
        files, number = groups[file.with_name(stem + file.suffix.lower())], int(parts[counters[0]])
        if number in files:
            raise InputError(f"{files[number]} and {file.name} are both frame {number}; remove one.")
        files[number] = file
    yield from (Numbered(pattern, dict(sorted(files.items()))) for pattern, files in groups.items())


def _lone_places(parts: list[str]) -> list[int]:
    last = len(parts) - 2
    pair = last > 1 and len(parts[last]) == len(parts[last - 2]) and abs(int(parts[last]) - int(parts[last - 2])) == 1
    return [last - 2, last] if pair and parts[last - 1] in "_-" else [last]


def numbered_files(folder: Path, suffixes: Collection[str]) -> dict[int, Path]:
    """A folder's one sequence, by ascending number. Lone files beside it, such as a contact sheet, are left out."""
    found = sequences(folder, suffixes)
    if not found:
        raise InputError(f"{folder} has no {', '.join(sorted(suffixes))} files; give a folder of numbered frames.")
    if len(found) > 1 and (len(found[1].files) > 1 or len(found[0].files) == 1):
        names = ", ".join(numbered.pattern.name for numbered in found[:6])
        raise InputError(f"{folder} holds several sequences ({names}); keep one in the folder, or name a file of it.")
    for lone in found[1:]:
        logger.info("Leaving out %s, which is not named like %s.", lone.first.name, found[0].pattern.name)
    return found[0].files


def spans(numbers: Iterable[int]) -> str:
    """Such as "-8 to -6, 1-3, 7", cut short if long."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join([_span(*run) for run in runs[:8]] + ["..."] * (len(runs) > 8))


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}{'-' if first >= 0 else ' to '}{last}"


def even_step(numbers: Sequence[int]) -> int:
    """The step of three or more evenly spaced numbers, else 1."""
    steps = {b - a for a, b in pairwise(numbers)}
    return steps.pop() if len(steps) == 1 and len(numbers) > 2 else 1


def check_numbering(files: dict[int, Path], step: int = 1) -> None:
    check_length(next(iter(files.values())).parent, len(files))
    for a, b in pairwise(files):
        if b != a + step:
            missing = f"Frame {a + 1} is" if b == a + 2 else f"Frames {_span(a + 1, b - 1)} are"
            raise InputError(
                f"{missing} missing between {files[a]} and {files[b].name}: the numbering has a gap. "
                "Render what is missing, or put each unbroken run in a folder of its own."
            )


def check_matching(what: str, files: dict[int, Path], needed: Sequence[int], allowed: Collection[int]) -> None:
    """Refuse a pass that lacks a needed frame, or has one that the rest of the shot has not."""
    missing, extra = set(needed) - set(files), set(files) - set(allowed)
    if missing or extra:
        fault = f"lacks frame {spans(missing)}" if missing else f"also has frame {spans(extra)}"
        raise InputError(
            f"The passes differ in length or numbering: {what} in {next(iter(files.values())).parent} {fault}. "
            f"It has {spans(files)} and the shot is {spans(allowed)}; give every pass the same frames."
        )


def check_length(path: Path, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"{path} has more frames than the limit of {MAX_FRAMES:,}; split it into shorter shots.")


def check_size(file: Path, width: int, height: int) -> tuple[int, int]:
    """The size that a header states, if it is one that may be allocated."""
    if min(width, height) < 1:
        raise damaged(file, f"its header gives a size of {width}x{height}")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{file} is {width}x{height}, past the limit of {MAX_SIDE} pixels a side; make it smaller.")
    return width, height


def damaged(file: Path, cause: object) -> InputError:
    return InputError(f"Cannot read {file}: {str(cause).rstrip('.')}. Write or copy the file again.")
