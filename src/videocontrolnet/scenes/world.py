"""What a procedural scene is made of: rigid bodies of simple solids, and a camera.

The world is in metres with z up and the ground at z = 0. Poses are 4x4 matrices, local to world.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

Pose = NDArray[np.float64]
Vector = tuple[float, float, float]
Path = Callable[[int], Pose]
"""A pose for each frame, counted from 0."""


class Shape(Enum):
    """The part of the cube [-1, 1]^3 where a x^2 + a y^2 + b z^2 + c z + d <= 0, as (a, b, c, d)."""

    BOX = (0.0, 0.0, 0.0, -1.0)
    BALL = (1.0, 1.0, 0.0, -1.0)
    CYLINDER = (1.0, 0.0, 0.0, -1.0)
    CONE = (1.0, -0.25, 0.5, -0.25)
    DOME = (1.0, 0.0, 0.5, -0.5)


def pose(position: Vector = (0, 0, 0), yaw: float = 0, pitch: float = 0, roll: float = 0) -> Pose:
    """Turn about x by `roll`, about y by `pitch` and about z by `yaw` (radians), then move."""
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(angle), math.sin(angle)) for angle in (yaw, pitch, roll))
    x, y, z = position
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, y],
            [-sp, cp * sr, cp * cr, z],
            [0, 0, 0, 1],
        ]
    )


def look_at(eye: Vector, target: Vector) -> Pose:
    """A level camera, with axes x right, y down and z forward."""
    dx, dy, dz = (b - a for a, b in zip(eye, target, strict=True))
    tilt = math.atan2(dz, math.hypot(dx, dy))
    return pose(eye, yaw=math.atan2(dy, dx) - math.pi / 2, roll=tilt - math.pi / 2)


def polar(radius: float, angle: float, height: float = 0) -> Vector:
    return radius * math.cos(angle), radius * math.sin(angle), height


@dataclass(frozen=True)
class Part:
    """A shape stretched to `radii` (half sizes) and placed within its body."""

    shape: Shape
    radii: Vector
    placement: Pose = field(default_factory=pose)

    def moved(self, by: Pose) -> "Part":
        return replace(self, placement=by @ self.placement)


@dataclass(frozen=True)
class Body:
    """Parts that move as one."""

    parts: Sequence[Part]
    path: Path


def fixed(where: Pose) -> Path:
    return lambda _frame: where


@dataclass(frozen=True)
class Scene:
    """Bodies and a camera. `focal` is in picture widths; `cuts` are the frames that a cut follows."""

    bodies: Sequence[Body]
    camera: Path
    focal: float = 5 / 6
    cuts: frozenset[int] = frozenset()

    def parts_at(self, frame: int) -> list[Part]:
        """Every part in world coordinates, in an order that is the same on all frames."""
        poses = [body.path(frame) for body in self.bodies]
        return [part.moved(at) for body, at in zip(self.bodies, poses, strict=True) for part in body.parts]

    def owners(self) -> list[int]:
        """The body that each of those parts belongs to."""
        return [number for number, body in enumerate(self.bodies) for _ in body.parts]
