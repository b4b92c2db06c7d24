"""Drawn skies, each with the light that goes with it. Photographed ones are too alike to name at this size."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from training.materials import GAMMA, Colour


@dataclass(frozen=True)
class Sky:
    gradient: tuple[Colour, Colour, Colour]  # sRGB of 255, from the horizon up
    cloud: tuple[Colour, Colour]  # thin and thick
    cover: tuple[float, float]  # the range of cloudiness: -2 is clear, 2 is closed
    sun: Colour  # linear
    ambient: Colour
    elevation: tuple[float, float]  # of the sun, radians
    weight: float = 1


SKIES = {
    "blue sky": Sky(
        ((190, 218, 242), (112, 168, 232), (58, 118, 212)), ((252, 252, 255), (215, 222, 235)), (-2, -0.6),
        (0.95, 0.9, 0.8), (0.42, 0.46, 0.54), (0.6, 1.2), 2.5,
    ),
    "sunset": Sky(
        ((255, 204, 96), (250, 128, 66), (128, 78, 132)), ((255, 170, 110), (150, 72, 92)), (-1.3, 0),
        (1.15, 0.76, 0.44), (0.44, 0.39, 0.42), (0.25, 0.5), 2.5,
    ),
    "cloudy": Sky(
        ((200, 216, 232), (130, 170, 218), (88, 135, 200)), ((250, 250, 252), (165, 174, 192)), (0.1, 0.8),
        (0.6, 0.58, 0.54), (0.55, 0.57, 0.62), (0.6, 1.2),
    ),
    "overcast": Sky(
        ((205, 207, 210), (186, 189, 195), (165, 169, 177)), ((192, 195, 200), (132, 137, 147)), (0.5, 1.3),
        (0.1, 0.1, 0.1), (0.72, 0.74, 0.78), (0.9, 1.4), 1.2,
    ),
    "dawn": Sky(
        ((255, 222, 196), (228, 172, 202), (140, 140, 208)), ((255, 206, 206), (186, 146, 190)), (-1.8, -0.4),
        (0.65, 0.5, 0.48), (0.44, 0.42, 0.54), (0.2, 0.45), 0.8,
    ),
    "night": Sky(
        ((48, 62, 104), (22, 32, 70), (10, 14, 38)), ((62, 72, 106), (30, 36, 60)), (-1.6, -0.2),
        (0.17, 0.22, 0.36), (0.07, 0.09, 0.17), (0.5, 1.1), 0.8,
    ),
}  # fmt: skip


def choose_sky(rng: Random) -> str:
    return rng.choices(list(SKIES), [sky.weight for sky in SKIES.values()])[0]


def draw_skies(skies: list[Sky], rays: Tensor, rng: Random) -> Tensor:
    """[B,P,3] linear colours for rays [B,P,3] that look roughly along +y."""
    x, y, z = functional.normalize(rays, dim=-1).unbind(-1)
    stretch, cover = rays.new_tensor([(rng.uniform(4, 7.5), rng.uniform(*sky.cover)) for sky in skies]).T[..., None]
    tint = rays.new_tensor([[rng.gauss(1, 0.03) for _ in range(3)] for _ in skies])[:, None]
    low, middle, high, thin, thick = rays.new_tensor([s.gradient + s.cloud for s in skies])[:, :, None].unbind(1)
    height = (z.abs() * stretch)[..., None]
    clear = torch.lerp(torch.lerp(low, middle, height.clamp(0, 1)), high, (height - 1).clamp(0, 1.2) / 1.2)
    layer = torch.stack([x, 1.3 * y], -1) / (z.abs()[..., None] + 0.22)
    density = (_cloud_noise(layer / 6, rng.getrandbits(32)) + cover)[..., None]
    cloud = torch.lerp(thin, thick, (density / 2.2).clamp(0, 1))
    opacity = torch.sigmoid(4 * density) * (z.abs()[..., None] * 14).clamp(0, 1)
    return (torch.lerp(clear, cloud, opacity) * tint / 255) ** GAMMA


def _cloud_noise(where: Tensor, seed: int) -> Tensor:
    """[B,P] fractal noise of about unit variance at [B,P,2] in [-1, 1]."""
    generator = torch.Generator(where.device).manual_seed(seed)
    field = where.new_zeros(len(where), 1, 256, 256)
    for cells, weight in ((14, 0.85), (30, 0.6), (64, 0.38), (128, 0.22), (256, 0.12)):
        octave = torch.randn(len(where), 1, cells, cells, generator=generator, device=where.device)
        field += weight * functional.interpolate(octave, 256, mode="bicubic")
    return functional.grid_sample(field, where[:, None], padding_mode="reflection", align_corners=False)[:, 0, 0]
