"""Shots of up to three seconds, each with one difficulty."""

from math import cos, pi, sin
from random import Random

import bpy
from mathutils import Vector

from benchmarks.scenes.figure import walker
from benchmarks.scenes.kit import animate, bulb, camera, daylight, ease, last_frame, look, material, mesh
from benchmarks.scenes.props import WOOD, bust, car, jug, street, table

TURN = 48  # frames for one turn of the jug


def locked() -> None:
    """A locked-off street. A car passes behind a lamp post."""
    last_frame(64)
    street()
    mesh("cylinder", (1.5, -2.5, 1.6), (0.08, 0.08, 1.6), material((0.05, 0.15, 0.08)))
    animate(car(), lambda share, _: {"location": (-5 + 10 * share, 0, 0.5)})
    camera(28, look((0, -9, 2.2), (0, 0, 1.5)))


def character() -> None:
    """A skinned figure walks and turns once round; the camera follows."""
    last_frame(48)
    street()
    animate(
        walker(),
        lambda share, _: {
            "location": (-1.5 + 3 * share, 0, 0),
            "rotation_euler": (0, 0, 0.3 + 2 * pi * ease((share - 0.25) / 0.65)),
        },
    )
    animate(camera(30), lambda share, _: look((-1.9 + 3 * share, -4.4, 1.4), (-1.5 + 3 * share, 0, 1)))


def zoom() -> None:
    """A tripod zoom from 24 to 120 mm."""
    last_frame(40)
    street()
    mesh("cube", (0, 1.5, 0.5), (0.6, 0.6, 0.5), material((0.4, 0.4, 0.4)))
    bust((0, 1.5, 1.8), 0.9, material((0.7, 0.5, 0.1)), index=1)
    animate(camera(24, look((1.5, -9, 1.7), (0, 1.5, 1.6))).data, lambda share, _: {"lens": 24 * 5**share})


def turntable() -> None:
    """A jug turns once round on transparent film, in a loop."""
    animate(_jug_alone(), lambda _, frame: {"rotation_euler": (0, 0, _turned(frame))})
    camera(45, look((0, -6.5, 1.8), (0, 0, 0.1)))


def turntable_orbit() -> None:
    """The camera goes round the jug instead."""
    _jug_alone()
    animate(
        camera(45), lambda _, frame: look((-6.5 * sin(_turned(frame)), -6.5 * cos(_turned(frame)), 1.8), (0, 0, 0.1))
    )


def _jug_alone() -> bpy.types.Object:
    last_frame(TURN)
    daylight()
    bpy.context.scene.render.film_transparent = True
    return jug()


def _turned(frame: int) -> float:
    return 2 * pi * (frame - 1) / TURN


def interior() -> None:
    """A walk through a doorway into a second room, and then a pan. No sky."""
    last_frame(72)
    plaster, wood = material((0.6, 0.58, 0.5), 0.5), material(WOOD, 0.5)
    mesh("plane", (0, 4, 0), (3.5, 8, 1), material((0.3, 0.22, 0.15), 0.5))
    mesh("plane", (0, 4, 2.8), (3.5, 8, 1), plaster)
    for x in (-3.5, 3.5):
        mesh("cube", (x, 4, 1.4), (0.05, 8, 1.4), plaster)
    for y in (-4.0, 10.0):
        mesh("cube", (0, y, 1.4), (3.5, 0.05, 1.4), plaster)
    for x in (-2.05, 2.05):
        mesh("cube", (x, 3, 1.4), (1.45, 0.1, 1.4), plaster)
    mesh("cube", (0, 3, 2.45), (0.6, 0.1, 0.35), plaster)
    for x, y in ((-1.7, 1.5), (1.5, 7.5)):
        table(x, y, wood)
        mesh("uv_sphere", (x, y, 1), (0.17, 0.17, 0.22), material((0.1, 0.3, 0.6)), smooth=True)
    mesh("cube", (2, 2.5, 0.9), (0.6, 0.3, 0.9), wood)
    mesh("cube", (-1, 9.3, 0.3), (1.1, 0.45, 0.3), wood)
    mesh("cube", (-1, 9.75, 0.55), (1.1, 0.15, 0.55), wood)
    mesh("cube", (3.1, 6, 1), (0.3, 0.7, 1), wood)
    for y in (0, 6.5):
        bulb((0, y, 2.4), 90)
    animate(
        camera(22),
        lambda share, _: look(
            (-0.3 + 0.45 * share, -1.5 + 6.2 * share, 1.5), (5 * max(0, (share - 0.65) / 0.35) ** 2, 10, 0.8)
        ),
    )


def effects() -> None:
    """Smoke and particles. A crate appears at frame 12 and a sign on a wall at 16, and a pillar vanishes at 20."""
    last_frame(32)
    street()
    smoke = mesh("uv_sphere", (0, 0, 0), (1, 1, 0.8), _smoke())
    animate(smoke, lambda share, _: {"location": (3.5 - 2 * share, 2, 1.5 + 1.5 * share)})
    crate = mesh("cube", (-0.3, -1, 0.6), (0.6, 0.6, 0.6), material((0.1, 0.5, 0.2)), index=1, rotation=(0, 0, 0.5))
    animate(crate, lambda _, frame: {"hide_render": frame < 12})
    pillar = mesh("cylinder", (2.2, -1.5, 1), (0.4, 0.4, 1), material((0.6, 0.1, 0.1)), index=2)
    animate(pillar, lambda _, frame: {"hide_render": frame >= 20})
    sign = mesh("monkey", (-3, 9.9, 3.8), (1.2, 0.08, 1.2), material((0.9, 0.8, 0.1)), index=3)
    animate(sign, lambda _, frame: {"hide_render": frame < 16})
    _fountain()
    camera(28, look((0, -8, 1.7), (0, 0, 1.7)))


def _smoke() -> bpy.types.Material:
    smoke = bpy.data.materials.new("Smoke")
    smoke.use_nodes = True
    nodes = smoke.node_tree.nodes
    nodes.remove(nodes["Principled BSDF"])
    volume = nodes.new("ShaderNodeVolumePrincipled")
    volume.inputs["Density"].default_value = 1.5
    volume.inputs["Emission Strength"].default_value = 0.9
    smoke.node_tree.links.new(volume.outputs[0], nodes["Material Output"].inputs["Volume"])
    return smoke


def _fountain() -> None:
    drop = mesh("ico_sphere", (0, 0, -50), (1, 1, 1), material((1, 1, 1), 1), index=4, subdivisions=1)
    emitter = mesh("plane", (-2.8, 0, 0.05), (0.2, 0.2, 1), material((0, 0, 0)))
    emitter.modifiers.new("Spray", "PARTICLE_SYSTEM")
    spray = emitter.particle_systems[0].settings
    spray.count, spray.frame_start, spray.frame_end, spray.lifetime = 120, 1, 32, 30
    spray.normal_factor, spray.factor_random = 7, 1.3
    spray.render_type, spray.instance_object, spray.particle_size = "OBJECT", drop, 0.07


def foliage() -> None:
    """A tree of alpha-card leaves in wind, and a ball of hair."""
    last_frame(32)
    street()
    bpy.context.scene.cycles.transparent_max_bounces = 24
    mesh("cylinder", (-1.2, 0, 0.9), (0.1, 0.1, 0.9), material((0.2, 0.1, 0.05)))
    leaf, random = mesh("plane", (-1.2, 0, 2), (0.17, 0.17, 1), _round_leaf(), index=2), Random(1)
    for _ in range(260):
        _flutter(leaf.copy(), random)
    ball = mesh("uv_sphere", (1.6, -0.5, 1.2), (0.45, 0.45, 0.45), material((0.5, 0.3, 0.1)), index=1, smooth=True)
    ball.modifiers.new("Hair", "PARTICLE_SYSTEM")
    hair = ball.particle_systems[0].settings
    hair.type, hair.count, hair.hair_length, hair.root_radius = "HAIR", 2500, 0.5, 1.2
    animate(ball, lambda share, frame: {"rotation_euler": (0, 0.3 * sin(frame / 5), 0.6 * share)})
    animate(camera(32), lambda share, _: look((-0.8 + 1.6 * share, -6.5, 1.6), (0, 0, 1.6)))


def _round_leaf() -> bpy.types.Material:
    """Opaque in a disc at the middle of the card."""
    green = material((0.08, 0.35, 0.05))
    nodes, link = green.node_tree.nodes, green.node_tree.links.new
    distance, inside = nodes.new("ShaderNodeVectorMath"), nodes.new("ShaderNodeMath")
    distance.operation, distance.inputs[1].default_value = "DISTANCE", (0.5, 0.5, 0)
    inside.operation, inside.inputs[1].default_value = "LESS_THAN", 0.33
    link(nodes.new("ShaderNodeTexCoord").outputs["UV"], distance.inputs[0])
    link(distance.outputs["Value"], inside.inputs[0])
    link(inside.outputs[0], nodes["Principled BSDF"].inputs["Alpha"])
    return green


def _flutter(leaf: bpy.types.Object, random: Random) -> None:
    bpy.context.scene.collection.objects.link(leaf)
    place = Vector([random.gauss(0, 0.5) for _ in range(3)]) + Vector((-1.2, 0, 2.1))
    roll, pitch, yaw = (random.uniform(0, 6) for _ in range(3))
    animate(
        leaf,
        lambda _, frame: {
            "location": place + Vector((0.12 * sin(frame / 5 + place.z), 0, 0)),
            "rotation_euler": (roll + 0.4 * sin(frame / 3 + pitch), pitch, yaw),
        },
    )
