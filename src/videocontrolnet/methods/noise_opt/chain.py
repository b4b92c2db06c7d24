"""The way from latents to pictures as a chain of stages, differentiated one stage at a time.

This is gradient checkpointing with the checkpoints in the open. They can wait on disk while other frames are drawn, so
every frame of an epoch exists before any gradient is needed, and ranks need not move in step.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Controls, Step
from videocontrolnet.diffusion.sampler import denoise
from videocontrolnet.errors import ModelError
from videocontrolnet.methods.job import Job

Stage = Callable[[Tensor], Tensor]

PEAKS = (16.0, 2.0**-2, 2.0**-8)  # loss scales: the greatest gradient that enters a stage, at each try


def stages(job: Job, controls: Controls, steps: Sequence[Step]) -> list[Stage]:
    """Each sampler step, then the decoder."""
    predict = job.denoiser.bind(controls)
    return [
        *(partial(denoise, predict, steps=[step], seed=job.settings.seed) for step in steps),
        job.model.codec.decode,
    ]


def forward(chain: Sequence[Stage], latents: Tensor, keep: bool = False) -> list[Tensor]:
    """The trail: what enters each stage, and then the pictures. With `keep` it holds on to its graph."""
    trail = [latents.detach().requires_grad_(keep)]
    with torch.set_grad_enabled(keep):
        for stage in chain:
            trail.append(stage(trail[-1]))
    return trail


def backward(chain: Sequence[Stage], trail: Sequence[Tensor], gradient: Tensor) -> Tensor:
    """A gradient with respect to the pictures, carried back to the latents.

    The loss is scaled anew for each stage and picture, since a mean error's gradient is below float16's range, and
    grows or shrinks by orders of magnitude along the chain. After an overflow the pass is redone at a lower scale.
    """
    for peak in PEAKS:
        found = gradient
        for index in reversed(range(len(chain))):
            found = _through(chain[index], trail[index], trail[index + 1], found, peak)
        if found.isfinite().all():
            return found
        trail = [value.detach() for value in trail]
    raise ModelError("The model's gradient is not finite; try --dtype bfloat16 or float32, or a lower --guidance.")


@torch.enable_grad()
def _through(stage: Stage, entering: Tensor, leaving: Tensor, gradient: Tensor, peak: float) -> Tensor:
    if not leaving.requires_grad:
        entering = entering.detach().requires_grad_()
        leaving = stage(entering)
    greatest = gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-20)
    scale = peak / greatest.log2().ceil().exp2()  # a power of two, which rounds nothing
    return torch.autograd.grad(leaving, entering, gradient * scale)[0] / scale
