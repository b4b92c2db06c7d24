"""Reading fields at fractional positions, and at other sizes."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.jacobians import excess

# Eight rooks on a square of side 1: however thin a footprint is, they sample its length evenly.
FOOTPRINT = 0.7  # of the whole: each tap is bilinear, which averages too
TAPS = [(u / 16, v / 16) for u, v in ((1, -3), (-1, 3), (5, 1), (-3, -5), (-5, 5), (-7, -1), (3, 7), (7, -7))]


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


def warp(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """Fields [B,C,H,W] at positions [B,2,h,w]. `mode` is nearest, bilinear or bicubic; edges repeat."""
    scale = constant((2 / field.shape[-1], 2 / field.shape[-2]), xy.device)[:, None, None]
    grid = torch.addcmul(scale / 2 - 1, xy, scale).movedim(1, -1)
    batch = max(len(field), len(grid))
    return F.grid_sample(field.expand(batch, -1, -1, -1), grid.expand(batch, -1, -1, -1), mode, "border", False)


def sample(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """`warp` of one field [C,H,W] at positions [2,...], as [C,...]."""
    parts = 2 if field.is_cpu and xy[0].numel() % 2 == 0 else 1  # torch spreads only a batch over a CPU's threads
    found = warp(field[None], xy.reshape(2, parts, 1, -1).transpose(0, 1), mode)
    return found.transpose(0, 1).reshape(len(field), *xy.shape[1:])


def corners(field: Tensor, xy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The four pixels of fields [B,C,H,W] around positions [B,2,h,w].

    Gives their values [B,C,4,h,w], their positions [B,2,4,h,w] and their bilinear weights [B,1,4,h,w].
    """
    xy = xy[:, :, None]
    around = xy.floor() + constant(((0, 1, 0, 1), (0, 0, 1, 1)), xy.device)[..., None, None]
    share = 1 - (around - xy).abs_()
    values = warp(field, around.flatten(2, 3), "nearest").unflatten(2, (4, -1))
    return values, around, share[:, :1] * share[:, 1:]


def warp_filtered(image: Tensor, xy: Tensor, jacobian: Tensor) -> Tensor:
    """`warp` without aliasing, where the Jacobian [B,4,h,w] of the positions says that the images shrink."""
    footprint = excess(jacobian) * FOOTPRINT
    sharpness = (1 + 0.25 * footprint.square().sum(1, keepdim=True)).reciprocal_()
    return smear(image, xy, footprint).addcmul_(warp(image, xy, "bicubic") - warp(image, xy), sharpness)


def smear(image: Tensor, xy: Tensor, footprint: Tensor) -> Tensor:
    """Images [B,C,H,W] averaged around positions [B,2,h,w], over the parallelograms that matrices [B,4,h,w] span."""
    across, down = footprint[:, :2], footprint[:, 2:]
    total = sum(warp(image, xy.add(across, alpha=u).add_(down, alpha=v)) for u, v in TAPS)
    return torch.div(total, len(TAPS))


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
