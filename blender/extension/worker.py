"""Renders a scene's passes and exports its camera. A script for a background Blender: worker.py -- COPY.blend REQUEST.

It opens a saved copy of the file, so nothing that it changes reaches the user's scene. It reports as `vcn` does: one
JSON object a line on stderr, and exit status 2 after a message for a fault that the user can mend.
"""

import json
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn

import bpy
from mathutils import Matrix

sys.path.append(str(Path(__file__).parent))  # Blender runs a script without its folder
import surface_passes

DRAFT_SAMPLES = 4  # enough for depth, normals and motion
BORROWED_SAMPLES = 64  # for colour, from a scene that is not set up for Cycles


def main(copy: Path, request: dict[str, Any]) -> None:
    # Blender finds a baked simulation by the name of the file.
    original = Path(request["file"])
    for baked in original.parent.glob("blendcache_*/*.bphys"):
        if baked.parent.name == f"blendcache_{original.stem}":
            (cache := copy.with_name(f"blendcache_{copy.stem}")).mkdir(exist_ok=True)
            shutil.copy(baked, cache)
    bpy.ops.wm.open_mainfile(filepath=str(copy), load_ui=False, use_scripts=request["run_scripts"])
    scene = bpy.data.scenes[request["scene"]]
    layer = scene.view_layers[request["layer"]]
    choose_engine(scene, request["colour"], bool(request["kept"]))
    choose_passes(scene, layer)
    folder = Path(request["folder"])
    choose_files(scene, folder, folder.name)
    if request["kept"]:
        mark_kept(bpy.data.collections[request["kept"]], request["kept_index"])
    with bpy.context.temp_override(scene=scene, view_layer=layer):
        scene.frame_set(scene.frame_start)
        if bpy.app.autoexec_fail and not request["scripts_failed"]:
            fail("The scene needs its Python scripts. Turn on Preferences > Save & Load > Auto Run Python Scripts.")
        render(scene, "Rendering passes", folder / "rgb" if request["colour"] else None)
        export_camera(scene, folder / "camera.json")
        if request["surface"]:
            surface_passes.prepare(scene, layer)
            choose_files(scene, folder / "surface", f"{folder.name}/surface")
            scene.render.image_settings.color_depth = "32"
            render(scene, "Rendering surface passes", None)


def fail(message: str) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(2)


def choose_engine(scene: bpy.types.Scene, colour: bool, kept: bool) -> None:
    """Cycles has the most exact passes, and the only Object Index. Its samples matter only if the colour is used."""
    if colour and not kept and "EEVEE" in scene.render.engine:
        return
    if not colour:
        scene.cycles.samples, scene.cycles.use_denoising = DRAFT_SAMPLES, False
        for layer in scene.view_layers:
            layer.samples = 0
    elif scene.render.engine != "CYCLES":
        scene.cycles.samples = BORROWED_SAMPLES
    scene.render.engine = "CYCLES"


def choose_passes(scene: bpy.types.Scene, layer: bpy.types.ViewLayer) -> None:
    """The passes on, and off whatever would blank, blur, crop, skip or replace them."""
    for other in scene.view_layers:
        other.use = other == layer
    for name in ("combined", "z", "normal", "vector", "object_index"):
        setattr(layer, f"use_pass_{name}", True)
    for name in ("motion_blur", "compositing", "sequencer", "border", "multiview", "single_layer", "stamp"):
        setattr(scene.render, f"use_{name}", False)
    for name in surface_passes.AOVS:  # the artist's own would be averaged and rounded here
        if name in layer.aovs:
            layer.aovs.remove(layer.aovs[name])
    scene.frame_step = 1
    for camera in bpy.data.cameras:
        camera.dof.use_dof = False
        camera.dof.aperture_fstop = 1e9  # in case the switch is animated


def choose_files(scene: bpy.types.Scene, folder: Path, relative: str) -> None:
    """`relative` is the way to `folder` from the folder above the copy's."""
    render = scene.render
    render.use_file_extension = render.use_overwrite = True
    render.use_placeholder = render.use_render_cache = False
    folder.mkdir(exist_ok=True)
    # A relative path keeps the names of the user's folders from being read as path templates.
    render.filepath = f"//../{relative}/####"
    choose_multilayer(render)


def choose_multilayer(render: bpy.types.RenderSettings) -> None:
    image = render.image_settings
    if hasattr(image, "media_type"):  # Blender 5
        image.media_type = "MULTI_LAYER_IMAGE"
        image.use_exr_interleave = render.pixel_aspect_x != render.pixel_aspect_y  # 5.0 cannot write those in parts
    image.file_format, image.color_management = "OPEN_EXR_MULTILAYER", "FOLLOW_SCENE"
    image.color_mode, image.exr_codec, image.use_preview = "RGBA", "ZIP", False
    image.color_depth = "16"  # data passes stay 32-bit


def save_as_seen(scene: bpy.types.Scene, file: Path) -> None:
    """The frame that was just rendered, through the scene's view transform, which an EXR file leaves out."""
    image = scene.render.image_settings
    if hasattr(image, "media_type"):
        image.media_type = "IMAGE"
    image.file_format, image.color_depth = "PNG", "16"
    image.color_mode = "RGBA" if scene.render.film_transparent else "RGB"
    next(each for each in bpy.data.images if each.type == "RENDER_RESULT").save_render(str(file), scene=scene)
    choose_multilayer(scene.render)


def mark_kept(collection: bpy.types.Collection, index: int) -> None:
    def members(group: bpy.types.Collection) -> Iterator[bpy.types.Object]:
        for member in group.all_objects:
            yield member
            if member.instance_collection:
                yield from members(member.instance_collection)

    for member in list(members(collection)):
        member.pass_index = index


def render(scene: bpy.types.Scene, stage: str, pictures: Path | None) -> None:
    def report(done: int) -> None:
        progress = {"stage": stage, "done": done, "total": scene.frame_end - scene.frame_start + 1}
        print(json.dumps(progress), file=sys.stderr, flush=True)

    def written(*_: object) -> None:
        try:
            if pictures:
                save_as_seen(scene, pictures / f"{scene.frame_current:04}.png")
        except RuntimeError as error:  # Blender would only print it, and go on
            fail(str(error))
        report(scene.frame_current - scene.frame_start + 1)

    report(0)
    bpy.app.handlers.render_write.append(written)
    try:
        bpy.ops.render.render(animation=True, scene=scene.name)
    except RuntimeError as error:
        fail(f"Blender could not render {scene.name}. {error}")
    bpy.app.handlers.render_write.remove(written)


def export_camera(scene: bpy.types.Scene, file: Path) -> None:
    frames = {}
    for number in range(scene.frame_start, scene.frame_end + 1):
        scene.frame_set(number)  # this also follows camera markers
        frames[str(number)] = describe_camera(scene, bpy.context.evaluated_depsgraph_get())
    fps = scene.render.fps / Fraction(f"{scene.render.fps_base:.6g}")
    file.write_text(json.dumps({"version": 1, "fps": fps.as_integer_ratio(), "frames": frames}), encoding="utf-8")


def describe_camera(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> dict[str, Any]:
    """In the rendered image's pixels, with centres at whole coordinates. Axes are x right, y down, z forward."""
    render, camera = scene.render, scene.camera.evaluated_get(depsgraph)
    width, height = (side * render.resolution_percentage // 100 for side in (render.resolution_x, render.resolution_y))
    clip = camera.calc_matrix_camera(
        depsgraph, x=width, y=height, scale_x=render.pixel_aspect_x, scale_y=render.pixel_aspect_y
    )
    intrinsics = [
        [clip[0][0] * width / 2, 0, ((1 - clip[0][2]) * width - 1) / 2],
        [0, clip[1][1] * height / 2, ((1 + clip[1][2]) * height - 1) / 2],
        [0, 0, 1],
    ]
    to_world = camera.matrix_world.normalized() @ Matrix.Diagonal((1, -1, -1, 1))
    return {
        "intrinsics": intrinsics if camera.data.type == "PERSP" else None,
        "to_world": [list(row) for row in to_world],
        "clip_end": camera.data.clip_end,
    }


if __name__ == "__main__":
    try:
        main(Path(sys.argv[-2]), json.loads(sys.argv[-1]))
    except Exception:
        fail(traceback.format_exc())
    os._exit(0)  # as a Python module, Blender can hang while it shuts down
