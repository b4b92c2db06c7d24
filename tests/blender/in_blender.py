"""An artist's sessions with the extension, run by a Python that has bpy: in_blender.py SESSION FOLDER ZIP VCN."""

import json
import math
import os
import shutil
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import bpy
import surface_scene

ADDON = "bl_ext.user_default.videocontrolnet"
PROMPT = '--a "red" $(touch gotcha); street, é'
SPHERE = (0.9, 0.0, 0.8)  # its centre; the radius is 0.8


def install(archive, vcn):
    bpy.ops.extensions.package_install_files(filepath=archive, repo="user_default", enable_on_install=True)
    bpy.context.preferences.addons[ADDON].preferences.program = vcn


def awkward_scene(file):
    """A sphere, a cube and the ground, with every setting that would spoil the passes."""
    scene, render, camera = bpy.context.scene, bpy.context.scene.render, bpy.context.scene.camera
    bpy.data.objects["Cube"].location = (-1.5, 0, 1)
    bpy.ops.mesh.primitive_plane_add(size=14)
    bpy.ops.mesh.primitive_uv_sphere_add(radius=0.8, location=SPHERE)
    bpy.data.collections.new("Hero").objects.link(bpy.context.object)
    scene.collection.children.link(bpy.data.collections["Hero"])
    for frame, x in ((1, -1), (20, 1)):
        camera.location, camera.rotation_euler = (x, -7, 2.5), (math.radians(78), 0, 0)
        camera.keyframe_insert("location", frame=frame)
    camera.scale = (2, 2, 2)
    camera.data.lens, camera.data.shift_x, camera.data.shift_y, camera.data.sensor_fit = 28, 0.07, -0.04, "VERTICAL"
    camera.data.dof.use_dof, camera.data.dof.aperture_fstop = True, 0.1
    scene.frame_start, scene.frame_end, scene.frame_step = 9, 12, 2
    scene.frame_set(11)
    render.resolution_x, render.resolution_y, render.resolution_percentage = 193, 128, 50
    render.pixel_aspect_y, render.fps, render.fps_base = 1.2, 30, 1.001
    render.use_motion_blur = render.use_border = render.use_crop_to_border = render.use_multiview = True
    render.border_max_x, render.image_settings.file_format = 0.5, "JPEG"
    scene.cycles.use_denoising, scene.view_settings.exposure = False, 2
    scene.view_layers.new("Second")
    strips = scene.sequence_editor_create()
    strips = strips.strips if hasattr(strips, "strips") else strips.sequences
    length = {"length": 30} if bpy.app.version >= (5, 0) else {"frame_end": 30}
    strips.new_effect("Cover", "COLOR", channel=1, frame_start=1, **length)
    scene.videocontrolnet.model, scene.videocontrolnet.prompt = "mini", PROMPT
    scene.videocontrolnet.more = "--steps 2 --size 64x48 --device cpu"
    bpy.ops.wm.save_as_mainfile(filepath=str(file))
    return scene


def settings_of(scene):
    blocks = [scene, scene.render, scene.render.image_settings, scene.cycles, scene.view_settings, *scene.view_layers]
    blocks += [scene.camera.data.dof, *scene.objects]
    return [bpy.data.filepath] + [
        (entry.identifier, getattr(block, entry.identifier))
        for block in blocks
        for entry in block.bl_rna.properties
        if isinstance(getattr(block, entry.identifier), bool | int | float | str)
    ]


def wait(until=lambda session: False):
    """Do what Blender's timer would. The stages that were shown."""
    module, stages = import_module(f"{ADDON}.session"), []
    assert bpy.app.timers.is_registered(module.tick)
    while module.tick() and not until(module.session):
        stages.append(module.session.process.stage)
        time.sleep(0.02)
    return module.session, list(dict.fromkeys(stages))


class Layout:
    """Stands for a window's layout: checks what a panel draws, and keeps its labels."""

    def __init__(self):
        self.texts = []

    def __getattr__(self, name):
        known = bpy.types.UILayout.bl_rna.functions[name].parameters

        def call(*arguments, **options):
            assert set(options) <= set(known.keys()), (name, options)
            assert options.get("icon", "NONE") in (known["icon"].enum_items if "icon" in options else ["NONE"])
            if name == "prop":
                assert arguments[1] in arguments[0].bl_rna.properties
            self.texts.append(options.get("text", arguments[0] if name == "operator" else ""))
            return self

        return call


def panel_text():
    layout = Layout()
    context = SimpleNamespace(scene=bpy.context.scene, preferences=bpy.context.preferences)
    context.region = SimpleNamespace(width=9999)
    for panel in import_module(f"{ADDON}.panels").CLASSES:
        panel.draw(type("Drawn", panel.__bases__[:1], {"layout": layout})(), context)
    return "\n".join(layout.texts)


def refusal(operator):
    try:
        operator()
    except RuntimeError as error:
        return str(error)
    return ""


def whole_shot(folder):
    """Preview, pick, generate, and render the sequencer's frames again through Blender."""
    scene = awkward_scene(folder / "shot {1} é.blend")
    settings, before = scene.videocontrolnet, settings_of(scene)
    settings.kept, settings.looks = bpy.data.collections["Hero"], 2
    bpy.ops.videocontrolnet.preview()
    session, stages = wait()
    assert not session.failed, session.notes
    bpy.ops.videocontrolnet.pick(index=1)
    facts = {"preview": session.preview, "stages": stages, "panel": panel_text()}

    settings.reuse_passes = True
    bpy.ops.videocontrolnet.generate()
    child = session.process._child
    bpy.ops.videocontrolnet.cancel()
    assert child.poll() is not None and "videocontrolnet.resume" in panel_text()
    bpy.ops.videocontrolnet.resume()
    session, facts["render_stages"] = wait()
    assert not session.failed, session.notes
    assert settings_of(scene) == before

    result = bpy.data.scenes[settings.result]
    result.render.filepath = str(folder / "played" / "####")
    bpy.ops.render.render(animation=True, scene=result.name)

    render = scene.render  # and the frame as the artist would render it
    render.use_motion_blur = render.use_border = render.use_multiview = render.use_sequencer = False
    scene.camera.data.dof.use_dof = scene.view_layers["Second"].use = False
    render.engine, scene.cycles.samples, render.filepath = "CYCLES", 64, str(folder / "seen.png")
    render.image_settings.file_format = "PNG"
    bpy.ops.render.render(write_still=True)
    return facts | {"fps": result.render.fps / result.render.fps_base}


def two_cameras(folder):
    """The passes of a scene and a view layer that are not the file's first, with a cut to an orthographic camera."""
    scene = awkward_scene(folder / "shot.blend")
    scene.name, scene.frame_start = "Second scene", 10
    bpy.data.scenes.new("A first scene")
    bpy.ops.object.camera_add(location=(0, 0, 9))
    bpy.context.object.data.type = "ORTHO"
    for frame, camera in ((1, scene.camera), (12, bpy.context.object)):
        scene.timeline_markers.new("", frame=frame).camera = camera
    with bpy.context.temp_override(view_layer=scene.view_layers["Second"]):
        bpy.ops.videocontrolnet.export()
    session, _ = wait()
    assert not session.failed, session.notes
    return {}


def export(**settings):
    for name, value in settings.items():
        setattr(bpy.context.scene.videocontrolnet, name, value)
    bpy.ops.videocontrolnet.export()
    session, stages = wait()
    assert not session.failed, session.notes
    return stages


def surfaces(folder):
    """The surface passes of every kind of object and material, and then with an override, cancelled and turned off."""
    scene = surface_scene.build(folder)
    nodes = [len(material.node_tree.nodes) for material in bpy.data.materials if material.node_tree]
    before, facts = settings_of(scene), {"stages": export(), "cards": surface_scene.CARDS}
    assert settings_of(scene) == before and len(bpy.context.view_layer.aovs) == 1
    assert nodes == [len(material.node_tree.nodes) for material in bpy.data.materials if material.node_tree]
    (passes,) = folder.glob("videocontrolnet/*/passes")
    shutil.copytree(passes, folder / "plain")
    facts["reused"] = export(reuse_passes=True)

    scene.frame_end, bpy.context.view_layer.material_override = 2, bpy.data.materials["Opaque"]
    bpy.ops.videocontrolnet.export()
    wait(until=lambda session: session.process.stage == "Rendering surface passes")
    bpy.ops.videocontrolnet.cancel()
    facts["after_cancel"] = export()
    shutil.copytree(passes, folder / "override")
    export(surface=False)
    facts["left"] = [file.name for file in passes.glob("surface/*")]
    return facts


def faults(folder):
    facts = {"unsaved": refusal(bpy.ops.videocontrolnet.export)}
    scene = awkward_scene(folder / "shot.blend")
    settings, before = scene.videocontrolnet, settings_of(scene)
    bpy.ops.videocontrolnet.generate()
    session, _ = wait(until=lambda session: session.process.stage == "Rendering passes")
    facts["running"] = panel_text()
    bpy.ops.videocontrolnet.cancel()
    assert not session.process and not session.resumable

    settings.more, settings.reuse_passes = "--steps 0", True  # the cancelled passes must not be reused
    bpy.ops.videocontrolnet.generate()
    session, facts["stages"] = wait()
    assert session.failed and settings_of(scene) == before and len(bpy.data.scenes) == 1
    facts["bad_option"] = panel_text()

    bpy.context.preferences.addons[ADDON].preferences.program = str(folder / "missing")
    facts["no_program"] = refusal(bpy.ops.videocontrolnet.generate)
    scene.camera = None
    facts["no_camera"] = refusal(bpy.ops.videocontrolnet.export)
    bpy.ops.preferences.addon_disable(module=ADDON)
    assert not hasattr(scene, "videocontrolnet")
    return facts


if __name__ == "__main__":
    name, folder, archive, vcn = sys.argv[1:]
    try:
        install(archive, vcn)
        facts = globals()[name](Path(folder))
        (Path(folder) / "facts.json").write_text(json.dumps(facts | {"prompt": PROMPT, "sphere": SPHERE}))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # bpy can hang while it shuts down
