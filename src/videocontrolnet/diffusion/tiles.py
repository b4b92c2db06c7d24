"""Predicting a picture larger than the model knows, in overlapping tiles (Bar-Tal et al. 2023, MultiDiffusion)."""

import math

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Controls, Denoiser, Predictor, Step

OVERLAP = 0.25  # of a tile, at least


def tiled(denoiser: Denoiser, controls: Controls, tile: tuple[int, int], cell: int) -> Predictor:
    """The predictor for pictures of the controls' size, from tiles of this width and height in pixels."""
    height, width = next(iter(controls.values())).shape[-2:]
    boxes = [
        (..., rows, columns)
        for rows in _cover(height // cell, tile[1] // cell)
        for columns in _cover(width // cell, tile[0] // cell)
    ]
    parts = [
        denoiser.bind({kind: image[..., _times(rows, cell), _times(columns, cell)] for kind, image in controls.items()})
        for _, rows, columns in boxes
    ]

    def predict(noisy: Tensor, step: Step) -> Tensor:
        total, mass = torch.zeros_like(noisy), torch.zeros_like(noisy[0, 0])
        for box, part in zip(boxes, parts, strict=True):
            rows, columns = (torch.hann_window(side + 2, False, device=noisy.device)[1:-1] for side in mass[box].shape)
            total[box] += part(noisy[box], step) * rows[:, None] * columns
            mass[box] += rows[:, None] * columns
        return total / mass

    return predict


def _cover(length: int, side: int) -> list[slice]:
    if side >= length:
        return [slice(0, length)]
    gaps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    starts = (round((length - side) * i / gaps) for i in range(gaps + 1))
    return [slice(start, start + side) for start in starts]


def _times(cells: slice, cell: int) -> slice:
    return slice(cells.start * cell, cells.stop * cell)
