"""One differentiable sampler for every model and method."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Predictor, Step

Steer = Callable[[Tensor, int], Tensor]
"""Takes a step's clean estimate and the step's index, and gives the estimate to go on from."""


def keyed_noise(shape: Sequence[int], seed: int, *key: str | int) -> Tensor:
    """Standard normal noise from a CPU generator, so that a seed and a key mean the same on every device."""
    digest = hashlib.sha256(repr((seed, *key)).encode()).digest()
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(int.from_bytes(digest[:7])))


def diffuse(clean: Tensor, noise: Tensor, step: Step) -> Tensor:
    """The latent that `step` starts from (the paper's Eq. 1)."""
    return step.signal * clean + step.spread * noise


def denoise(predict: Predictor, noisy: Tensor, steps: Sequence[Step], seed: int, steer: Steer | None = None) -> Tensor:
    """Deterministic DDIM (Song et al. 2021, Eq. 12), with the noise recomputed to match a steered estimate.

    A step that takes fresh noise takes the same for every picture and on every call with this seed.
    """
    for index, step in enumerate(steps):
        clean = predict(noisy, step)
        if steer is not None:
            clean = steer(clean, index)
        if step.fresh_noise:
            noise = keyed_noise(noisy.shape[1:], seed, "step", step.timestep).to(noisy.device)
        else:
            noise = (noisy - step.signal * clean) / step.spread
        noisy = step.next_signal * clean + step.next_spread * noise
    return noisy
