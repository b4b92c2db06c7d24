"""Shots of nine or ten seconds, in which the view changes wholly and moving things hide and come out again."""

from math import atan2, cos, pi, sin
from random import Random
from typing import Any

import bpy

from benchmarks.scenes.figure import walker
from benchmarks.scenes.kit import animate, bevelled, bulb, camera, daylight, ease, last_frame, look, material, mesh
from benchmarks.scenes.props import ASPHALT, STONE, WOOD, bust, car, table


def plaza() -> None:
    """The camera goes once round a square with a circling car, in a loop."""
    frames = 240
    last_frame(frames)
    daylight()
    mesh("plane", (0, 0, 0), (200, 200, 1), material(ASPHALT))
    stone, random = material(STONE), Random(1)
    for place in range(11):
        angle, height, width = 2 * pi * place / 11, random.uniform(2, 4), random.uniform(1.8, 3)
        rotation = (0, 0, angle + random.uniform(-0.3, 0.3))
        mesh("cube", (19 * cos(angle), 19 * sin(angle), height), (2.2, width, height), stone, rotation=rotation)
    mesh("cylinder", (0, 0, 0.3), (1.3, 1.3, 0.3), stone)
    bust((0, 0, 1.7), 1.1, stone, index=2)
    mesh("uv_sphere", (2.4, 1, 0.7), (0.7, 0.7, 0.7), stone, index=3, smooth=True)
    mesh("cone", (-2, -1.6, 1), (0.6, 0.6, 1), stone, index=4)
    mesh("cube", (-1.4, 2.2, 0.6), (0.6, 0.6, 0.6), stone, index=5)

    def turned(frame: int) -> float:
        return 2 * pi * (frame - 1) / frames

    def drive(_: float, frame: int) -> dict[str, Any]:
        angle = 2 * turned(frame)
        return {"location": (5 * cos(angle), 5 * sin(angle), 0.5), "rotation_euler": (0, 0, angle + pi / 2)}

    animate(car(), drive)
    animate(camera(28), lambda _, frame: look((10 * sin(turned(frame)), -10 * cos(turned(frame)), 2.4), (0, 0, 1.3)))


def avenue() -> None:
    """The camera travels down a street beside a car, which passes wholly behind a kiosk. A van comes the other way."""
    last_frame(216)
    daylight()
    mesh("plane", (0, 40, 0), (120, 120, 1), material(ASPHALT))
    _terraces()
    _central_island()
    animate(
        car(1, (0.6, 0.1, 0.08)),
        lambda share, _: {"location": (-2.8, 6.5 + 29 * share, 0.5), "rotation_euler": (0, 0, pi / 2)},
    )
    animate(
        _van(index=2), lambda share, _: {"location": (-5.4, 62 - 42 * share, 1.25), "rotation_euler": (0, 0, -pi / 2)}
    )
    animate(
        camera(28),
        lambda share, _: look(
            (3.6 - 0.8 * share, 27 * share, 1.7), (-2.5 + 1.5 * sin(pi * share) ** 2, 11 + 27 * share, 1.5)
        ),
    )


def _terraces() -> None:
    """A row of houses on each side, with balconies and porches, and a tower that closes the view."""
    random, stone, trim = Random(2), material(STONE), material((0.6, 0.58, 0.5))
    for side in (-1, 1):
        mesh("cube", (8 * side, 30, 0.06), (1.2, 40, 0.06), trim)
        start = -4.0
        while start < 62:
            length, height, front = random.uniform(2.5, 4), random.uniform(2.2, 4), random.uniform(9, 10)
            y = start + length
            mesh("cube", (side * (front + 3), y, height), (3, length, height), stone)
            mesh("cube", (side * (front - 0.35), y + 0.8, 3.1), (0.35, 1.1, 0.3), trim)
            mesh("cube", (side * (front - 0.2), y - 1.3, 1.1), (0.2, 0.6, 1.1), trim)
            start += 2 * length + random.choice((0, 0, 1.5))
    mesh("cylinder", (-3, 78, 5), (3.5, 3.5, 5), stone)
    mesh("cone", (-3, 78, 12), (4.2, 4.2, 2), trim)


def _central_island() -> None:
    """The kiosk, a poster column and trees."""
    green, bark = material((0.08, 0.35, 0.05)), material(WOOD)
    mesh("cube", (0, 30, 0.06), (1, 34, 0.06), material((0.6, 0.58, 0.5)))
    mesh("cube", (0, 17.5, 1.2), (0.8, 1.8, 1.2), material((0.1, 0.35, 0.3)), index=3)
    mesh("cube", (0, 17.5, 2.5), (1.1, 2.1, 0.1), bark, index=3)
    poster = material((0.7, 0.5, 0.1))
    mesh("cylinder", (0, 36, 1.3), (0.55, 0.55, 1.3), poster, index=4)
    mesh("cone", (0, 36, 2.9), (0.75, 0.75, 0.3), poster, index=4)
    for y in (8, 27, 44, 53):
        mesh("cylinder", (0, y, 1.3), (0.12, 0.12, 1.3), bark)
        mesh("uv_sphere", (0, y, 3.4), (1.1, 1.1, 1), green, smooth=True)


def _van(index: int) -> bpy.types.Object:
    """It faces +x, and stands on the ground when its origin is 1.25 high."""
    paint, rubber = material((0.7, 0.7, 0.65)), material((0.02, 0.02, 0.02))
    box = bevelled(mesh("cube", (0, 0, 0), (1.5, 0.85, 0.9), paint, index=index), 0.08)
    bevelled(mesh("cube", (2.05, 0, -0.25), (0.55, 0.8, 0.65), paint, index=index, parent=box), 0.2)
    for x in (-0.9, 1.9):
        mesh("cylinder", (x, 0, -0.87), (0.38, 0.38, 0.9), rubber, index=index, parent=box, rotation=(pi / 2, 0, 0))
    return box


def workshop() -> None:
    """A slow crane up and round a hall. A figure walks behind a furnace, and a sculpture turns on its stand. No sky."""
    last_frame(228)
    _hall()
    _furniture()
    stand = mesh("cylinder", (1.7, -0.9, 0.35), (0.7, 0.7, 0.35), material(STONE, 0.5), index=2)
    bust((0, 0, 0.95), 0.7, material((0.7, 0.5, 0.1), 0.5), index=2).parent = stand
    animate(stand, lambda share, _: {"rotation_euler": (0, 0, 3 * pi * share)})

    def stroll(share: float, _: int) -> dict[str, Any]:
        angle = pi * (1.12 - 0.95 * share)  # clockwise along an ellipse
        heading = atan2(-2.6 * cos(angle), 3.1 * sin(angle))
        return {"location": (3.1 * cos(angle), 2.6 * sin(angle), 0), "rotation_euler": (0, 0, heading + pi / 2)}

    def crane(share: float, _: int) -> dict[str, Any]:
        angle = -0.6 + 1.55 * ease(share)
        return look((6.2 * sin(angle), -6.2 * cos(angle), 1.2 + 2.4 * ease(share)), (-0.8 + 1.6 * share, 0.4, 1))

    animate(walker(1), stroll)
    animate(camera(30), crane)


def _hall() -> None:
    plaster, wood = material((0.6, 0.58, 0.5), 0.5), material(WOOD, 0.5)
    mesh("plane", (0, -1, 0), (7, 6.5, 1), material((0.3, 0.22, 0.15), 0.5))
    mesh("plane", (0, -1, 5), (7, 6.5, 1), plaster)
    for x in (-7.0, 7.0):
        mesh("cube", (x, -1, 2.5), (0.05, 6.5, 2.5), plaster)
    for y in (-7.5, 5.5):
        mesh("cube", (0, y, 2.5), (7, 0.05, 2.5), plaster)
    for x in (-4.5, 0, 4.5):
        mesh("cube", (x, -1, 4.8), (0.15, 6.5, 0.2), wood)
        mesh("cube", (x, 5.3, 2.3), (0.2, 0.2, 2.3), wood)
    for x, y in ((-3, -2), (3, -2), (0, 3.5)):
        bulb((x, y, 4.2), 200)


def _furniture() -> None:
    """The furnace, a bench with a pot, barrels, crates and shelves."""
    wood, brick, clay = material(WOOD, 0.5), material((0.5, 0.18, 0.1), 0.5), material((0.1, 0.3, 0.6), 0.5)
    bevelled(mesh("cube", (-0.7, 0.9, 1.05), (0.75, 0.6, 1.05), brick, index=3), 0.15)
    mesh("cylinder", (-0.7, 0.9, 3.55), (0.22, 0.22, 1.45), brick, index=3)
    table(-1.1, -1.7, wood, index=4)
    mesh("uv_sphere", (-1.3, -1.7, 1.03), (0.22, 0.22, 0.26), clay, smooth=True)
    for x, y in ((4.6, 3.2), (5.5, 2.4), (5.6, 3.7)):
        bevelled(mesh("cylinder", (x, y, 0.55), (0.45, 0.45, 0.55), wood, index=5), 0.1)
    for x, y, z, angle in ((-5.4, 2.4, 0.55, 0.2), (-5.6, 1.1, 0.55, -0.1), (-5.5, 1.8, 1.65, 0.5)):
        mesh("cube", (x, y, z), (0.55, 0.55, 0.55), wood, rotation=(0, 0, angle))
    for x in (-2.25, 2.25):
        for level, z in enumerate((0.8, 1.6, 2.4)):
            mesh("cube", (x, 5.15, z), (1.6, 0.3, 0.04), wood)
            for offset in (-1.1 + 0.3 * level, 0.9 - 0.25 * level):
                mesh("cylinder", (x + offset, 5.15, z + 0.26), (0.17, 0.17, 0.22), clay)
