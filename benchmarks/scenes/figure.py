"""A skinned figure on an armature. It walks on the spot, facing -y, and swings its arms across its chest."""

from collections.abc import Callable
from math import cos, pi, sin
from typing import NamedTuple

import bpy
from mathutils import Euler

from benchmarks.scenes.kit import Triple, animate, linked, material

STRIDE = 24  # frames for two steps
SIDES = {"L": 1, "R": -1}


class Joint(NamedTuple):
    place: Triple
    radius: float
    parent: str | None  # a bone goes from the parent to this joint, and has this joint's name


def walker(index: int = 1) -> bpy.types.Object:
    """The armature, which carries the body along."""
    joints = _skeleton()
    body = _body(joints)
    body.pass_index = index
    rig = _rig(joints)
    for side, sign in SIDES.items():
        _walk(rig, side, sign)
    return rig


def _skeleton() -> dict[str, Joint]:
    joints = {
        "hip": Joint((0, 0, 0.95), 0.17, None),
        "chest": Joint((0, 0, 1.35), 0.2, "hip"),
        "neck": Joint((0, 0, 1.52), 0.07, "chest"),
        "head": Joint((0, 0, 1.72), 0.14, "neck"),
    }
    for side, sign in SIDES.items():
        joints |= {
            f"shoulder.{side}": Joint((0.25 * sign, 0, 1.42), 0.08, "chest"),
            f"elbow.{side}": Joint((0.32 * sign, 0, 1.12), 0.07, f"shoulder.{side}"),
            f"hand.{side}": Joint((0.35 * sign, 0, 0.82), 0.06, f"elbow.{side}"),
            f"thigh.{side}": Joint((0.12 * sign, 0, 0.82), 0.1, "hip"),
            f"knee.{side}": Joint((0.13 * sign, 0, 0.48), 0.085, f"thigh.{side}"),
            f"foot.{side}": Joint((0.13 * sign, 0, 0.06), 0.07, f"knee.{side}"),
        }
    return joints


def _body(joints: dict[str, Joint]) -> bpy.types.Object:
    """A skin around the joints, left as the only selected object."""
    names, data = list(joints), bpy.data.meshes.new("Body")
    edges = [(names.index(joint.parent), place) for place, joint in enumerate(joints.values()) if joint.parent]
    data.from_pydata([joint.place for joint in joints.values()], edges, [])
    body = linked("Body", data)
    body.modifiers.new("Skin", "SKIN")
    body.modifiers.new("Subdivision", "SUBSURF").levels = 2
    for joint, vertex in zip(joints.values(), data.skin_vertices[0].data, strict=True):
        vertex.radius = (joint.radius * 1.2,) * 2
    bpy.ops.object.select_all(action="DESELECT")
    body.select_set(True)
    bpy.context.view_layer.objects.active = body
    bpy.ops.object.convert(target="MESH")
    for polygon in body.data.polygons:
        polygon.use_smooth = True
    body.data.materials.clear()
    body.data.materials.append(material((0.7, 0.25, 0.1)))
    return body


def _rig(joints: dict[str, Joint]) -> bpy.types.Object:
    """An armature that deforms the selected object."""
    rig = linked("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.view_layer.objects.active = rig
    rig.select_set(True)
    bpy.ops.object.mode_set(mode="EDIT")
    for name, joint in joints.items():
        if joint.parent:
            bone = rig.data.edit_bones.new(name)
            bone.head, bone.tail = joints[joint.parent].place, joint.place
            bone.parent = rig.data.edit_bones.get(joint.parent)
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.ops.object.parent_set(type="ARMATURE_AUTO")
    return rig


def _walk(rig: bpy.types.Object, side: str, sign: int) -> None:
    def swing(bone: str, angles: Callable[[float], Triple]) -> None:
        """`angles` are about the armature's axes, at a phase of the stride."""
        rest = rig.data.bones[f"{bone}.{side}"].matrix_local.to_quaternion()
        animate(
            rig.pose.bones[f"{bone}.{side}"],
            lambda _, frame: {
                "rotation_quaternion": rest.inverted() @ Euler(angles(frame * 2 * pi / STRIDE)).to_quaternion() @ rest
            },
        )

    swing("knee", lambda phase: (0.55 * sign * sin(phase), 0, 0))
    swing("foot", lambda phase: (0.4 - 0.4 * sign * cos(phase), 0, 0))
    swing("elbow", lambda phase: (-0.35 - 0.6 * sign * sin(phase), 0, -sign * (0.4 + 0.5 * sign * sin(phase))))
    swing("hand", lambda phase: (-0.7 - 0.5 * sign * sin(phase), 0, 0))
