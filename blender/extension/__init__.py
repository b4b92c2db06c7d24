"""Render Properties > Video ControlNet: a scene's passes go to `vcn`, and its frames come back to the sequencer."""

import atexit

import bpy

from . import operators, panels, properties
from .session import session

CLASSES = (*properties.CLASSES, *operators.CLASSES, *panels.CLASSES)


@bpy.app.handlers.persistent
def _leave_file(*_: object) -> None:
    session.reset()


def register() -> None:
    for kind in CLASSES:
        bpy.utils.register_class(kind)
    bpy.types.Scene.videocontrolnet = bpy.props.PointerProperty(type=properties.SceneSettings)
    bpy.app.handlers.load_pre.append(_leave_file)
    atexit.register(session.stop)


def unregister() -> None:
    session.reset()
    atexit.unregister(session.stop)
    bpy.app.handlers.load_pre.remove(_leave_file)
    del bpy.types.Scene.videocontrolnet
    for kind in reversed(CLASSES):
        bpy.utils.unregister_class(kind)
