"""Comparing two pictures of the same surfaces whose exposure may differ, as in a fade to black or to white."""

import torch
from torch import Tensor

MOST_GAIN = 4.0  # a picture that is dimmer still has too little left to be compared
USUAL_MISS = 0.03  # pixels that miss a first fit by more count less in the second, since they may be hidden


def exposure(picture: Tensor, other: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and offset [B,3,1,1] that give `other` the mean and contrast of `picture`, where `weight` is not 0.

    The pictures are [B,3,H,W] and aligned, or one of them is [1,3,H,W]. `weight` is [B,1,H,W].
    """
    pair = torch.stack(torch.broadcast_tensors(picture, other))
    gain, offset = _matched(pair, weight.to(pair.dtype))
    miss = (torch.addcmul(offset, gain, other) - picture).square_().mean(1, keepdim=True)
    return _matched(pair, weight / (miss + USUAL_MISS**2).square_())


def colour_change(picture: Tensor, other: Tensor, weight: Tensor) -> Tensor:
    """[B,1,H,W] the mean change of the channels that no change of exposure over the whole picture explains."""
    gain, offset = exposure(picture, other, weight)
    both = torch.stack([other.expand(len(gain), -1, -1, -1), torch.addcmul(offset, gain, other)])
    return (both - picture).abs_().mean(2, keepdim=True).amin(0)


def _matched(pair: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    weight = weight / weight.sum((2, 3), keepdim=True).clamp(min=1e-12)
    mean = (pair * weight).sum((3, 4), keepdim=True)
    variance = ((pair - mean).square_() * weight).sum((2, 3, 4), keepdim=True) + 1e-6
    gain = (variance[0] / variance[1]).sqrt_().clamp_(max=MOST_GAIN)
    offset = mean[0] - gain * mean[1]
    return gain.expand_as(offset), offset
