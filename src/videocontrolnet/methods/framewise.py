"""The baseline: every frame sampled on its own, as a plain ControlNet pipeline would."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from videocontrolnet.diffusion.sampler import denoise
from videocontrolnet.methods.job import Job
from videocontrolnet.progress import Progress


@torch.no_grad()
def sample_frames(job: Job, times: Sequence[int]) -> Tensor:
    """[B,3,H,W] those frames at the shot's size."""
    independent = job.settings.noise == "independent"
    noise = torch.cat([job.noise(job.shot.numbers[t]) for t in times]) if independent else job.noise()
    predict = job.denoiser.bind(job.controls(times))
    return job.finish(denoise(predict, job.start(times, noise), job.steps, job.settings.seed), times)


def deliver(job: Job, sample: Callable[[Sequence[int]], Tensor], wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    """This rank's share of the wanted frames, sampled in batches."""
    share = job.team.share(wanted)
    images = (image for batch in job.batched(sample, share) for image in batch)
    job.report(Progress("Sampling", 0, len(share)))
    for done, (t, image) in enumerate(zip(share, images, strict=True), 1):
        yield t, image
        job.report(Progress("Sampling", done, len(share)))


def frames(job: Job, wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    return deliver(job, partial(sample_frames, job), wanted)
