"""Which frames are optimised, and the noise of those between them (Eq. 7)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

PARALLEL = 1e-3  # the sine below which an arc is taken as straight


def keyframes(count: int, every: int, cuts: Sequence[int] = ()) -> list[int]:
    """Every k-th frame and the residual frames after the last such. A cut starts the count again."""
    keys = []
    for first, end in pairwise([0, *(t + 1 for t in cuts), count]):
        regular = range(first, end, every)
        keys += [*regular, *range(regular[-1] + 1, end)]
    return keys


def slerp(u: Tensor, v: Tensor, alpha: float) -> Tensor:
    """From u at 0 to v at 1, with one angle for the whole tensor."""
    angle = torch.cosine_similarity(u.flatten(), v.flatten(), dim=0).clamp(-1, 1).acos()
    if angle.sin() < PARALLEL:
        return torch.lerp(u, v, alpha)
    return (((1 - alpha) * angle).sin() * u + (alpha * angle).sin() * v) / angle.sin()
