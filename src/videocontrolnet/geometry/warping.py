"""Reading fields at fractional positions, and at other sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

# Eight rooks on a square of side 1: however thin a footprint is, they sample its length evenly.
TAPS = tuple(tuple(step / 16 for step in axis) for axis in ((1, -1, 5, -3, -5, -7, 3, 7), (-3, 3, 1, -5, 5, -1, 7, -7)))
FOOTPRINT = 0.7  # of the whole: each tap is bilinear, which averages too
CORNERS = (((0, 1, 0, 1), (0, 0, 1, 1)), ((1, 0, 1, 0), (1, 1, 0, 0)), ((-1, 1, -1, 1), (-1, -1, 1, 1)))
TIE = 0.01  # added to a position that may lie midway between two pixels, so that every device finds the same nearest
REMAP = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
REMAP_SIDE = 2**15 - 2  # the longest that OpenCV takes


@lru_cache(256)
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """[...,1,1] a small tensor, which is kept since making it anew would be a copy to the device."""
    return torch.tensor(values, dtype=torch.float32)[..., None, None].to(device, non_blocking=True)


def column(values: Sequence[float], like: Tensor) -> Tensor:
    """[B,1,1,1] a number for each picture of a batch."""
    return torch.tensor(values, dtype=torch.float32).to(like.device, non_blocking=True).view(-1, 1, 1, 1)


@lru_cache(8)
def pixel_grid(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """[2,H,W] each pixel's own x and y. It is shared, and must not be changed."""
    x, y = torch.arange(width, device=device), torch.arange(height, device=device)
    return torch.stack(torch.meshgrid(x.float(), y.float(), indexing="xy"))


def stride_for(shape: tuple[int, ...], points: int) -> int:
    """The stride that leaves about this many pixels of a field."""
    return max(1, round((shape[-2] * shape[-1] / points) ** 0.5))


def inside(xy: Tensor, height: int, width: int) -> Tensor:
    """Whether positions [2,...] round to a pixel of the picture."""
    return (xy[0] >= -0.5) & (xy[0] < width - 0.5) & (xy[1] >= -0.5) & (xy[1] < height - 0.5)


def warp(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """Fields [B,C,H,W] at positions [B,2,h,w]. `mode` is nearest, bilinear or bicubic; edges repeat.

    Either batch may be of one. On a CPU, a picture with its channels last is read fastest, and comes back so.
    """
    batch = max(len(field), len(xy))
    field, xy = field.expand(batch, -1, -1, -1), xy.expand(batch, -1, -1, -1)
    plain = field.is_cpu and field.dtype == torch.float32 and not (field.requires_grad or xy.requires_grad)
    if plain and max(*field.shape, *xy.shape) <= REMAP_SIDE:
        return _remap(field, xy, REMAP[mode])
    return _grid_sample(field, xy, mode)


def _grid_sample(field: Tensor, xy: Tensor, mode: str) -> Tensor:
    height, width = field.shape[-2:]
    scale, shift = constant((2 / width, 2 / height), xy.device), constant((1 / width - 1, 1 / height - 1), xy.device)
    return F.grid_sample(field, torch.addcmul(shift, xy, scale).movedim(1, -1), mode, "border", False)


def _remap(field: Tensor, xy: Tensor, mode: int) -> Tensor:
    """OpenCV is several times as fast as `grid_sample` on one core, and spreads one picture over all of them.

    Before version 5 it rounded positions to 1/32 of a pixel.
    """
    interleaved = field.stride(1) == 1 and field.shape[1] in (3, 4)
    layout = torch.channels_last if interleaved else torch.contiguous_format
    found = torch.empty(*field.shape[:2], *xy.shape[-2:], memory_format=layout)
    for image, (x, y), result in zip(field.numpy(), xy.numpy(), found.numpy(), strict=True):
        planes = (
            [(image.transpose(1, 2, 0), result.transpose(1, 2, 0))] if interleaved else zip(image, result, strict=True)
        )
        for plane, out in planes:
            cv2.remap(plane, x, y, mode, out, cv2.BORDER_REPLICATE)
    return found


def sample(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """One field [C,H,W] at positions [2,...], as [C,...]."""
    parts = 2 if field.is_cpu and xy[0].numel() % 2 == 0 else 1  # torch spreads only a batch over a CPU's threads
    found = _grid_sample(field.expand(parts, -1, -1, -1), xy.reshape(2, parts, 1, -1).transpose(0, 1), mode)
    return found.transpose(0, 1).reshape(len(field), *xy.shape[1:])


def corners(field: Tensor, xy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The four pixels of fields [B,C,H,W] around positions [B,2,h,w].

    Gives their values [B,C,4,h,w], their positions [B,2,4,h,w] and their bilinear weights [B,1,4,h,w].
    """
    xy, (offset, start, slope) = xy[:, :, None], constant(CORNERS, xy.device)
    first = xy.floor()
    around, (across, down) = first + offset, torch.addcmul(start, xy - first, slope).split(1, 1)
    return warp(field, around.flatten(2, 3), "nearest").unflatten(2, (4, -1)), around, across * down


def warp_filtered(image: Tensor, xy: Tensor, footprint: Tensor) -> Tensor:
    """`warp` without aliasing, where the `excess` [B,4,h,w] of the positions' Jacobian says that the images shrink."""
    footprint = footprint * FOOTPRINT
    finer = warp(image, xy, "bicubic").sub_(warp(image, xy)).contiguous()
    return smear(image, xy, footprint).addcdiv_(finer, footprint.square().sum(1, keepdim=True).add_(4), value=4)


def smear(image: Tensor, xy: Tensor, footprint: Tensor) -> Tensor:
    """Images [B,C,H,W] averaged around positions [B,2,h,w], over the parallelograms that matrices [B,4,h,w] span."""
    (across, down), (u, v) = footprint[:, :, None].split(2, 1), constant(TAPS, xy.device)
    return warp_mean(image, torch.addcmul(xy[:, :, None], across, u).addcmul_(down, v))


def warp_mean(image: Tensor, taps: Tensor) -> Tensor:
    """Images [B,C,H,W] averaged over positions [B,2,taps,h,w]."""
    found = warp(image, taps.flatten(2, 3)).unflatten(2, taps.shape[2:4])
    if found.stride(1) == 1:  # a sum is fast only in the order of memory
        return found.movedim(1, -1).mean(1).movedim(-1, 1).contiguous()
    return found.mean(2)


def blur(field: Tensor, radius: int) -> Tensor:
    """A field [...,C,H,W] averaged over a square of this radius; edges repeat."""
    total, side = F.pad(field, (radius,) * 4, mode="replicate"), 2 * radius + 1
    for axis in (-1, -2):
        wide, length = total, 1  # of the runs that `total` sums, which double, and grow by one as the side's bits say
        for bit in f"{side:b}"[1:]:
            count = total.shape[axis] - length - int(bit)
            total, length = total.narrow(axis, 0, count) + total.narrow(axis, length, count), 2 * length
            if int(bit):
                total, length = total.add_(wide.narrow(axis, length, count)), length + 1
    return total.div_(side**2)


def resize(images: Tensor, size: tuple[int, int], mode: str = "bicubic") -> Tensor:
    """Images [...,H,W] at `size` (width, height), filtered when they shrink."""
    if images.shape[-2:] == size[::-1]:
        return images
    flat = images.reshape(1, -1, *images.shape[-2:])
    scaled = F.interpolate(flat, size[::-1], mode=mode, antialias=mode in ("bilinear", "bicubic"))
    return scaled.view(*images.shape[:-2], *size[::-1])
