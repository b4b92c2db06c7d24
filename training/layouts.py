"""Random still scenes to train on. The camera stands over the origin and looks roughly along +y."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from videocontrolnet.scenes import props
from videocontrolnet.scenes.world import Part, Pose, Shape, Vector, look_at, pose

Thing = list[Part]


@dataclass(frozen=True)
class Layout:
    ground: Thing
    buildings: list[Thing]
    furniture: list[Thing]
    camera: Pose
    focal: float  # in picture widths


def random_layout(rng: Random) -> Layout:
    backdrop = rng.choices([_street, _skyline, _field, _room], [35, 40, 15, 10])[0]
    focal = 5 / 6 * math.exp(rng.triangular(-0.45, 0.8, -0.1))
    close = backdrop is _room or rng.random() < 0.2
    distance = (rng.uniform(3, 6.5) if close else rng.uniform(6, 12)) * focal / 0.85
    height = rng.uniform(0.9, 2.3) if rng.random() < 0.72 else rng.uniform(0.3, 0.9) * distance
    if backdrop is _room:
        height = min(height, 2.8)
    aim = rng.uniform(0.5, 2.1) if height < 2.3 else rng.uniform(0, 1.5)
    camera = look_at((0, 0, height), (rng.gauss(0, 0.1) * distance, distance, aim))
    if rng.random() < 0.1:
        camera = camera @ pose(yaw=rng.gauss(0, 0.12))
    ground = props.ground(150 if rng.random() < 0.6 else rng.uniform(25, 60))
    furniture = [_furniture(rng, distance, focal) for _ in range(rng.randint(2, 9))]
    return Layout(ground, list(backdrop(rng, distance)), furniture, camera, focal)


def _moved(thing: Thing, position: Vector, yaw: float) -> Thing:
    by = pose(position, yaw)
    return [part.moved(by) for part in thing]


def _furniture(rng: Random, distance: float, focal: float) -> Thing:
    y = max(2.6, distance * rng.uniform(0.6, 1.6))
    x = y / focal * rng.uniform(-0.52, 0.52)
    if rng.random() < 0.8:
        return _moved(rng.choice(props.FURNITURE)(rng), (x, y, 0), rng.uniform(0, math.tau))
    size = rng.uniform(0.35, 1)
    radii = (size, size * rng.uniform(0.7, 1.3), size * rng.uniform(0.7, 1.3))
    angles = (rng.uniform(0, math.tau) for _ in range(3))
    return [Part(rng.choice([*Shape, Shape.BOX, Shape.BALL]), radii, pose((x, y, rng.uniform(0.4, 3.5)), *angles))]


def _street(rng: Random, _distance: float) -> Iterator[Thing]:
    turn, blocks = rng.gauss(0, 0.15), rng.randint(3, 5)
    for side in (-1, 1):
        x, y = side * rng.uniform(6, 11), rng.uniform(6, 13)
        for _ in range(blocks):
            block = _moved(props.building(rng), (x + rng.uniform(-1, 1), y, 0), 0)
            yield _moved(block, (0, 0, 0), turn)
            y += rng.uniform(5, 8)
    for _ in range(rng.randint(0, 3)):
        yield _moved(props.building(rng), (rng.uniform(-8, 8) - 32 * turn, rng.uniform(26, 42), 0), turn)


def _skyline(rng: Random, distance: float) -> Iterator[Thing]:
    nearest = distance + rng.uniform(3, 20)
    for _ in range(rng.randint(3, 9)):
        y = nearest * rng.uniform(1, 1.6)
        yield _moved(props.building(rng), (y * rng.uniform(-0.75, 0.75), y, 0), rng.uniform(0, math.tau))


def _field(rng: Random, distance: float) -> Iterator[Thing]:
    for _ in range(rng.randint(0, 3)):
        y, radius = distance + rng.uniform(14, 30), rng.uniform(4, 11)
        hill = props.standing(rng.choice([Shape.DOME, Shape.CONE]), radius, radius, radius * rng.uniform(0.3, 0.8))
        yield _moved([hill], (y * rng.uniform(-0.7, 0.7), y, 0), 0)


def _room(rng: Random, distance: float) -> Iterator[Thing]:
    half, back, turn = rng.uniform(2.5, 6), distance * rng.uniform(1.4, 2.2), rng.gauss(0, 0.35)
    walls = [
        Part(Shape.BOX, (half + 1, 0.2, 5), pose((0, back, 5))),
        *(Part(Shape.BOX, (0.2, back, 5), pose((x, back / 2, 5))) for x in (-half, half)),
    ]
    if rng.random() < 0.5:
        walls.append(Part(Shape.BOX, (half + 1, back, 0.2), pose((0, back / 2, rng.uniform(3.3, 4.5)))))
    for wall in walls:
        yield _moved([wall], (0, 0, 0), turn)
