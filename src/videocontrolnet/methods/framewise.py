"""The baseline: every frame sampled on its own, as a plain ControlNet pipeline would."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from videocontrolnet.methods.job import Job
from videocontrolnet.progress import Progress


@torch.no_grad()
def sample_frames(job: Job, times: Sequence[int]) -> Tensor:
    """[B,3,H,W] those frames at the shot's size."""
    return job.enlarged(job.painter.paint(job.request(times, job.settings.noise == "independent")), times)


def deliver(job: Job, sample: Callable[[Sequence[int]], Tensor], wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    """This rank's share of the wanted frames, sampled in batches."""
    share = job.team.share(wanted)
    images = (image for batch in job.batched(sample, share) for image in batch)
    job.report(Progress("Sampling", 0, len(share)))
    for done, (t, image) in enumerate(zip(share, images, strict=True), 1):
        yield t, image
        job.report(Progress("Sampling", done, len(share)))


def frames(job: Job, wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    job.read(wanted)
    yield from deliver(job, partial(sample_frames, job), wanted)
