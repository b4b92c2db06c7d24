"""camera.json, which the Blender extension writes beside the passes."""

import json
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.readers.derive.projection import Viewpoint
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.sequences import entries

NAME = "camera.json"
VERSION = 1


class CameraFile(NamedTuple):
    files: tuple[Path, ...]
    fps: Fraction | None
    views: dict[int, Viewpoint]  # by frame number
    clip_ends: dict[int, float]


def read_camera_file(*folders: Path) -> CameraFile:
    """From the first of the folders that has one; empty if none has."""
    named = (folder / name for folder in folders for name in sorted(entries(folder)[1], key=NAME.__ne__))
    file = next((each for each in named if each.name.lower() == NAME), None)
    if file is None:
        return CameraFile((), None, {}, {})
    try:
        record = json.loads(file.read_bytes())
        if not isinstance(record, dict) or "version" not in record:  # another program's
            return CameraFile((), None, {}, {})
        if str(record["version"]).removesuffix(".0") != str(VERSION):
            raise InputError(
                f"{file} is of version {record['version']}, which takes a newer videocontrolnet; upgrade, or rename "
                "the file if another program wrote it."
            )
        frames = {int(number): frame for number, frame in record["frames"].items()}
        fps = _rate(record["fps"]) if record.get("fps") else None
        if fps is not None and fps <= 0:
            raise ValueError("the frame rate is not positive")
        clip_ends = {number: float(frame["clip_end"]) for number, frame in frames.items() if frame.get("clip_end")}
        return CameraFile((file,), fps, {number: _view(frame) for number, frame in frames.items()}, clip_ends)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {file}: {cause}. Export it again, or remove it.") from error


def _rate(given: Any) -> Fraction:
    """A numerator and a denominator, or one number."""
    return Fraction(*(Fraction(str(part)) for part in (given if isinstance(given, list) else [given])))


def _view(frame: dict[str, Any]) -> Viewpoint:
    intrinsics = None if frame["intrinsics"] is None else _matrix(frame["intrinsics"], 3)
    if frame.get("to_world") is None:
        return Viewpoint(intrinsics)
    to_world = _matrix(frame["to_world"], 4)
    to_world[:3, :3] /= np.linalg.norm(to_world[:3, :3], axis=0)  # a scaled camera object sees the same
    return Viewpoint.posed(intrinsics, to_world)


def _matrix(values: Any, side: int) -> Array:
    matrix = np.array(values, np.float64).reshape(side, side)
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) == 0:
        raise ValueError("a matrix in it is singular or not finite")
    return matrix
