"""Digests that tell whether a run's inputs are the same, wherever they lie and whatever their dates."""

import hashlib
import json
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.shot import Shot

DIGITS = 16
SAMPLES, SAMPLE_BYTES = 64, 1 << 14
FILES_AT_ONCE = 64
MODEL_SUFFIXES = {".safetensors", ".bin", ".ckpt", ".pt", ".pth", ".json"}


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def stats_digest(files: Iterable[Path]) -> str:
    """Changes whenever a file is written, and at times when none is. While it stays, the files need not be read."""
    try:
        stats = [file.stat() for file in files]
    except OSError as error:
        raise _unreadable(error) from error
    return digest([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def files_digest(files: Sequence[Path], report: Report = ignore) -> str:
    """Of every byte."""
    digests: list[str] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), FILES_AT_ONCE):
            if len(files) > FILES_AT_ONCE:
                report(Progress("Checking inputs", start, len(files)))
            digests += pool.map(_file_digest, files[start : start + FILES_AT_ONCE])
    if len(files) > FILES_AT_ONCE:
        report(Progress("Checking inputs", len(files), len(files)))
    return digest(digests)


def sampled_digest(file: Path) -> str:
    """Of the length and of pieces throughout: enough for weights and coded video, where a change is never local."""
    size = file.stat().st_size
    found = hashlib.sha256(str(size).encode())
    with file.open("rb") as stream:
        for start in [*range(0, size, max(SAMPLE_BYTES, size // SAMPLES)), max(0, size - SAMPLE_BYTES)]:
            stream.seek(start)
            found.update(stream.read(SAMPLE_BYTES))
    return found.hexdigest()[:DIGITS]


def weights_digest(path: Path) -> str:
    """Of a checkpoint file, or of a model's folder and the folders of its parts."""
    if not path.is_dir():
        return sampled_digest(path) if path.is_file() else "missing"
    parts = [file for file in (*path.glob("*"), *path.glob("*/*")) if file.suffix in MODEL_SUFFIXES and file.is_file()]
    return digest([sampled_digest(file) for file in sorted(parts) if not file.name.endswith("run.json")])


def reading_digest(shot: Shot) -> str:
    """What a shot's files leave open, such as which layer was read; and all of a shot that has no files."""
    found = hashlib.sha256(repr((shot.numbers, tuple(shot.size))).encode())
    if not shot.files and type(shot).__reduce__ is not object.__reduce__:
        found.update(pickle.dumps(shot, protocol=4))  # it knows a short recipe for itself
    else:
        for tensor in _witnesses(shot):
            found.update(tensor.half().contiguous().numpy().tobytes())
    return found.hexdigest()[:DIGITS]


def _witnesses(shot: Shot) -> Iterator[Tensor]:
    if shot.files:
        if shot.exact_flow and "depth" in shot.passes:
            yield shot.depth(0)
        return
    for t in range(len(shot)):
        yield from (getattr(shot, name)(t) for name in sorted(shot.passes - {"surface"}))
        yield from shot.surface(t) if "surface" in shot.passes else ()
        if t + 1 < len(shot):
            yield from shot.forward(t)


def _file_digest(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise _unreadable(error) from error


def _unreadable(error: OSError) -> InputError:
    return InputError(f"Cannot read {error.filename}: {error.strerror}. Put it back, or give the right path.")
