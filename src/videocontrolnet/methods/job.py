"""What every method is given, and the steps that all of them take alike."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Controls, Denoiser, Model, Step
from videocontrolnet.diffusion.sampler import diffuse, keyed_noise
from videocontrolnet.errors import ModelError
from videocontrolnet.geometry.controls import control_image
from videocontrolnet.geometry.filling import enlarge
from videocontrolnet.geometry.warping import resize
from videocontrolnet.methods.survey import Survey
from videocontrolnet.output.store import Store
from videocontrolnet.progress import Report, ignore
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Shot
from videocontrolnet.team import Team

BATCH_CELLS = {"cuda": 8 * 64 * 64, "cpu": 4 * 64 * 36}  # latent cells sampled at once, by default
ENLARGED = 1.5  # from this factor on, enlarging would blur silhouettes that the depth pass can restore

logger = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Job:
    shot: Shot
    model: Model
    settings: Settings
    store: Store  # lasts until the run is finished, and is shared by its ranks
    team: Team = field(default_factory=Team)
    report: Report = ignore

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.shot, self.report)

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height that the model works at, in whole latent cells."""
        width, height = self.settings.size or self.shot.size
        scale = 1 if self.settings.size else self.model.habits.side / math.sqrt(width * height)
        return self.whole_cells(width * scale, height * scale)

    @cached_property
    def schedule(self) -> tuple[Step, ...]:
        """All the steps, from pure noise."""
        return self.model.schedule(self.settings.steps or self.model.habits.steps)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The steps that a picture takes: fewer when it starts from the shot's colour."""
        return self.last_steps(self.settings.strength)

    @cached_property
    def guidance(self) -> float:
        return self.model.habits.guidance if self.settings.guidance is None else self.settings.guidance

    @cached_property
    def denoiser(self) -> Denoiser:
        return self.model.denoiser(self.settings.prompt, self.settings.negative_prompt, self.guidance)

    @cached_property
    def batch(self) -> int:
        cells = math.prod(self.size) // self.model.codec.cell**2
        return self.settings.batch or min(16, max(1, BATCH_CELLS.get(self.model.device.type, 0) // cells))

    def whole_cells(self, width: float, height: float) -> tuple[int, int]:
        cell = self.model.codec.cell
        return max(1, round(width / cell)) * cell, max(1, round(height / cell)) * cell

    def last_steps(self, share: float) -> tuple[Step, ...]:
        return self.schedule[-max(1, int(share * len(self.schedule) + 1e-9)) :]

    def controls(self, times: Sequence[int], size: tuple[int, int] | None = None) -> Controls:
        def image(t: int, kind: str) -> Tensor:
            depth_range = self.survey.depth_ranges[t] if kind == "depth" else (0.0, 0.0)
            return control_image(self.shot, t, kind, size or self.size, depth_range)

        kinds = [control.kind for control in self.model.settings.control]
        return {kind: torch.stack([image(t, kind) for t in times]).to(self.model.device) for kind in kinds}

    def noise(self, *key: str | int, size: tuple[int, int] | None = None) -> Tensor:
        """[1,C,h,w] the run's noise for this key. With no key it is the noise that frames share."""
        (width, height), codec = size or self.size, self.model.codec
        shape = (1, codec.channels, height // codec.cell, width // codec.cell)
        return keyed_noise(shape, self.settings.seed, "start", *key).to(self.model.device)

    def start(self, times: Sequence[int], noise: Tensor) -> Tensor:
        """The latents that `steps` start from: the noise itself, or below strength 1 the shot's colour under it."""
        if self.settings.strength == 1:
            return noise.expand(len(times), -1, -1, -1)
        colour = torch.stack([resize(self.shot.colour(t), self.size) for t in times]).to(self.model.device)
        return diffuse(self.model.codec.encode(colour.clamp(0, 1)), noise, self.steps[0])

    def finish(self, latents: Tensor, times: Sequence[int]) -> Tensor:
        """Those frames' clean latents as screened pictures at the shot's size."""
        images = self.model.codec.decode(latents)
        self.model.screen(images)
        if self.shot.solid and self.shot.size[0] >= ENLARGED * images.shape[-1]:
            depths = (self.shot.depth(t).to(images.device) for t in times)
            images = torch.stack([enlarge(image, depth) for image, depth in zip(images, depths, strict=True)])
        return resize(images, self.shot.size).clamp(0, 1)

    def batched(
        self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item], most: int | None = None
    ) -> Iterator[Result]:
        """The work's result on each batch of items. When memory runs out, the batch shrinks or the model offloads."""
        done = 0
        while done < len(items):
            part = items[done : done + min(self.batch, most or self.batch)]
            try:
                result = work(part)
            except RuntimeError as error:
                if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
                    raise
                self._make_room(len(part))
                continue
            done += len(part)
            yield result

    def _make_room(self, batch: int) -> None:
        if batch > 1:
            self.batch = batch // 2
            logger.warning("Memory ran out; going on with batches of %d.", self.batch)
        elif not self.model.offload():
            width, height = self.size
            raise ModelError(f"{self.model.device} ran out of memory at {width}x{height}; give a smaller --size.")
