"""Finding a point by its place on its undeformed object: a search along Z-order curves, then Gauss-Newton steps."""

from functools import lru_cache

import torch
from torch import Tensor

from videocontrolnet.geometry.edges import slopes
from videocontrolnet.geometry.warping import constant, warp

BITS = 13  # of each axis in a key, which leaves 24 for the object
SHIFTS = (0.1, 0.31)  # of the curves: points that lie across a seam of one are together on the other
STEPS = 3
OFF_SURFACE = 0.5  # pixels by which a point may lie above or below the surface that is found


def locate(rest: Tensor, near: Tensor, wanted: Tensor, guess: Tensor) -> Tensor:
    """Where a view with the surface passes `rest` [B,4,H,W] and depth `near` shows the points `wanted` [B,4,h,w].

    Gives [B,4,h,w] their positions, inverse depths and visibility. A `guess` that is right stands, since the copies
    that a mirror or an array makes share their rest positions.
    """
    batch = max(len(wanted), len(rest))
    wanted, rest = wanted.expand(batch, -1, -1, -1), rest.expand(batch, -1, -1, -1)
    sheet = torch.cat([rest, slopes(rest[:, :3]), near.expand(batch, -1, -1, -1)], 1)
    searched, guessed = _refine(wanted, sheet, _nearest(wanted, rest), STEPS), _refine(wanted, sheet, guess, 2)
    return torch.cat(guessed, 1).where(guessed[2] > 0, torch.cat(searched, 1))


def _nearest(wanted: Tensor, rest: Tensor) -> Tensor:
    """[B,2,h,w] the nearest in rest position of the pixels beside each point on the curves."""
    flat, points, candidates = rest.flatten(2), wanted.flatten(2), []
    for shift in SHIFTS:
        keys, order = _keys(flat, shift).sort(stable=True)
        after = torch.searchsorted(keys, _keys(points, shift))
        candidates += [order.gather(1, (after - side).clamp_(0, keys.shape[1] - 1)) for side in (0, 1)]
    gaps = [(flat.gather(2, index[:, None].expand(-1, 4, -1)) - points).square_().sum(1) for index in candidates]
    best = torch.stack(candidates).gather(0, torch.stack(gaps).min(0, keepdim=True).indices)[0]
    return torch.stack([best % rest.shape[-1], best // rest.shape[-1]], 1).float().unflatten(2, wanted.shape[-2:])


def _keys(points: Tensor, shift: float) -> Tensor:
    """[B,N] each point's object, and then its place on the curve."""
    cells = ((points[:, :3] + shift) * (2**BITS / 1.5)).long().clamp_(0, 2**BITS - 1)
    x, y, z = _interleaved(points.device)[cells].unbind(1)
    return points[:, 3].long() << 3 * BITS | x << 2 | y << 1 | z


@lru_cache(4)
def _interleaved(device: torch.device) -> Tensor:
    values, bits = torch.arange(2**BITS, device=device)[:, None], torch.arange(BITS, device=device)
    return ((values >> bits & 1) << 3 * bits).sum(1)


def _refine(wanted: Tensor, sheet: Tensor, position: Tensor, steps: int) -> tuple[Tensor, Tensor, Tensor]:
    last = constant((sheet.shape[-1] - 1, sheet.shape[-2] - 1), sheet.device)
    for _ in range(steps):
        pixel = position.round().clamp_min_(0).minimum(last)
        rest, whose, along, down, near = warp(sheet, pixel, "nearest").split([3, 1, 3, 3, 1], 1)
        gap = wanted[:, :3] - rest
        uu, vv, uv, ug, vg = (
            (a * b).sum(1, keepdim=True)
            for a, b in ((along, along), (down, down), (along, down), (along, gap), (down, gap))
        )
        step = torch.cat([vv * ug - uv * vg, uu * vg - uv * ug], 1) / (uu * vv * 1.0001 - uv * uv + 1e-30)
        position = pixel + step.clamp(-3, 3)
    off = (gap - along * step[:, :1] - down * step[:, 1:]).square_().sum(1, keepdim=True)
    close = (off < OFF_SURFACE**2 * uu.minimum(vv)) & (step.abs().amax(1, keepdim=True) < 0.9)
    return position, near, (close & (whose == wanted[:, 3:])).float()
