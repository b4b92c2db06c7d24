"""Digests that tell whether a run's inputs are the same, wherever they lie and whatever their dates."""

import hashlib
import io
import json
import os
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.models.fingerprints import DIGITS, sampled_digest
from videocontrolnet.output.kept import keep, open_kept, settled
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.shot import Shot

FILES_AT_ONCE = 64
WORTH_KEEPING = 1 << 30  # bytes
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
    """Of every byte. That of many is kept for the next command, which reads them only if one has been written."""
    began = time.time()
    if not settled(files, began) or sum(file.stat().st_size for file in files) < WORTH_KEEPING:
        return _read_digest(files, report)
    key = f"digest-{stats_digest(files)}"
    if kept := open_kept(key):
        with kept:
            if len(found := kept.read().decode(errors="ignore")) == DIGITS:
                return found
    found = _read_digest(files, report)
    if settled(files, began):
        keep(key, io.BytesIO(found.encode()))
    return found


def _read_digest(files: Sequence[Path], report: Report) -> str:
    digests: list[str] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), FILES_AT_ONCE):
            if len(files) > FILES_AT_ONCE:
                report(Progress("Checking inputs", start, len(files)))
            digests += pool.map(_file_digest, files[start : start + FILES_AT_ONCE])
    if len(files) > FILES_AT_ONCE:
        report(Progress("Checking inputs", len(files), len(files)))
    return digest(digests)


def weights_digest(path: Path) -> str:
    """Of a checkpoint file, or of a model's folder and the folders of its parts."""
    if not path.is_dir():
        return sampled_digest(path) if path.is_file() else "missing"
    parts = [file for file in (*path.glob("*"), *path.glob("*/*")) if file.suffix in MODEL_SUFFIXES and file.is_file()]
    return digest([sampled_digest(file) for file in sorted(parts) if not file.name.endswith("run.json")])


def companions(setting: str, path: Path) -> list[str]:
    """Digests of what else is read with a model's file or folder."""
    if path.is_dir():
        return [sampled_digest(file) for file in sorted(path.glob("*/merges.txt"))]
    if path.name == "model_index.json":
        return [weights_digest(path.parent), *companions(setting, path.parent)]
    beside = {"model": "tokenizer/*", "tiny_vae": "config.json"}.get(setting)
    return [sampled_digest(file) for file in sorted(path.parent.glob(beside) if beside else ()) if file.is_file()]


def reading_digest(shot: Shot) -> str:
    """What a shot's files leave open, such as which layer was read; and all of a shot that has no files."""
    found = hashlib.sha256(repr((shot.numbers, tuple(shot.size))).encode())
    if not shot.files and _has_recipe(shot):
        found.update(pickle.dumps(shot, protocol=4))
    else:
        for tensor in _witnesses(shot):
            found.update(tensor.half().contiguous().numpy().tobytes())
    return found.hexdigest()[:DIGITS]


def views_digest(shot: Shot) -> str | None:
    """What `reading_digest` leaves out of a shot that has no files: its cameras, cuts and backward motion."""
    if shot.files or _has_recipe(shot):
        return None
    found = hashlib.sha256(repr([shot.cut(t) for t in range(len(shot) - 1)]).encode())
    for t in range(len(shot)):
        camera = shot.camera(t)
        for tensor in (*((camera.intrinsics, camera.to_world) if camera else ()), *(shot.backward(t) if t else ())):
            found.update(b"" if tensor is None else tensor.half().contiguous().numpy().tobytes())
    return found.hexdigest()[:DIGITS]


def _has_recipe(shot: Shot) -> bool:
    """Whether it pickles as a short recipe for itself."""
    return type(shot).__reduce__ is not object.__reduce__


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
