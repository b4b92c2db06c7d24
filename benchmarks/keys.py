"""Digests of the code, the model and the shot, so that a kept result is never taken for another's."""

import hashlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from torch import nn

import videocontrolnet
from videocontrolnet import Shot
from videocontrolnet.diffusion.protocols import Model
from videocontrolnet.models.presets import PRESETS
from videocontrolnet.models.sources import locate
from videocontrolnet.output.fingerprints import digest, files_digest, reading_digest, weights_digest

PACKAGE, BENCHMARKS = Path(videocontrolnet.__file__).parent, Path(__file__).parent
PAINTING = ("methods/paint", "surfaces")
MEASURING = ("metrics", "workflows/evaluate", "models/features.py")
RENDERING_SCRIPTS = ("handicaps.py", "medm.py", "runs.py", "shots.py")
LIBRARIES = ("torch", "diffusers", "transformers", "numpy")


class Code(NamedTuple):
    """A digest of the code behind each kind of result."""

    paint: str
    baseline: str  # the other methods' frames
    scores: str


def code_digests(package: Path = PACKAGE, benchmarks: Path = BENCHMARKS) -> Code:
    def of(left_out: Sequence[str], scripts: Sequence[str]) -> str:
        skipped = [package / name for name in ("apps", *left_out)]
        files = [file for file in sorted(package.rglob("*.py")) if not any(map(file.is_relative_to, skipped))]
        names = [file.relative_to(package).as_posix() for file in files]
        contents = files_digest([*files, *(benchmarks / script for script in scripts)])
        return digest([names, contents, cv2.__version__, *map(version, LIBRARIES)])

    return Code(
        paint=of(MEASURING, RENDERING_SCRIPTS),
        baseline=of((*MEASURING, *PAINTING), RENDERING_SCRIPTS),
        scores=of(PAINTING, ("scoring.py", "shots.py")),
    )


def shot_digest(shot: Shot) -> str:
    return digest([files_digest(sorted(shot.files)), reading_digest(shot)])


def source_digest(name: str, flag: str) -> str:
    """Of a model's files, which are local or in the hub's cache by now."""
    source = locate(PRESETS[name].source if name in PRESETS else name, flag)
    return weights_digest(source.root / source.subfolder / (source.file or ""))


def model_digest(model: Model) -> str:
    """Of its files and of every weight as loaded, which covers ControlNets and LoRAs that come from elsewhere."""
    weights = hashlib.sha256()
    for network in _networks(model, set()):
        for tensor in network.state_dict().values():
            weights.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    device = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    files = source_digest(model.settings.model, "--model")
    return digest([weights.hexdigest(), files, repr(model.settings), repr(model.habits), str(model.dtype), device])


def _networks(holder: object, seen: set[int]) -> Iterator[nn.Module]:
    if id(holder) in seen:
        return
    seen.add(id(holder))
    if isinstance(holder, nn.Module):
        yield holder
    elif isinstance(holder, list | tuple | dict):
        for part in holder.values() if isinstance(holder, dict) else holder:
            yield from _networks(part, seen)
    elif type(holder).__module__.startswith(PACKAGE.name):
        for part in getattr(holder, "__dict__", {}).values():
            yield from _networks(part, seen)
