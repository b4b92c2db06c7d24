"""A plain render that needs no texture files: patterned colours, one sun, its shadows and a cloudy sky."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from videocontrolnet.scenes.raycast import Hits, Solids, per_ray, sunlight

SUN = (-0.45, -0.55, 0.7)
HORIZON, ZENITH = (0.6, 0.72, 0.85), (0.1, 0.25, 0.7)
WAVES = ((2.1, 0.9, 1.3), (-1.2, 2.6, -2.2), (4.7, -3.9, 2.9), (3.1, 6.3, -5.9), (-11.0, 4.3, 8.3), (7.9, -9.7, -13.1))
"""Radians a metre. No two are in step, so the pattern does not repeat and flow can be estimated from it."""


def plain_render(solids: Solids, hits: Hits, rays: Tensor, colours: Tensor, pixel: float) -> Tensor:
    """[B,P,3] sRGB, from linear colours [B,N,3] of the parts. `pixel` is a pixel's width at depth 1."""
    slant = (hits.normal * rays).sum(-1).abs().clamp(min=0.02)
    pattern = _pattern(hits.local_point, hits.distance.nan_to_num(posinf=0) * pixel / slant)
    sun = normalize(rays.new_tensor([SUN]), dim=-1).expand(len(rays), -1)
    light = 0.3 + 0.1 * hits.normal[..., 2] + 0.8 * sunlight(solids, hits, sun)
    surface = per_ray(colours, hits.part) * (light * (0.55 * pattern).exp())[..., None]
    return torch.where(hits.surface[..., None], surface, _sky(rays)).clamp(0, 1) ** (1 / 2.2)


def _pattern(point: Tensor, footprint: Tensor) -> Tensor:
    """A sum of waves, each faded out where a pixel is too wide to show it."""
    waves = point.new_tensor(WAVES)
    fade = (-0.5 * (footprint[..., None] * waves.norm(dim=-1)).square()).clamp(min=-30).exp()
    return ((point @ waves.T).sin() * fade).sum(-1) / 2


def _sky(rays: Tensor) -> Tensor:
    direction = normalize(rays, dim=-1)
    clear = torch.lerp(rays.new_tensor(HORIZON), rays.new_tensor(ZENITH), (2.5 * direction[..., 2:]).clamp(0, 1))
    cloud = torch.sigmoid(3 * _pattern(direction * rays.new_tensor([2, 2, 5]), torch.zeros_like(rays[..., 0])) - 2)
    return torch.lerp(clear, torch.full_like(clear, 0.9), cloud[..., None])
