"""The model's part: sampling a key around the paint that it already has."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.diffusion.protocols import Codec, Reference, Step
from videocontrolnet.diffusion.sampler import Steer, denoise, diffuse
from videocontrolnet.diffusion.tiles import tiled
from videocontrolnet.methods.job import Job
from videocontrolnet.motion.filling import spread
from videocontrolnet.motion.sampling import resize

HELD = 0.9  # the share of the steps, from the first, at which paint is held
LEADING = 0.5  # and at which new surface is also drawn towards its colour


def sample_keys(job: Job, times: Sequence[int], paint: Tensor, kept: Tensor, style: Reference | None = None) -> Tensor:
    """[B,3,H,W] pictures that are `paint` [B,3,H,W] where `kept` [B,1,H,W] is 1, and go on from it elsewhere."""
    predict = job.denoiser.bind(job.controls(times), style)
    steer = _holding(job.model.fast_codec, paint, kept, job.size, job.steps)
    latents = denoise(predict, job.start(times, job.noise()), job.steps, job.settings.seed, steer)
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
    steer = _holding(job.model.fast_codec, picture, kept, size, steps)
    return _join(job.finish(denoise(predict, noisy, steps, job.settings.seed, steer), [t]), picture, kept)


def _holding(codec: Codec, paint: Tensor, kept: Tensor, size: tuple[int, int], steps: Sequence[Step]) -> Steer | None:
    """Moves each clean estimate by what the paint changes in its encoding. The codec's own errors cancel."""
    if not kept.any():
        return None
    weight = resize(kept, size, "bilinear")
    target = (resize(paint * kept, size, "bilinear") / weight.clamp_min(1e-3)).clamp(0, 1)
    reach = F.max_pool2d(weight, codec.cell)

    def steer(clean: Tensor, index: int) -> Tensor:
        if index >= max(1, round(HELD * len(steps))):
            return clean
        image = codec.decode(clean).clamp(0, 1)
        leading = index < LEADING * len(steps)
        change = spread(target - image, weight) if leading else (target - image) * weight
        held, free = codec.encode(torch.cat([(image + change).clamp(0, 1), image])).chunk(2)
        return clean + (held - free) * (1 if leading else reach)

    return steer


def _join(fresh: Tensor, paint: Tensor, kept: Tensor) -> Tensor:
    """The paint where it is kept, and elsewhere the fresh picture, shifted so that the two meet with no seam."""
    return (fresh + spread((paint - fresh) * kept, kept)).clamp(0, 1)
