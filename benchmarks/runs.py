"""Frames for the quality tables, each run kept in a folder that is named for all that decides them."""

import json
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks import medm
from benchmarks.handicaps import HANDICAPS
from benchmarks.keys import code_digests, model_digest, shot_digest
from benchmarks.shots import SURFACE, shot_named, without_surface
from videocontrolnet import InputError, Settings, Shot, load_model, render
from videocontrolnet.diffusion.protocols import Model
from videocontrolnet.methods import framewise
from videocontrolnet.methods.job import Job
from videocontrolnet.output.files import write_whole
from videocontrolnet.output.fingerprints import digest
from videocontrolnet.output.store import Store
from videocontrolnet.readers import complete

FINISHED = "finished.json"


@dataclass(frozen=True)
class Run:
    shot: str  # a name for `shot_named`, perhaps followed by SURFACE
    method: str
    prompt: str
    seed: int
    handicap: str = "none"
    times: tuple[int, ...] | None = None  # if only these frames are wanted

    def framewise(self, times: tuple[int, ...] | None = None, later_seed: int = 0) -> "Run":
        """Its baseline, which has no use for the surface passes."""
        shot = self.shot.removesuffix(SURFACE)
        return replace(self, shot=shot, method="framewise", seed=self.seed + later_seed, times=times)


@dataclass(frozen=True)
class Setup:
    """What all the runs of a table share."""

    out: Path
    model: str = "mini"
    device: str | None = None
    size: str | None = None
    feature_model: str | None = None


class Bench:
    """Makes runs in one process."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.code = setup, code_digests()
        self._opened = lru_cache(2)(shot_named)
        self._shot_digest = cache(lambda name: shot_digest(self._opened(name)))

    @cached_property
    def model(self) -> Model:
        return load_model(self.setup.model, device=self.setup.device)

    @cached_property
    def _model_digest(self) -> str:
        return model_digest(self.model)

    def shot(self, name: str) -> Shot:
        """With every pass that it has, as it is scored."""
        shot = self._opened(name.removesuffix(SURFACE))
        if name.endswith(SURFACE) and "surface" not in shot.passes:
            raise InputError(f"{shot.name} has no surface passes; render it with benchmarks.scenes, or omit {SURFACE}.")
        return shot

    def folder(self, run: Run) -> Path:
        label = Path(run.shot).name.replace(":", "-")
        return self.setup.out / label / f"{run.method}-{run.handicap}-{run.seed}-{digest(self._key(run))}"

    def make(self, run: Run) -> Path:
        """The run's folder, with its frames made unless they were there."""
        folder = self.folder(run)
        if not (folder / FINISHED).exists():
            facts = self._key(run) | {"painted": self._render(run, folder)}
            write_whole(folder / FINISHED, json.dumps(facts, indent=1).encode(), folder)
            print("Made", folder, file=sys.stderr, flush=True)
        return folder

    def painted(self, run: Run) -> float:
        """The share of the frames that the model painted."""
        return json.loads((self.make(run) / FINISHED).read_text())["painted"]

    def _key(self, run: Run) -> dict[str, Any]:
        return asdict(run) | {
            "shot": self._shot_digest(run.shot.removesuffix(SURFACE)),
            "surface": run.shot.endswith(SURFACE),
            "model": [self.setup.model, self._model_digest],
            "size": self.setup.size,
            "code": self.code.paint if run.method == "paint" else self.code.baseline,
        }

    def _render(self, run: Run, folder: Path) -> float:
        shot = self.shot(run.shot) if run.shot.endswith(SURFACE) else without_surface(self.shot(run.shot))
        model = HANDICAPS[run.handicap](self.model)
        settings = Settings(prompt=run.prompt, seed=run.seed, size=self.setup.size)  # type: ignore[arg-type]
        if run.method == "medm" or run.times is not None:
            _sample(run, complete(shot, {"depth"}), model, settings, folder)
            return 1
        record = render(shot, folder, settings, model=model, method=run.method).record
        return len(json.loads(record.read_text())["used"].get("keyframes", shot.numbers)) / len(shot)


@torch.no_grad()
def _sample(run: Run, shot: Shot, model: Model, settings: Settings, folder: Path) -> None:
    """What `render` does not offer: MeDM, and scattered frames from one reading of the shot."""
    folder.mkdir(parents=True, exist_ok=True)
    method = {"medm": medm.frames, "framewise": framewise.frames}[run.method]
    with tempfile.TemporaryDirectory() as scratch:
        for t, image in method(Job(shot, model, settings, Store(Path(scratch))), run.times or range(len(shot))):
            planes = torch.cat([image.cpu(), shot.alpha(t)[None]]) if "alpha" in shot.passes else image.cpu()
            samples = (planes * 255).round().byte().movedim(0, -1).numpy()
            Image.fromarray(samples).save(folder / f"{shot.numbers[t]:04}.png")
