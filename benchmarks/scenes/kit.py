"""Materials, meshes, lights, cameras and animation, added to the current scene. Lengths are in metres."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import bpy
from mathutils import Vector

Triple: TypeAlias = tuple[float, float, float]
Pose: TypeAlias = Callable[[float, int], Mapping[str, Any]]
"""Property values by name, from the share of the shot that has passed and the frame's number."""


def last_frame(number: int) -> None:
    """Set the shot's length, before anything is animated."""
    bpy.context.scene.frame_end = number


def material(colour: Triple, fill: float = 0.3) -> bpy.types.Material:
    """A matt surface. It glows by `fill` in place of bounced light, which would take many samples."""
    made = bpy.data.materials.new("Material")
    made.use_nodes = True
    inputs = made.node_tree.nodes["Principled BSDF"].inputs
    inputs["Base Color"].default_value = inputs["Emission Color"].default_value = (*colour, 1)
    inputs["Emission Strength"].default_value = fill
    inputs["Roughness"].default_value = 0.8
    made.cycles.emission_sampling = "NONE"
    return made


def mesh(
    primitive: str,
    location: Triple,
    scale: Triple,
    surface: bpy.types.Material,
    *,
    index: int = 0,
    smooth: bool = False,
    parent: bpy.types.Object | None = None,
    rotation: Triple = (0, 0, 0),
    **options: int,
) -> bpy.types.Object:
    """One of Blender's primitives, with the scale applied to its vertices, and `index` as its Object Index."""
    getattr(bpy.ops.mesh, f"primitive_{primitive}_add")(location=location, **options)
    made = bpy.context.object
    for vertex in made.data.vertices:
        vertex.co = Vector([part * factor for part, factor in zip(vertex.co, scale, strict=True)])
    for polygon in made.data.polygons:
        polygon.use_smooth = smooth
    made.data.materials.append(surface)
    made.pass_index, made.parent, made.rotation_euler = index, parent, rotation
    return made


def bevelled(target: bpy.types.Object, width: float) -> bpy.types.Object:
    target.modifiers.new("Bevel", "BEVEL").width = width
    return target


def linked(name: str, data: bpy.types.ID) -> bpy.types.Object:
    """A new object of the scene."""
    made = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(made)
    return made


def animate(target: bpy.types.bpy_struct, pose: Pose) -> None:
    """Key every frame, and one beyond each end, so that the Vector pass is right there too."""
    first, last = bpy.context.scene.frame_start, bpy.context.scene.frame_end
    for frame in range(first - 1, last + 2):
        for name, value in pose((frame - first) / (last - first), frame).items():
            setattr(target, name, value)
            target.keyframe_insert(name, frame=frame)


def ease(share: float) -> float:
    """From 0 to 1, with no jolt at either end."""
    share = min(max(share, 0), 1)
    return share * share * (3 - 2 * share)


def look(eye: Triple, at: Triple) -> dict[str, Any]:
    """An upright camera's pose."""
    return {"location": eye, "rotation_quaternion": (Vector(at) - Vector(eye)).to_track_quat("-Z", "Y")}


def camera(lens: float, pose: Mapping[str, Any] | None = None) -> bpy.types.Object:
    """The scene's camera, with a focal length in millimetres."""
    made = bpy.context.scene.camera = linked("Camera", bpy.data.cameras.new("Camera"))
    made.data.lens, made.data.clip_end, made.rotation_mode = lens, 1000, "QUATERNION"
    for name, value in (pose or {}).items():
        setattr(made, name, value)
    return made


def daylight() -> None:
    """A sun with hard shadows, and a blue sky that gives no light."""
    world = bpy.context.scene.world = bpy.data.worlds.new("World")
    world.use_nodes = True
    world.node_tree.nodes["Background"].inputs[0].default_value = (0.3, 0.5, 0.9, 1)
    world.cycles_visibility.diffuse = False
    world.cycles.sampling_method = "NONE"
    sun = linked("Sun", bpy.data.lights.new("Sun", "SUN"))
    sun.data.energy, sun.data.angle, sun.rotation_euler = 3, 0, (0.85, 0.1, 0.9)


def bulb(location: Triple, watts: float) -> None:
    light = linked("Bulb", bpy.data.lights.new("Bulb", "POINT"))
    light.location, light.data.energy = location, watts
