"""Tracking files of MOTChallenge, KITTI and Virtual KITTI, in one set of conventions."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from videocontrolnet.errors import InputError

COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A\b)")  # but not a spreadsheet's error, such as #VALUE!
MAX_BYTES = 512 * 2**20
MOT_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score")
KITTI_COLUMNS = ("frame", "id", "label", "truncated", "occluded", "alpha", "left", "top", "right", "bottom")
VKITTI2_COLUMNS = ("frame", "camera", "id", "left", "right", "top", "bottom", "pixels", "truncation", "occupancy")
EXTENTS = (("right", "bottom"), ("width", "height"))
SYNONYMS = {
    "frame": "frameid framenumber frameindex",
    "id": "tid trackid objectid targetid",
    "camera": "cameraid",
    "label": "type class classid",
    "left": "l bbleft bboxleft x1 xmin",
    "top": "t bbtop bboxtop y1 ymin",
    "right": "r bbright bboxright x2 xmax",
    "bottom": "b bbbottom bboxbottom y2 ymax",
    "width": "w bbwidth bboxwidth",
    "height": "h bbheight bboxheight",
    "score": "conf confidence flag",
    "truncation": "truncationratio",
    "occupancy": "occupancyratio",
}
COLUMN_NAMES = {synonym: name for name, synonyms in SYNONYMS.items() for synonym in synonyms.split()}
LAYOUTS = "MOTChallenge (frame, id, left, top, width, height, ...), KITTI tracking or Virtual KITTI"

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom edges in pixels."""


class Layout(Enum):
    MOT = "MOTChallenge"
    KITTI = "KITTI"
    VKITTI = "Virtual KITTI"


class Box(NamedTuple):
    frame: int  # as the file numbers it
    track: int
    corners: Corners
    label: str | None = None  # in lower case; MOTChallenge's classes are numbers
    score: float = 1.0  # in MOTChallenge truth, 0 says to leave the box out
    hard: bool = False  # too truncated or occluded to be scored


@dataclass(frozen=True)
class Tracks:
    name: str
    layout: Layout
    boxes: tuple[Box, ...]
    first: int  # the number of the video's first frame: the layout's custom, unless the file shows otherwise
    frames: tuple[int, ...] | None = None  # those that were looked at, if that is known


def read_tracks(path: Path, camera: int = 0) -> Tracks:
    """A tracker's result or the truth. `camera` picks one of Virtual KITTI 2's two."""
    boxes, layout = [], Layout.MOT
    classes: dict[int, str] | None = None
    for line, layout, row in _rows(path):
        try:
            box = _box(row, layout)
            if "camera" in row:
                if _whole(row, "camera") != camera:
                    continue
                classes = _vkitti2_classes(path) if classes is None else classes
                box = box._replace(label=classes.get(box.track, "car"))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}. Mend that line; it is read as {layout.value}.") from None
        boxes.append(box)
    from_zero = layout != Layout.MOT or any(box.frame == 0 for box in boxes)
    return Tracks(str(path), layout, tuple(boxes), 0 if from_zero else 1)


def motchallenge_text(tracks: Tracks) -> str:
    """The tracks as a MOTChallenge result file, whose frames count from 1."""
    lines = []
    for frame, track, (left, top, right, bottom), _, score, _ in tracks.boxes:
        place = f"{left:.2f},{top:.2f},{right - left:.2f},{bottom - top:.2f}"
        lines.append(f"{frame - tracks.first + 1},{track},{place},{score:.3f},-1,-1,-1\n")
    return "".join(lines)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The numbered lines that hold something, as fields."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; give a tracking file of {LAYOUTS}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB; give the tracks of one sequence.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; give a tracking file of {LAYOUTS}, saved as UTF-8.") from None
    for number, line in enumerate(text.splitlines(), 1):
        try:
            fields = [] if COMMENT.match(line) else _fields(line)
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}. Give a tracking file of {LAYOUTS}.") from None
        if any(fields):
            yield number, fields


def _fields(line: str) -> list[str]:
    """A line that is not separated by commas may have them as decimal marks, as spreadsheets write in Europe."""
    if ";" not in line and line.count(",") >= 5 and not re.search(r"\d\s+-?\d", line):
        fields = next(csv.reader([line], skipinitialspace=True))
    else:
        fields = line.replace(",", ".").split(";" if ";" in line else "\t" if "\t" in line else None)
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _rows(path: Path) -> Iterator[tuple[int, Layout, dict[str, str]]]:
    """Each row by column name. The first line says which layout it is: by its names, or else by its shape."""
    columns: tuple[str, ...] = ()
    header = None
    for line, fields in _lines(path):
        if not columns:
            header = fields if all(math.isnan(_number(field)) for field in fields[:3]) else None
            layout, columns = _named_columns(fields) if header else _usual_columns(fields)
            if not any({"frame", "id", "left", "top", *extent} <= set(columns) for extent in EXTENTS):
                raise InputError(f"{path}, line {line}: {' '.join(fields)[:80]!r} is no row or header of {LAYOUTS}.")
            count = len(fields)
        if layout == Layout.MOT and len(fields) != count:  # nothing else would show that its columns have slipped
            raise InputError(f"{path}, line {line}: it has {len(fields)} fields, and the first has {count}. Mend it.")
        if fields != header and fields != [str(place) for place in range(count)]:  # as pandas names columns
            yield line, layout, dict(reversed(list(zip(columns, fields, strict=False))))


def _named_columns(header: list[str]) -> tuple[Layout, tuple[str, ...]]:
    plain = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in header]
    names = [COLUMN_NAMES.get(name, name) for name in plain]
    if "left" not in names:  # beside a left and a top, x and y are MOTChallenge's world coordinates
        names = [{"x": "left", "y": "top"}.get(name, name) for name in names]
    if "camera" in names or "occupr" in names:
        return Layout.VKITTI, tuple(names)
    return Layout.KITTI if "occluded" in names and "right" in names else Layout.MOT, tuple(names)


def _usual_columns(row: list[str]) -> tuple[Layout, tuple[str, ...]]:
    if len(row) >= 17 and math.isnan(_number(row[2])):
        return Layout.VKITTI if len(row) == 25 else Layout.KITTI, KITTI_COLUMNS
    if len(row) == 11 and row[-1].lower() in ("true", "false"):
        return Layout.VKITTI, VKITTI2_COLUMNS
    if len(row) > 10:
        return Layout.MOT, ()
    return Layout.MOT, (*MOT_COLUMNS, "label") if len(row) in (8, 9) else MOT_COLUMNS[: len(row)]


def _box(row: dict[str, str], layout: Layout) -> Box:
    left, top = _value(row, "left"), _value(row, "top")
    if "right" in row and "bottom" in row:
        past = 1 if layout == Layout.VKITTI else 0  # its boxes include their last pixel
        right, bottom = _value(row, "right") + past, _value(row, "bottom") + past
    else:
        right, bottom = left + _value(row, "width"), top + _value(row, "height")
    if right < left or bottom < top:
        raise ValueError(f"the box has a negative size, {right - left:g} by {bottom - top:g}")
    if (frame := _whole(row, "frame")) < 0:
        raise ValueError(f"the frame is {frame}")
    score = _value(row, "score") if "score" in row else 1.0
    return Box(frame, _whole(row, "id"), (left, top, right, bottom), _label(row), score, _hard(row, layout))


def _label(row: dict[str, str]) -> str | None:
    label = row.get("label", "-1").lower()
    if math.isnan(number := _number(label)):
        return label
    return f"{number:g}" if number >= 0 else None


def _hard(row: dict[str, str], layout: Layout) -> bool:
    if layout == Layout.KITTI:
        return _value(row, "truncated") >= 1 or _value(row, "occluded") > 2
    # Version 1.3.1 labels such boxes DontCare; version 2 gives the fractions alone.
    return "occupancy" in row and (_value(row, "occupancy") < 0.5 or _value(row, "truncation") > 0.5)


def _vkitti2_classes(path: Path) -> dict[int, str]:
    """Each track's class, from the info.txt beside a bbox.txt. Without one, all are taken for cars."""
    info = path.with_name("info.txt")
    rows = [fields for _, fields in _lines(info)] if info.exists() else []
    return {int(row[0]): row[1].lower() for row in rows if len(row) > 1 and row[0].isdecimal()}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _value(row: dict[str, str], name: str) -> float:
    if name not in row:
        raise ValueError(f"the row ends before its {name}")
    if not math.isfinite(value := _number(row[name])):
        raise ValueError(f"the {name} is {row[name][:40]!r}, not a number")
    return value


def _whole(row: dict[str, str], name: str) -> int:
    if not (value := _value(row, name)).is_integer():
        raise ValueError(f"the {name} is {value:g}, not a whole number")
    return int(value)
