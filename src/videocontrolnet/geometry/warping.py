"""Reading fields at fractional positions, and at other sizes."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@lru_cache(64)
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """A small tensor, kept because each copy to a device waits for that device."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def pixel_grid(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """[2,H,W] each pixel's own x and y."""
    x, y = torch.arange(width, device=device), torch.arange(height, device=device)
    return torch.stack(torch.meshgrid(x.float(), y.float(), indexing="xy"))


def stride_for(shape: tuple[int, ...], points: int) -> int:
    """The stride that leaves about this many pixels of a field."""
    return max(1, round((shape[-2] * shape[-1] / points) ** 0.5))


def inside(xy: Tensor, height: int, width: int) -> Tensor:
    """Whether positions [2,...] round to a pixel of the picture."""
    return (xy[0] >= -0.5) & (xy[0] < width - 0.5) & (xy[1] >= -0.5) & (xy[1] < height - 0.5)


def sample(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """A field [C,H,W] at positions [2,...], as [C,...]. `mode` is nearest, bilinear or bicubic; edges repeat."""
    height, width = field.shape[-2:]
    scale = constant((2 / width, 2 / height), xy.device)[:, None]
    grid = torch.addcmul(scale / 2 - 1, xy.reshape(2, -1), scale)
    # torch's CPU kernel spreads only a batch over its threads, so a large job is halved: by channel if it can be,
    # which needs no copy afterwards, and else by point.
    large = field.is_cpu and grid.shape[1] > 2**16
    if large and len(field) % 2 == 0:
        batch, grid = field.unflatten(0, (2, -1)), grid.T.expand(2, 1, -1, -1)
        found = F.grid_sample(batch, grid, mode, "border", align_corners=False)
    else:
        parts = 2 if large and grid.shape[1] % 2 == 0 else 1
        grid = grid.view(2, parts, 1, grid.shape[1] // parts).movedim(0, -1)
        found = F.grid_sample(field.expand(parts, -1, -1, -1), grid, mode, "border", align_corners=False).transpose(
            0, 1
        )
    return found.reshape(len(field), *xy.shape[1:])


def flat_indices(mask: Tensor) -> Tensor:
    """Of the pixels where a mask [H,W] is true."""
    return mask.flatten().nonzero()[:, 0]


def pick(field: Tensor, index: Tensor) -> Tensor:
    """A field [...,H,W] at the pixels with these flat indices."""
    return field.flatten(-2).index_select(-1, index.flatten()).view(*field.shape[:-2], *index.shape)


def blur(field: Tensor, radius: int) -> Tensor:
    """A field [...,C,H,W] averaged over a square of this radius; edges repeat."""
    wide = F.pad(field, (radius,) * 4, mode="replicate")
    for axis in (-1, -2):
        total = wide.narrow(axis, 0, field.shape[axis]).clone()
        for shift in range(1, 2 * radius + 1):
            total += wide.narrow(axis, shift, field.shape[axis])
        wide = total
    return wide.div_((2 * radius + 1) ** 2)


def resize(images: Tensor, size: tuple[int, int], mode: str = "bicubic") -> Tensor:
    """Images [...,H,W] at `size` (width, height), filtered when they shrink."""
    if images.shape[-2:] == size[::-1]:
        return images
    flat = images.reshape(1, -1, *images.shape[-2:])
    scaled = F.interpolate(flat, size[::-1], mode=mode, antialias=mode in ("bilinear", "bicubic"))
    return scaled.view(*images.shape[:-2], *size[::-1])
