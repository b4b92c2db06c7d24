"""Running a network on a picture larger than it can take, in overlapping tiles."""

import math
from collections.abc import Iterable
from itertools import product

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Controls, Denoiser, Predictor, Step

OVERLAP = 0.25  # of a tile, at least

Box = tuple[slice, slice]
"""Rows and columns."""


def tiled(denoiser: Denoiser, controls: Controls, tile: tuple[int, int], cell: int) -> Predictor:
    """The predictor for pictures of the controls' size, from tiles of this width and height in pixels.

    This is MultiDiffusion (Bar-Tal et al. 2023).
    """
    height, width = next(iter(controls.values())).shape[-2:]
    boxes = list(product(cover(height // cell, tile[1] // cell), cover(width // cell, tile[0] // cell)))
    parts = [denoiser.bind({kind: crop(image, box, cell) for kind, image in controls.items()}) for box in boxes]

    def predict(noisy: Tensor, step: Step) -> Tensor:
        tiles = ((box, part(crop(noisy, box), step)) for box, part in zip(boxes, parts, strict=True))
        return blend(tiles, (height // cell, width // cell))

    return predict


def cover(length: int, side: int, snug: bool = False) -> list[slice]:
    """The fewest overlapping spans of `side` that cover `length`. If `snug`, they shrink to the least overlap."""
    if side >= length:
        return [slice(0, length)]
    gaps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    if snug:
        side = math.ceil((length + gaps * int(side * OVERLAP)) / (gaps + 1))
    starts = (round((length - side) * i / gaps) for i in range(gaps + 1))
    return [slice(start, start + side) for start in starts]


def crop(field: Tensor, box: Box, cell: int = 1) -> Tensor:
    """A view of a field [...,H,W] within a box that is counted in cells of this many pixels."""
    rows, columns = (slice(span.start * cell, span.stop * cell) for span in box)
    return field[..., rows, columns]


def blend(tiles: Iterable[tuple[Box, Tensor]], cells: tuple[int, int], cell: int = 1) -> Tensor:
    """One picture, `cells` high and wide, from tiles [B,C,h,w] that each fade out towards their edges."""
    total = mass = None
    for box, tile in tiles:
        if total is None or mass is None:
            mass = tile.new_zeros(cells[0] * cell, cells[1] * cell)
            total = tile.new_zeros(*tile.shape[:2], *mass.shape)
        down, across = (torch.linspace(0, math.pi, n + 2, device=tile.device)[1:-1].sin() for n in tile.shape[-2:])
        weight = (down[:, None] * across).square()
        crop(total, box, cell).add_(tile * weight)
        crop(mass, box, cell).add_(weight)
    assert total is not None and mass is not None
    return total / mass
