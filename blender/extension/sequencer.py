"""Generated frames in Blender's sequencer."""

import re
from pathlib import Path

import bpy


def load_take(folder: Path, name: str, form: dict[str, float], relative: bool) -> bpy.types.Scene:
    """A new scene that plays the frames at their own numbers, with the render settings in `form`.

    The frames are finished pictures, so its view is Standard: AgX or Filmic would tone-map them a second time. It is a
    scene of its own because a strip in the user's scene would replace that scene's renders.
    """
    numbered = ((re.search(r"(\d+)\.(png|exr)$", file.name), file) for file in folder.iterdir())
    frames = sorted((int(found[1]), file) for found, file in numbered if found)
    if not frames:
        raise FileNotFoundError(f"{folder} holds no frames.")
    scene, (start, first) = bpy.data.scenes.new(name), frames[0]
    scene.view_settings.view_transform, scene.render.dither_intensity = "Standard", 0
    scene.frame_end, scene.frame_start, scene.frame_current = frames[-1][0], start, start
    image = bpy.data.images.load(str(first))
    scene.render.resolution_x, scene.render.resolution_y = image.size
    scene.render.resolution_percentage = 100
    bpy.data.images.remove(image)
    for key, value in form.items():
        setattr(scene.render, key, value)

    editor = scene.sequence_editor_create()
    strips = editor.strips if hasattr(editor, "strips") else editor.sequences  # renamed in Blender 4.4
    strip = strips.new_image(folder.name, bpy.path.relpath(str(first)) if relative else str(first), 1, start)
    for _, file in frames[1:]:
        strip.elements.append(file.name)
    return scene


def show(context: bpy.types.Context, scene: bpy.types.Scene) -> None:
    """Open the scene's sequencer in a window of its own, so that the user's layout stays as it is."""
    bpy.ops.wm.window_new_main()
    window = context.window_manager.windows[-1]
    window.scene = scene
    if hasattr(window.workspace, "sequencer_scene"):  # Blender 5
        window.workspace.sequencer_scene = scene
    area = max(window.screen.areas, key=lambda area: area.width * area.height)
    area.type = "SEQUENCE_EDITOR"
    area.spaces.active.view_type = "PREVIEW"
