"""Exact ray casting of a batch of scenes, on any device.

Shapes: B scenes, N parts a scene, P rays a scene. A ray is tested only against the parts whose bounding
sphere it meets, which is two or three of a hundred.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from videocontrolnet.scenes.world import Part, Pose, Shape, pose

SHADOW_OFFSET = 5e-3  # metres off the surface, so that a point does not shade itself
_PADDING = Part(Shape.BALL, (1e-2, 1e-2, 1e-2), pose((0, 0, -1e3)))


@dataclass(frozen=True)
class Solids:
    """The parts of each scene as tensors. Scenes with fewer parts are filled up with buried specks."""

    quadric: Tensor  # [B,N,4], see Shape
    radii: Tensor  # [B,N,3]
    rotation: Tensor  # [B,N,3,3]
    centre: Tensor  # [B,N,3]

    @classmethod
    def of(cls, scenes: Sequence[Sequence[Part]], device: torch.device | str = "cpu") -> "Solids":
        count = max(map(len, scenes))
        padded = [[*parts, *[_PADDING] * (count - len(parts))] for parts in scenes]
        quadric = _tensor([[part.shape.value for part in parts] for parts in padded], device)
        radii = _tensor([[part.radii for part in parts] for parts in padded], device)
        poses = _tensor([[part.placement for part in parts] for parts in padded], device)
        return cls(quadric, radii, poses[..., :3, :3], poses[..., :3, 3])


@dataclass(frozen=True)
class Cameras:
    """Pinhole cameras with axes x right, y down and z forward, and the principal point in the middle."""

    rotation: Tensor  # [B,3,3], camera to world
    eye: Tensor  # [B,3]
    focal: Tensor  # [B], in picture widths

    @classmethod
    def of(cls, poses: Sequence[Pose], focals: Sequence[float], device: torch.device | str = "cpu") -> "Cameras":
        matrices = _tensor(poses, device)
        return cls(matrices[:, :3, :3], matrices[:, :3, 3], _tensor(focals, device))

    def rays(self, size: tuple[int, int]) -> Tensor:
        """[B,H*W,3] world directions through the pixel centres, scaled to reach planar depth 1."""
        x, y = ((torch.arange(n, device=self.eye.device) + 0.5 - n / 2) / size[0] for n in size)
        plane = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).reshape(1, -1, 2) / self.focal[:, None, None]
        return torch.cat([plane, torch.ones_like(plane[..., :1])], -1) @ self.rotation.mT


@dataclass(frozen=True)
class Hits:
    """Where rays first meet a surface. On sky, `distance` is inf and the other fields mean nothing."""

    distance: Tensor  # [B,P], in lengths of the ray
    part: Tensor  # [B,P]
    point: Tensor  # [B,P,3], world
    normal: Tensor  # [B,P,3], world
    local_point: Tensor  # [B,P,3], metres in the part's own axes
    local_normal: Tensor  # [B,P,3]

    @property
    def surface(self) -> Tensor:
        return self.distance.isfinite()


def per_ray(table: Tensor, part: Tensor) -> Tensor:
    """Look up a [B,N,...] property of parts for the [B,P] parts that rays hit."""
    return table[torch.arange(len(part), device=part.device)[:, None], part]


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    """[...,3,3] times [...,3]. Millions of 3x3 products are faster written out than through matmul."""
    x, y, z = vector[..., None].unbind(-2)
    return rotation[..., 0] * x + rotation[..., 1] * y + rotation[..., 2] * z


def first_hit(solids: Solids, eye: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
    """Distance (inf for a miss) and part, both [B,P], for rays [B,P,3] that start at eye [B,3]."""
    offset = solids.centre - eye[:, None]
    tangent_squared = offset.square().sum(-1) - solids.radii.square().sum(-1) * 1.01
    least_reach = torch.where(tangent_squared > 0, tangent_squared.abs().sqrt(), -torch.inf)
    scene, part, ray = (offset @ normalize(rays, dim=-1).mT > least_reach[..., None]).nonzero(as_tuple=True)
    distance = _entry(solids, scene, part, eye[scene], rays[scene, ray])
    slot = scene * rays.shape[1] + ray
    nearest = torch.full_like(rays[..., 0], torch.inf).flatten().scatter_reduce(0, slot, distance, "amin")
    winner = torch.where(distance == nearest[slot], part, 0)
    index = torch.zeros_like(nearest, dtype=torch.long).scatter_reduce(0, slot, winner, "amax")
    return nearest.view(rays.shape[:2]), index.view(rays.shape[:2])


def cast(solids: Solids, eye: Tensor, rays: Tensor) -> Hits:
    """Follow rays [B,P,3] from eye [B,3] to the first surface."""
    distance, part = first_hit(solids, eye, rays)
    point = eye[:, None] + rays * distance.nan_to_num(posinf=0)[..., None]
    rotation, radii = per_ray(solids.rotation, part), per_ray(solids.radii, part)
    local_point = rotate(rotation.mT, point - per_ray(solids.centre, part))
    local_normal = _normal(per_ray(solids.quadric, part), radii, local_point / radii)
    return Hits(distance, part, point, rotate(rotation, local_normal), local_point, local_normal)


def sunlight(solids: Solids, hits: Hits, sun: Tensor) -> Tensor:
    """[B,P] cosine towards the unit direction sun [B,3]; 0 in shadow."""
    cosine = (hits.normal * sun[:, None]).sum(-1).clamp(min=0) * hits.surface
    start = hits.point + SHADOW_OFFSET * hits.normal
    # Seen from the sun, a part can shade only the points inside its bounding circle.
    centres, points = (x - (x * sun[:, None]).sum(-1, keepdim=True) * sun[:, None] for x in (solids.centre, start))
    limit = centres.square().sum(-1) - solids.radii.square().sum(-1) * 1.01
    own = torch.where(cosine > 0, points.square().sum(-1), 1e12)
    closeness = (
        torch.cat([2 * centres, -torch.ones_like(limit[..., None])], -1) @ torch.cat([points, own[..., None]], -1).mT
    )
    scene, part, ray = (closeness > limit[..., None]).nonzero(as_tuple=True)
    clear = _entry(solids, scene, part, start[scene, ray], sun[scene]).isinf()
    slot = scene * cosine.shape[1] + ray
    return cosine.flatten().scatter_reduce(0, slot, clear.float(), "amin").view_as(cosine)


def _entry(solids: Solids, scene: Tensor, part: Tensor, start: Tensor, ray: Tensor) -> Tensor:
    """[M] distances at which M rays enter M parts from outside, or inf."""
    which = scene * solids.radii.shape[1] + part
    to_unit = (solids.rotation.mT / solids.radii[..., None]).flatten(0, 1).index_select(0, which)
    origin = rotate(to_unit, start - solids.centre.flatten(0, 1).index_select(0, which))
    step = rotate(to_unit, ray)
    per_unit = 1 / torch.where(step.abs() < 1e-12, 1e-12, step)
    middle, half = -origin * per_unit, per_unit.abs()
    enter, leave = (middle - half).amax(-1), (middle + half).amin(-1)
    # The quadric is solved from where the ray enters the cube, which keeps thin, far poles precise.
    x, y, z = (origin + enter[:, None] * step).unbind(-1)
    dx, dy, dz = step.unbind(-1)
    a, b, c, d = solids.quadric.flatten(0, 1).index_select(0, which).unbind(-1)
    value = a * (x * x + y * y) + (b * z + c) * z + d
    slope = a * (x * dx + y * dy) + (b * z + c / 2) * dz
    curve = a * (dx * dx + dy * dy) + b * dz * dz
    further = torch.where(value <= 0, 0, value / ((slope * slope - curve * value).sqrt() - slope))
    distance = enter + further
    return torch.where((further >= 0) & (distance <= leave) & (distance > 0), distance, torch.inf)


def _normal(quadric: Tensor, radii: Tensor, unit: Tensor) -> Tensor:
    """Outward normal at points given in the unit cube: of the quadric or of a face, whichever is nearer."""
    a, b, c, d = quadric.unbind(-1)
    x, y, z = unit.unbind(-1)
    gradient = torch.stack([2 * a * x, 2 * a * y, 2 * b * z + c], -1) / radii
    value = a * (x * x + y * y) + (b * z + c) * z + d
    to_face, axis = ((1 - unit.abs()) * radii).abs().min(-1, keepdim=True)
    curved = value.abs()[..., None] < to_face * gradient.norm(dim=-1, keepdim=True)
    face = unit.sign() * (axis == torch.arange(3, device=unit.device))
    return normalize(torch.where(curved, gradient, face), dim=-1)


def _tensor(values: object, device: torch.device | str) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32)).to(device)
