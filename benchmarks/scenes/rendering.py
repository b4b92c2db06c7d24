"""From an empty scene to a folder of multilayer EXR files, with the surface passes in `surface/`."""

from pathlib import Path

import bpy

SIZE = (256, 144)


def begin(scale: float) -> None:
    """An empty Cycles scene that renders quickly, with every pass that a shot needs."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    render, cycles, layer = scene.render, scene.cycles, scene.view_layers[0]
    render.engine, render.resolution_percentage = "CYCLES", 100
    render.resolution_x, render.resolution_y = (round(side * scale) for side in SIZE)
    cycles.samples, cycles.max_bounces = 4, 0
    cycles.use_denoising = cycles.use_adaptive_sampling = False
    layer.use_pass_z = layer.use_pass_normal = layer.use_pass_vector = layer.use_pass_object_index = True
    files = render.image_settings
    files.file_format, files.color_depth, files.exr_codec = "OPEN_EXR_MULTILAYER", "16", "ZIP"


def render_shot(folder: Path, first: int, last: int) -> None:
    _render(folder, first, last)
    _add_surface_passes()
    _render(folder / "surface", first, last)


def _render(folder: Path, first: int, last: int) -> None:
    scene = bpy.context.scene
    simulated = any(particles.type == "EMITTER" for particles in bpy.data.particles)
    scene.frame_start, scene.frame_end = 1 if simulated else first, last  # a simulation must run from its start
    scene.render.filepath = str(folder.resolve() / "####")
    bpy.ops.render.render(animation=True)
    for frame in range(scene.frame_start, first):
        Path(scene.render.frame_path(frame=frame)).unlink()


def _add_surface_passes() -> None:
    """Blender averages AOVs over samples, so these take one, at the pixel's centre, and full floats."""
    scene = bpy.context.scene
    scene.cycles.samples, scene.cycles.filter_width = 1, 0.01
    scene.render.use_motion_blur, scene.render.image_settings.color_depth = False, "32"
    for name, kind, node, output in (
        ("vcn_rest", "Color", "ShaderNodeTexCoord", "Generated"),
        ("vcn_object", "Value", "ShaderNodeObjectInfo", "Random"),
    ):
        aov = scene.view_layers[0].aovs.add()
        aov.name, aov.type = name, kind.upper()
        for tree in (material.node_tree for material in bpy.data.materials):
            sink = tree.nodes.new("ShaderNodeOutputAOV")
            sink.aov_name = name
            tree.links.new(tree.nodes.new(node).outputs[output], sink.inputs[kind])
