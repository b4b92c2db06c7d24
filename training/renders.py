"""Textured renders of layouts: the pictures that the model learns to make."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from training.layouts import Layout, Thing
from training.materials import GAMMA, Bank, Swatch
from training.skies import SKIES, Sky, choose_sky, draw_skies
from training.vocabulary import Subject
from videocontrolnet.scenes.raycast import Cameras, Hits, Solids, cast, per_ray, sunlight
from videocontrolnet.scenes.world import Part, polar

SUPERSAMPLING = 2
Finish = list[float]
"""How one part is textured: bank layer, linear colour (3), tiles a metre (2), offset (2), weight of coarse pattern."""


@dataclass(frozen=True)
class Dressed:
    """A layout with a finish for each of its parts."""

    layout: Layout
    parts: list[Part]
    finishes: list[Finish]
    subject: Subject


@dataclass(frozen=True)
class Renders:
    colour: Tensor  # [B,3,H,W] sRGB
    depth: Tensor  # [B,H,W], through the pixel centres
    normal: Tensor  # [B,3,H,W] in camera axes, 0 on sky


def dress(layout: Layout, bank: Bank, rng: Random, width: int) -> Dressed:
    """Choose materials. Far things get larger patterns, so that these can be told at any distance."""
    floor = bank.choose_swatch(rng, bank.choose_material(rng, ground=True))
    first = bank.choose_material(rng, ground=False)
    second = bank.choose_material(rng, ground=False) if layout.buildings and rng.random() < 0.3 else first
    walls = bank.choose_swatch(rng, first)
    rest = walls if second == first and rng.random() < 0.6 else bank.choose_swatch(rng, second)
    eye, zoom = layout.camera[:3, 3], math.exp(rng.gauss(0, 0.13)) * (width / 256) ** 0.2
    pixel = zoom / (layout.focal * width)
    tint = [rng.gauss(0, 0.06) for _ in range(3)]

    def finish(thing: Thing, swatch: Swatch, distance: float, stretch: float = 1) -> list[Finish]:
        shade, scale = rng.gauss(0, 0.2), 1 / (swatch.tile * pixel * distance)
        colour = [c * math.exp(shade + k + rng.gauss(0, 0.035)) for c, k in zip(swatch.colour, tint, strict=True)]
        coarse = 0 if swatch.regular else 0.5
        return [[swatch.layer, *colour, scale, scale / stretch, rng.random(), rng.random(), coarse] for _ in thing]

    # Loose ground stands up towards the camera; stretching its pattern along the view does the same.
    foreshortening = min(2.6, max(1, 4.5 / eye[2]))
    finishes = finish(layout.ground, floor, layout.focal * (6 + eye[2]), 1.25 if floor.regular else foreshortening)
    parts = list(layout.ground)
    for things, swatch in ((layout.buildings, walls), (layout.furniture, rest)):
        for thing in things:
            distance = float(np.linalg.norm(thing[0].placement[:3, 3] - eye))
            finishes += finish(thing, swatch, distance**0.8 * (10 * layout.focal) ** 0.2)
            parts += thing
    alike = (walls.phrase if walls.phrase == rest.phrase else first,)
    objects = alike if first == second else (walls.phrase, rest.phrase)
    return Dressed(layout, parts, finishes, Subject(objects, floor.phrase, choose_sky(rng)))


def render(scenes: list[Dressed], bank: Bank, size: tuple[int, int], rng: Random, device: str) -> Renders:
    solids = Solids.of([scene.parts for scene in scenes], device)
    cameras = Cameras.of([s.layout.camera for s in scenes], [s.layout.focal for s in scenes], device)
    count = solids.radii.shape[1]
    finishes = np.stack([np.resize(np.float32(s.finishes), (count, len(s.finishes[0]))) for s in scenes])
    fine = (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING)
    rays = cameras.rays(fine)
    hits = cast(solids, cameras.eye, rays)
    skies = [SKIES[scene.subject.sky] for scene in scenes]
    slant = (hits.normal * functional.normalize(rays, dim=-1)).sum(-1).abs().clamp(min=0.01)
    footprint = hits.distance.nan_to_num(posinf=0) / (cameras.focal[:, None] * fine[0]) / slant**0.45
    albedo = _albedo(solids, hits, per_ray(torch.from_numpy(finishes).to(device), hits.part), footprint, bank)
    surface = _hazy(_roll_off(albedo * _light(solids, hits, skies, rng)), hits.distance / cameras.focal[:, None], skies)
    linear = torch.where(hits.surface[..., None], surface, draw_skies(skies, rays, rng))
    colour = functional.avg_pool2d(_picture(linear.clamp(0, 1), fine), SUPERSAMPLING) ** (1 / GAMMA)
    centres = cast(solids, cameras.eye, cameras.rays(size))
    normal = centres.normal @ cameras.rotation * centres.surface[..., None]
    return Renders(colour, centres.distance.unflatten(1, size[::-1]), _picture(normal, size))


def _picture(values: Tensor, size: tuple[int, int]) -> Tensor:
    return values.mT.unflatten(2, size[::-1])


def _roll_off(linear: Tensor) -> Tensor:
    """Compress highlights, so that sunlit snow keeps its pattern."""
    return linear / (1 + linear**3) ** (1 / 3)


def _hazy(linear: Tensor, distance: Tensor, skies: list[Sky]) -> Tensor:
    """A little haze sets near things off from far ones of the same material."""
    haze = 0.7 * (linear.new_tensor([sky.gradient[:2] for sky in skies]).mean(1, keepdim=True) / 255) ** GAMMA
    return torch.lerp(haze, linear, (-(distance - 10).clamp(0, 150) / 220).exp()[..., None])


def _albedo(solids: Solids, hits: Hits, finish: Tensor, footprint: Tensor, bank: Bank) -> Tensor:
    layer, colour, scale, offset, coarse = finish.split([1, 3, 2, 2, 1], -1)
    uv, footprint = _unwrap(solids, hits) * scale + offset, footprint * scale.prod(-1).sqrt()
    pattern = bank.sample(layer[..., 0], uv, footprint)
    # The same pattern, enlarged, keeps far ground from fading to one colour.
    enlarged = bank.sample(layer[..., 0], uv / 3.7, footprint / 3.7).mean(-1, keepdim=True)
    return colour * pattern * enlarged**coarse


def _unwrap(solids: Solids, hits: Hits) -> Tensor:
    """[B,P,2] metres over the surface, with courses running level: flat on faces, and wrapped round curved sides."""
    x, y, z = hits.local_point.unbind(-1)
    nx, _, nz = hits.local_normal.abs().unbind(-1)
    round_sided = per_ray(solids.quadric[..., 0], hits.part) > 0
    around = torch.atan2(x, -y) * per_ray(solids.radii[..., :2].mean(-1), hits.part) * 0.9
    along = torch.where(round_sided, around, torch.where(nx > 0.5, y, x))
    return torch.where((nz > 0.93)[..., None], torch.stack([x, y], -1), torch.stack([along, -z], -1))


def _light(solids: Solids, hits: Hits, skies: list[Sky], rng: Random) -> Tensor:
    """[B,P,3] from a sun to one side of the camera and a sky that is brighter on that side."""
    bearings = [-math.pi / 2 + rng.choice([-1, 1]) * rng.uniform(0.35, 1.45) for _ in skies]
    heights = [rng.uniform(*sky.elevation) for sky in skies]
    tensor = hits.point.new_tensor
    sun = tensor([polar(math.cos(up), angle, math.sin(up)) for angle, up in zip(bearings, heights, strict=True)])
    direct, ambient = tensor([(sky.sun, sky.ambient) for sky in skies])[:, :, None].unbind(1)
    up = hits.normal[..., 2]
    openness = 0.85 + 0.3 * up + 0.3 * (hits.normal * sun[:, None]).sum(-1)
    near_ground = (-2.5 * hits.point[..., 2].clamp(0, 10)).exp() * (1 - up).clamp(0, 1)
    diffuse = openness * (1 - 0.4 * near_ground)
    return direct * sunlight(solids, hits, sun)[..., None] + ambient * diffuse[..., None]
