"""Things to put in a scene. Each stands on z = 0 around the origin, with proportions drawn at random."""

import math
from collections.abc import Callable
from random import Random

from videocontrolnet.scenes.world import Part, Shape, polar, pose

Prop = Callable[[Random], list[Part]]


def standing(shape: Shape, x: float, y: float, height: float, base: float = 0) -> Part:
    """A shape with half widths x and y whose foot is at `base`."""
    return Part(shape, (x, y, height / 2), pose((0, 0, base + height / 2)))


def ground(reach: float = 150) -> list[Part]:
    return [standing(Shape.BOX, reach, reach, 2, base=-2)]


def crate(rng: Random) -> list[Part]:
    return [standing(Shape.BOX, rng.uniform(0.4, 1), rng.uniform(0.4, 1), rng.uniform(0.7, 2))]


def boulder(rng: Random) -> list[Part]:
    radius = rng.uniform(0.5, 1.1)
    return [standing(Shape.BALL, radius, radius * rng.uniform(0.8, 1.2), radius * rng.uniform(1.5, 2.3))]


def column(rng: Random) -> list[Part]:
    radius = rng.uniform(0.3, 0.8)
    shape = rng.choice([Shape.CYLINDER, Shape.CYLINDER, Shape.CONE, Shape.DOME])
    return [standing(shape, radius, radius, rng.uniform(1, 3))]


def pole(rng: Random) -> list[Part]:
    radius, height = rng.uniform(0.035, 0.11), rng.uniform(2, 4.5)
    lamp = [standing(Shape.BALL, 0.24, 0.24, 0.48, height - 0.05)] if rng.random() < 0.5 else []
    return [standing(Shape.CYLINDER, radius, radius, height), *lamp]


def tree(rng: Random) -> list[Part]:
    trunk, crown = rng.uniform(0.9, 1.8), rng.uniform(0.7, 1.3)
    top = standing(rng.choice([Shape.BALL, Shape.CONE, Shape.DOME]), crown, crown, crown * rng.uniform(1.8, 2.6), trunk)
    return [standing(Shape.CYLINDER, 0.18, 0.18, trunk + 0.3), top]


def arch(rng: Random) -> list[Part]:
    span, height, thick = rng.uniform(0.9, 1.6), rng.uniform(1.8, 2.8), rng.uniform(0.25, 0.4)
    leg = standing(rng.choice([Shape.BOX, Shape.CYLINDER]), thick, thick, height)
    lintel = standing(Shape.BOX, span + thick + 0.2, thick + 0.08, 0.55, height)
    return [leg.moved(pose((-span, 0, 0))), leg.moved(pose((span, 0, 0))), lintel]


def statue(rng: Random) -> list[Part]:
    """A lumpy form on a plinth, standing in for organic meshes."""
    height, radius = rng.uniform(0.6, 1.5), rng.uniform(0.5, 0.95)
    centre = height + 0.8 * radius
    parts = [standing(Shape.BOX, 0.6, 0.6, height), Part(Shape.BALL, (radius,) * 3, pose((0, 0, centre)))]
    for _ in range(rng.randint(2, 5)):
        radii = (radius * rng.uniform(0.3, 0.8), radius * rng.uniform(0.2, 0.5), radius * rng.uniform(0.2, 0.5))
        around, at = rng.uniform(0, math.tau), centre + radius * rng.uniform(-0.6, 0.6)
        parts.append(Part(Shape.BALL, radii, pose(polar(0.85 * radius, around, at), around, rng.uniform(-1, 1))))
    return parts


def figure(rng: Random) -> list[Part]:
    """A person in mid stride."""
    stride = rng.uniform(0, 0.45)
    parts = [standing(Shape.BALL, 0.2, 0.28, 0.85, 0.75), standing(Shape.BALL, 0.14, 0.13, 0.32, 1.55)]
    for side in (-1, 1):
        leg, arm = standing(Shape.CYLINDER, 0.1, 0.1, 0.95, -0.95), standing(Shape.CYLINDER, 0.06, 0.06, 0.7, -0.7)
        parts.append(leg.moved(pose((0, 0.12 * side, 0.9), pitch=side * stride)))
        parts.append(arm.moved(pose((0, 0.24 * side, 1.45), pitch=-side * stride, roll=0.25 * side)))
    return parts


def car(rng: Random) -> list[Part]:
    """Drives along x."""
    length = rng.uniform(1.1, 1.5)
    cabin = standing(Shape.BOX, length * 0.5, 0.52, rng.uniform(0.4, 0.55), 0.8).moved(pose((-0.15, 0, 0)))
    axles = [
        Part(Shape.CYLINDER, (0.3, 0.3, 0.68), pose((x * length, 0, 0.3), roll=math.pi / 2)) for x in (-0.62, 0.62)
    ]
    return [standing(Shape.BOX, length, 0.6, 0.55, 0.25), cabin, *axles]


def wall(rng: Random) -> list[Part]:
    return [standing(Shape.BOX, rng.uniform(1.2, 2.6), 0.22, rng.uniform(0.8, 2.4))]


def stairs(rng: Random) -> list[Part]:
    width = rng.uniform(0.7, 1.3)
    return [standing(Shape.BOX, width, 0.25, 0.3 * (k + 1)).moved(pose((0, 0.5 * k - 0.75, 0))) for k in range(4)]


def building(rng: Random) -> list[Part]:
    """A block, a house with a gabled roof or a round tower."""
    x, y, height, style = rng.uniform(1.8, 3.2), rng.uniform(1.8, 3.2), rng.uniform(3.5, 9), rng.random()
    if style < 0.15:
        roof = standing(rng.choice([Shape.CONE, Shape.DOME]), 0.85 * x, 0.85 * x, 1.2 * x, height)
        return [standing(Shape.CYLINDER, 0.7 * x, 0.7 * x, height), roof]
    if style < 0.4:
        side, height = y / math.sqrt(2), max(0.6 * height, y)
        gable = Part(Shape.BOX, (x - 0.05, side, side), pose((0, 0, height), roll=math.pi / 4))
        return [standing(Shape.BOX, x, y, height), gable]
    storey = [standing(Shape.BOX, 0.6 * x, 0.6 * y, rng.uniform(0.8, 2), height)] if style < 0.55 else []
    return [standing(Shape.BOX, x, y, height), *storey]


FURNITURE: tuple[Prop, ...] = (crate, boulder, column, pole, tree, arch, statue, figure, car, wall, stairs)
