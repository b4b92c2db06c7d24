"""Reading fields at fractional positions, and at other sizes."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pixel_grid(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """[2,H,W] each pixel's own x and y."""
    x, y = torch.arange(width, device=device), torch.arange(height, device=device)
    return torch.stack(torch.meshgrid(x.float(), y.float(), indexing="xy"))


def inside(xy: Tensor, height: int, width: int) -> Tensor:
    """Whether positions [2,...] round to a pixel of the picture."""
    return (xy[0] >= -0.5) & (xy[0] < width - 0.5) & (xy[1] >= -0.5) & (xy[1] < height - 0.5)


def sample(field: Tensor, xy: Tensor, mode: str = "bilinear") -> Tensor:
    """A field [C,H,W] at positions [2,...], as [C,...]. `mode` is nearest, bilinear or bicubic; edges repeat."""
    height, width = field.shape[-2:]
    x = (xy[0] * (2 / width) + (1 / width - 1)).flatten()
    y = (xy[1] * (2 / height) + (1 / height - 1)).flatten()
    # torch's CPU kernel spreads only a batch over its threads, so the points go in as one.
    parts = 2 if field.is_cpu and len(x) % 2 == 0 and not field.requires_grad else 1
    grid = torch.stack([x, y], -1).view(parts, 1, -1 if len(x) else 0, 2)
    found = F.grid_sample(field.expand(parts, -1, -1, -1), grid, mode, "border", align_corners=False)
    return found.transpose(0, 1).reshape(len(field), *xy.shape[1:])


def resize(images: Tensor, size: tuple[int, int], mode: str = "bicubic") -> Tensor:
    """Images [...,H,W] at `size` (width, height), filtered when they shrink."""
    if images.shape[-2:] == size[::-1]:
        return images
    flat = images.reshape(1, -1, *images.shape[-2:])
    scaled = F.interpolate(flat, size[::-1], mode=mode, antialias=mode in ("bilinear", "bicubic"))
    return scaled.view(*images.shape[:-2], *size[::-1])
