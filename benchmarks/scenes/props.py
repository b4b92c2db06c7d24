"""Sets and rigid props that several shots use."""

from itertools import product
from math import pi

import bpy

from benchmarks.scenes.kit import Triple, bevelled, daylight, material, mesh

ASPHALT, STONE, WOOD = (0.3, 0.3, 0.28), (0.5, 0.4, 0.3), (0.35, 0.2, 0.1)


def street() -> None:
    """Open ground by day, with four buildings behind it."""
    daylight()
    mesh("plane", (0, 8, 0), (40, 30, 1), material(ASPHALT))
    buildings = [(-8, 7, 2, 2.5, 2.6), (-3, 12, 2, 2, 3.2), (7.5, 7, 2, 2.5, 2.3), (3.5, 15, 2.2, 2.5, 3.6)]
    for x, y, width, depth, height in buildings:
        mesh("cube", (x, y, height), (width, depth, height), material(STONE))


def car(index: int = 1, colour: Triple = (0.1, 0.2, 0.6)) -> bpy.types.Object:
    """It faces +x, and stands on the ground when its origin is 0.5 high."""
    paint = material(colour)
    body = bevelled(mesh("cube", (0, 0, 0.5), (1.5, 0.65, 0.28), paint, index=index), 0.12)
    bevelled(mesh("cube", (-0.2, 0, 0.5), (0.75, 0.58, 0.25), paint, index=index, parent=body), 0.15)
    rubber = material((0.02, 0.02, 0.02))
    for x in (-0.9, 0.9):
        mesh("cylinder", (x, 0, -0.2), (0.3, 0.3, 0.7), rubber, index=index, parent=body, rotation=(pi / 2, 0, 0))
    return body


def table(x: float, y: float, wood: bpy.types.Material, index: int = 0) -> None:
    mesh("cube", (x, y, 0.75), (0.7, 0.45, 0.04), wood, index=index)
    for across, along in product((-0.6, 0.6), (-0.38, 0.38)):
        mesh("cube", (x + across, y + along, 0.37), (0.04, 0.04, 0.37), wood, index=index)


def jug(index: int = 1) -> bpy.types.Object:
    """1.8 high, about its origin."""
    clay = material((0.7, 0.7, 0.7))
    body = bevelled(mesh("cylinder", (0, 0, 0), (0.8, 0.8, 0.9), clay, index=index, vertices=48), 0.12)
    bpy.ops.object.shade_auto_smooth()
    parts = [
        ("torus", (0.95, 0, 0.05), (0.5, 0.55, 0.5), (pi / 2, 0, 0)),
        ("cone", (-1, 0, 0.4), (0.25, 0.25, 0.55), (0, -0.9, 0)),
        ("uv_sphere", (0, 0, 0.9), (0.55, 0.55, 0.3), (0, 0, 0)),
    ]
    for primitive, location, scale, rotation in parts:
        mesh(primitive, location, scale, clay, index=index, smooth=True, parent=body, rotation=rotation)
    return body


def bust(location: Triple, size: float, surface: bpy.types.Material, index: int) -> bpy.types.Object:
    head = mesh("monkey", location, (size, size, size), surface, index=index, smooth=True)
    head.modifiers.new("Subdivision", "SUBSURF")
    return head
