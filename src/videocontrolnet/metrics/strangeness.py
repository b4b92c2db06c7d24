"""Whether frames look like something that the model would draw. Steadiness and detail cannot tell that of mush."""

from collections.abc import Callable, Iterable

import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.metrics.transparency import over_grey

SIZE = (252, 448)  # height and width at which every picture is judged: 18 x 32 of DINOv2's patches
SAME = 1e-5  # a cosine distance that is only rounding

Features = Callable[[Tensor], Tensor]
"""From a picture [3,H,W] in [0, 1] to a unit vector for each patch, [rows,columns,D]."""


def strangeness(frames: Iterable[tuple[Tensor, Tensor, Tensor]], features: Features) -> list[float]:
    """For each frame, how far it is from a framewise picture, over how far a second seed's usually is. 1 is ideal.

    A frame is three pictures [3 or 4,H,W]: the one to judge, and the two seeds'. Wholly transparent ones are left out.
    """
    judged, usual = [], []
    for pictures in frames:
        own, first, second = (_patches(picture, features) for picture in pictures)
        if len(own) and len(first) and len(second):
            judged.append(_distance(own, first))
            usual.append(_distance(second, first))
    if usual and max(usual) < SAME:
        raise InputError("The two --framewise folders hold the same pictures; render each with its own --seed.")
    return [distance * len(usual) / sum(usual) for distance in judged]


def _patches(planes: Tensor, features: Features) -> Tensor:
    """[N,D] the features of the patches that are mostly opaque."""
    grid = features(F.interpolate(over_grey(planes)[None], SIZE, mode="bicubic")[0].clamp(0, 1))
    if len(planes) == 3:
        return grid.flatten(0, 1)
    return grid[F.adaptive_avg_pool2d(planes[3:], (grid.shape[0], grid.shape[1]))[0] > 0.5]


def _distance(patches: Tensor, others: Tensor) -> float:
    """The mean cosine distance from a patch to the most alike of the others, wherever that lies in the picture."""
    return float((1 - (patches @ others.T).amax(1)).mean())
