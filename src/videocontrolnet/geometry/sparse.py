"""Work that is worth doing on only some of the pixels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

ROW = 512  # pixels, in the picture that the chosen ones are packed into


def only_where(
    weight: Tensor, work: Callable[..., Tensor], fields: Sequence[Tensor], channels: int, sources: Sequence[Tensor] = ()
) -> Tensor:
    """`work(*sources, *fields)` on each pixel of fields [B,C,H,W] where a weight [B,1,H,W] is not 0.

    Sources are images that it may look anywhere in. Any batch may be of one. Elsewhere the result is 0 on a CPU, which
    packs the pixels that count. A GPU does them all, since it would have to stop to count them.
    """
    if not _packs(weight):
        return work(*sources, *fields)
    found = np.zeros((len(weight), channels, weight[0].numel()), np.float32)
    for index, (mask, planes) in enumerate(zip(weight.numpy() != 0, found, strict=True)):
        if len(chosen := np.flatnonzero(mask)):
            rows = np.append(chosen, chosen[-1:].repeat(-len(chosen) % ROW)).reshape(-1, ROW)
            own = (field[index % len(field)].numpy().reshape(1, field.shape[1], -1) for field in fields)
            packed = [torch.from_numpy(field.take(rows, 2)) for field in own]
            result = work(*(source[index % len(source), None] for source in sources), *packed)
            for plane, values in zip(planes, result[0].numpy(), strict=True):
                plane[rows] = values
    return torch.from_numpy(found).unflatten(2, weight.shape[2:])


def _packs(weight: Tensor) -> bool:
    return weight.is_cpu
