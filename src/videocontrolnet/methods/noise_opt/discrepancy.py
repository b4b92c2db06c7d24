"""The loss (Eqs. 4 and 6), and its gradient with respect to one frame at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from videocontrolnet.geometry.warping import sample
from videocontrolnet.methods.noise_opt.correspondences import Correspondences

Frames = Callable[[int], Tensor]
"""The detached, unclamped picture [3,H,W] at t."""


def discrepancy(first: Tensor, second: Tensor, xy: Tensor, alive: Tensor) -> Tensor:
    """Mean squared error between a frame and a later one pulled back along its tracks, over the live ones."""
    error = (sample(second, xy, "bicubic") - first).square().mean(0)
    return (error * alive).sum() / alive.sum().clamp(min=1)


@torch.enable_grad()
def pull(t: int, pairs: Correspondences, now: Frames, before: Frames | None, exact: bool) -> tuple[Tensor, Tensor]:
    """Frame t's mean discrepancy with the earlier frames, and the gradient [3,H,W] that the frame descends.

    In Listing 3 a frame is pulled towards earlier frames alone, and one with no earlier partner towards the later
    frames of the epoch `before`. The exact gradient of Eq. 6 has the terms of later frames in place of that.
    Each term is differentiated at once, so one warp is alive at a time.
    """
    image = now(t).detach().requires_grad_()
    image.grad = gradient = torch.zeros_like(image)
    earlier, later, loss = pairs.earlier[t], pairs.later[t], image.new_zeros(())
    for other in earlier:
        term = discrepancy(now(other), image, *pairs.between(other, t)) / len(earlier)
        term.backward()
        loss += term.detach()
    partner = now if exact else None if earlier else before
    if partner is not None:
        for other in later:
            count = len(pairs.earlier[other] if exact else later)
            (discrepancy(image, partner(other), *pairs.between(t, other)) / count).backward()
    return loss, gradient
