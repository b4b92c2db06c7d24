"""The model's part: sampling a key around the paint that it already has."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.diffusion.protocols import Reference, Step
from videocontrolnet.diffusion.sampler import Steer, denoise, diffuse
from videocontrolnet.diffusion.tiles import tiled
from videocontrolnet.geometry.edges import silhouettes
from videocontrolnet.geometry.filling import mend, spread
from videocontrolnet.geometry.warping import blur, resize
from videocontrolnet.methods.job import Job

GUIDE = 0.15  # the weight of paint that only guides: new pixels take its broad colours
GUIDED = 0.7  # the share of the steps, from the first, at which it is held
HELD = 0.9  # and at which kept paint is
OUTLIER = 0.06  # a gap this unlike its neighbours is an outline that moved, and no shift of colour
FLOOR = 1.5  # down the whole picture, a floor comes nearer by more than this times the mean inverse depth
UNDERCOAT = 1e-3  # the smaller, the further it reaches
LEADING = 0.4  # and at which new surface is also drawn towards its undercoat


def sample_keys(
    job: Job, times: Sequence[int], paint: Tensor, kept: Tensor, style: Reference | None = None, touch_up: bool = False
) -> Tensor:
    """[B,3,H,W] pictures that are `paint` [B,3,H,W] where `kept` [B,1,H,W] is 1, and go on from it elsewhere."""
    hold = _Hold(job, times, paint, kept, job.size) if kept.any() else None
    steps = job.steps
    if hold and touch_up and job.settings.strength == 1:
        steps = job.last_steps(1 - LEADING)
        noisy = diffuse(job.model.fast_codec.encode(hold.target), job.noise(), steps[0])
    else:
        noisy = job.start(times, job.noise())
    predict = job.denoiser.bind(job.controls(times), style)
    latents = denoise(predict, noisy, steps, job.settings.seed, hold.over(steps) if hold else None)
    pictures = _join(job.finish(latents, times), paint, kept)
    if job.settings.refine and job.shot.size[0] > job.size[0]:
        pictures = torch.cat([_refine(job, t, pictures[i, None], kept[i, None]) for i, t in enumerate(times)])
    return pictures


def _refine(job: Job, t: int, picture: Tensor, kept: Tensor) -> Tensor:
    """The picture with detail at its own size, sampled from part way in tiles of the size the model works at."""
    codec, steps = job.model.codec, job.last_steps(job.settings.refine)
    size = job.whole_cells(*job.shot.size)
    predict = tiled(job.denoiser, job.controls([t], size), job.size, codec.cell)
    noisy = diffuse(codec.encode(resize(picture, size).clamp(0, 1)), job.noise("refine", size=size), steps[0])
    steer = _Hold(job, [t], picture, kept, size).over(steps) if kept.any() else None
    return _join(job.finish(denoise(predict, noisy, steps, job.settings.seed, steer), [t]), picture, kept)


class _Hold:
    """Moves each clean estimate by what the paint changes in its encoding, so that the codec's own errors cancel."""

    def __init__(self, job: Job, times: Sequence[int], paint: Tensor, kept: Tensor, size: tuple[int, int]) -> None:
        self._codec, self._schedule = job.model.fast_codec, job.schedule
        self._guided, self._firm = (resize(mask.float(), size, "bilinear") for mask in (kept > 0, kept == 1))
        small = (resize(paint * (kept > 0), size, "bilinear") / self._guided.clamp_min(1e-3)).clamp(0, 1)
        coats = torch.stack([_undercoat(job, *parts) for parts in zip(times, small, self._guided, strict=True)])
        self.target = coats[:, :3].lerp(small, self._guided)
        self._coated = torch.maximum(coats[:, 3:] * job.shot.solid, self._guided)  # only depth tells surfaces apart

    def over(self, steps: Sequence[Step]) -> Steer:
        """The hook for the last steps of the schedule."""
        skipped = len(self._schedule) - len(steps)
        return lambda clean, index: self._steer(clean, (skipped + index + 0.5) / len(self._schedule))

    def _steer(self, clean: Tensor, share: float) -> Tensor:
        if share > HELD:
            return clean
        image = self._codec.decode(clean).clamp(0, 1)
        weight = self._coated if share < LEADING else self._guided if share < GUIDED else self._firm
        held, free = self._codec.encode(torch.cat([image.lerp(self.target, weight).clamp(0, 1), image])).chunk(2)
        return clean + (held - free) * F.max_pool2d(weight, self._codec.cell)


def _undercoat(job: Job, t: int, paint: Tensor, weight: Tensor) -> Tensor:
    """[4,h,w] each surface's paint drawn out into the new pixels beside it, and how far that reaches.

    Begun from this, the model continues the ground behind an actor, and not the actor.
    """
    height, width = paint.shape[1:]
    small = (2 * width // job.model.codec.cell, 2 * height // job.model.codec.cell)
    depth = job.shot.depth(t) if job.shot.solid else torch.ones(height, width)
    depth = resize(depth, small, "nearest-exact").to(paint.device)
    known = (resize(weight, small, "bilinear")[0] > 0.9) & ~silhouettes(depth)
    near = 1 / depth
    rise = F.pad(near.diff(dim=0), (0, 0, 1, 1), value=torch.inf)
    floor = rise[:-1].where(rise[:-1].abs() < rise[1:].abs(), rise[1:]) > FLOOR * near.mean() / len(near)
    sheet, own = (
        torch.cat([resize(paint, small, "bilinear"), torch.ones_like(near)[None]]),
        torch.full_like(near, UNDERCOAT),
    )
    level, upright = (mend(sheet * source, ~source, near, own) for source in (known & floor, known & ~floor))
    drawn = level.where(floor, upright)  # apart, since a floor and what stands on it meet at one depth
    drawn[:3] /= drawn[3].clamp_min(1e-20)
    return resize(drawn, (width, height), "bilinear")


def _join(fresh: Tensor, paint: Tensor, kept: Tensor) -> Tensor:
    """The paint where it is kept, and elsewhere the fresh picture, shifted so that the two meet with no seam."""
    gap = (paint - fresh) * (kept > 0)
    usual = blur(gap, 2) / blur((kept > 0).float(), 2).clamp_min(1e-3)
    typical = torch.exp(-((gap - usual).abs().amax(1, keepdim=True) / OUTLIER).square())
    return (fresh + spread(gap, kept * typical)).where(kept < 1, paint).clamp(0, 1)
