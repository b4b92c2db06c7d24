"""The commands behind the buttons, and the folders that they write."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

import bpy

from .sequencer import load_take
from .session import Step, session

KEPT_INDEX = 32767  # the Object Index that the copy of the scene gives to kept objects
FRAME_FILES = ("*.exr", "rgb/*.png", "surface/*.exr")


class Refusal(Exception):
    """Something that the user must mend before the work can start."""


def scene_folder(scene: bpy.types.Scene) -> Path:
    chosen = scene.videocontrolnet.folder
    if not chosen or (chosen.startswith("//") and not bpy.data.filepath):
        raise Refusal("Save the .blend file first, or choose an absolute Folder.")
    name = re.sub(r"[^\w-]", "_", f"{Path(bpy.data.filepath).stem or 'untitled'}-{scene.name}")
    return Path(bpy.path.abspath(chosen)).expanduser().resolve() / name


def pass_steps(context: bpy.types.Context) -> list[Step]:
    """Save a copy of the file, for a background Blender to render. No step if the last passes are to be reused."""
    scene, settings = context.scene, context.scene.videocontrolnet
    if not scene.camera or scene.camera.type != "CAMERA":
        raise Refusal(f"{scene.name} has no camera; add one, or choose one in Scene Properties.")
    passes, copy = scene_folder(scene) / "passes", scene_folder(scene) / "scene_copy" / "scene.blend"
    request, done = json.dumps(_request(context, passes)), passes.with_name("passes.json")
    last = passes / "surface" if settings.surface else passes
    if settings.reuse_passes and last.is_dir() and done.is_file() and done.read_text() == request:
        return []
    frames = [file for pattern in FRAME_FILES for file in passes.glob(pattern) if file.stem.isdigit()]
    for stale in [done, passes / "camera.json", *frames]:
        stale.unlink(missing_ok=True)
    shutil.rmtree(copy.parent, ignore_errors=True)
    copy.parent.mkdir(parents=True)
    bpy.ops.wm.save_as_mainfile(filepath=str(copy), copy=True, relative_remap=True, compress=False)

    def finish(_: str) -> None:
        done.write_text(request)
        shutil.rmtree(copy.parent)

    worker = [str(Path(__file__).with_name("worker.py")), "--", str(copy), request]
    blender = [bpy.app.binary_path, "--background", "--python-exit-code", "1", "--python"]
    # As a Python module, Blender has no program of its own.
    return [Step([*(blender if bpy.app.binary_path else [sys.executable]), *worker], done.with_suffix(".log"), finish)]


def preview_step(context: bpy.types.Context) -> Step:
    scene, name = context.scene, context.scene.name
    frame = min(max(scene.frame_current, scene.frame_start), scene.frame_end)
    sheet = _unused(scene_folder(scene), "looks_{:03}.png")
    options = [f"--frame={frame}", f"--looks={scene.videocontrolnet.looks}", "--json"]
    return _vcn(
        context, "preview", sheet, options, lambda text: session.show_looks({**json.loads(text), "scene": name})
    )


def render_step(context: bpy.types.Context) -> Step:
    scene, settings = context.scene, context.scene.videocontrolnet
    take = _unused(scene_folder(scene), "take_{:03}")
    # The scene may be changed, or undone, while the frames are made.
    name, relative = scene.name, settings.folder.startswith("//")
    form = {key: getattr(scene.render, key) for key in ("fps", "fps_base", "pixel_aspect_x", "pixel_aspect_y")}

    def finish(_: str) -> None:
        result = load_take(take, f"{name} {take.name}", form, relative)
        if name in bpy.data.scenes:
            bpy.data.scenes[name].videocontrolnet.result = result.name
        session.notes.append(f'Done: the frames are in the scene "{result.name}".')

    return _vcn(context, "render", take, [f"--root={settings.root}"] if settings.use_root else [], finish)


def _request(context: bpy.types.Context, passes: Path) -> dict[str, object]:
    """What the worker needs, and the settings that rule out reusing older passes."""
    scene, settings, render = context.scene, context.scene.videocontrolnet, context.scene.render
    return {
        "file": bpy.data.filepath,
        "scene": scene.name,
        "layer": context.view_layer.name,
        "folder": str(passes),
        "colour": settings.strength < 1 or bool(settings.kept) or "canny" in settings.control or settings.full_colour,
        "kept": settings.kept and settings.kept.name,
        "surface": settings.surface,
        "kept_index": KEPT_INDEX,
        "run_scripts": context.preferences.filepaths.use_scripts_auto_execute and not bpy.app.autoexec_fail,
        "scripts_failed": bpy.app.autoexec_fail,
        "frames": [scene.frame_start, scene.frame_end, render.fps, render.fps_base],
        "size": [render.resolution_x, render.resolution_y, render.resolution_percentage],
    }


def _vcn(context: bpy.types.Context, verb: str, out: Path, options: list[str], finish: Callable[[str], None]) -> Step:
    chosen = bpy.path.abspath(context.preferences.addons[__package__].preferences.program)
    # A program started from the desktop often lacks the shell's PATH.
    program = (
        shutil.which(chosen) if chosen else shutil.which("vcn") or shutil.which("vcn", path=Path.home() / ".local/bin")
    )
    if not program:
        raise Refusal(
            f"Cannot run {chosen or 'vcn'}. Install videocontrolnet, and set its vcn in the add-on's preferences."
        )
    ours = [*_options(context.scene.videocontrolnet), *options, "--progress=json", "-o", str(out)]
    command = [str(Path(program).absolute()), verb, str(out.with_name("passes")), *ours]
    return Step(command, out.with_name(f"{verb}.log"), finish, resumable=True)


def _options(settings: bpy.types.PropertyGroup) -> list[str]:
    """Each in the form --name=value, so that a prompt may start with a dash."""
    more = shlex.shlex(settings.more, posix=True)
    more.whitespace_split, more.escape, more.commenters = True, "", ""  # backslashes are Windows paths
    try:
        typed = [bpy.path.abspath(word) for word in more]
    except ValueError:
        raise Refusal("More Options has a quotation mark that is not closed.") from None
    return [
        f"--prompt={settings.prompt}",
        f"--negative-prompt={settings.negative_prompt}",
        f"--model={bpy.path.abspath(settings.model)}",
        f"--seed={settings.seed}",
        f"--strength={settings.strength:.4g}",
        *(f"--control={kind}" for kind in ("depth", "normal", "canny") if kind in settings.control),
        *([f"--keep-index={KEPT_INDEX}"] if settings.kept else []),
        *typed,
    ]


def _unused(folder: Path, pattern: str) -> Path:
    return next(path for number in count(1) if not (path := folder / pattern.format(number)).exists())
