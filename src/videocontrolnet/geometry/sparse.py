"""Work that is worth doing on only some of the pixels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

ROW = 512  # pixels, in the picture that the chosen ones are packed into


def only_where(weight: Tensor, work: Callable[..., Tensor], fields: tuple[Tensor, ...], channels: int) -> Tensor:
    """`work` on each pixel of fields [B,C,H,W], where a weight [B,1,H,W] is not 0. Elsewhere the result may be 0.

    A GPU does all of them, since it would have to stop to count the pixels. A CPU packs those that count.
    """
    if not _packs(weight):
        return work(*fields)
    batch, _, height, width = weight.shape
    found = np.zeros((channels, batch * height * width), np.float32)
    if len(chosen := np.flatnonzero(weight.numpy() != 0)):
        rows = np.pad(chosen, (0, -len(chosen) % ROW), "edge").reshape(-1, ROW)
        packed = (field.numpy().swapaxes(0, 1).reshape(field.shape[1], -1).take(rows, 1) for field in fields)
        for plane, values in zip(
            found, work(*(torch.from_numpy(each[None]) for each in packed))[0].numpy(), strict=True
        ):
            plane[rows] = values
    return torch.from_numpy(found.reshape(channels, batch, height, width).swapaxes(0, 1))


def _packs(weight: Tensor) -> bool:
    return weight.is_cpu
