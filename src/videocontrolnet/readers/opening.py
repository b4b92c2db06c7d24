"""Recognising what a path holds."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from videocontrolnet.errors import InputError
from videocontrolnet.readers.derive.derived_shot import DerivedShot
from videocontrolnet.readers.files.arrays import ARRAYS
from videocontrolnet.readers.files.pictures import PICTURES, VIDEOS, ImageFiles, open_pictures
from videocontrolnet.readers.files.sequences import entries, sequences, subfolders
from videocontrolnet.readers.layouts import blender_passes, datasets
from videocontrolnet.readers.layouts.blender import BlenderSource
from videocontrolnet.readers.layouts.pass_files import PictureSource
from videocontrolnet.readers.layouts.plain import FOLDERS, PlainSource, is_plain
from videocontrolnet.readers.source import Source, choose
from videocontrolnet.settings import ShotSettings

LEVELS = 3  # of folders in which scenes are looked for

Opener = Callable[[], Source]


def open_shot(path: str | Path, settings: ShotSettings | None = None, **overrides: Any) -> DerivedShot:
    """A render folder, a data set, a plain folder, an image sequence or a video. Keywords are `ShotSettings` fields.

    Every file's header is checked now, and a few frames' pixels. The rest are read when they are asked for.
    """
    settings = dataclasses.replace(settings or ShotSettings(), **overrides)
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a folder of render passes or images, or a video.")
    shot = DerivedShot(_in_folder(path, settings) if path.is_dir() else _of_file(path, settings), settings)
    if shot.exact_flow and len(shot) > 1:
        shot.cut(0)  # meets the faults that a whole render has, such as motion blur
    if "surface" in shot.passes:
        shot.surface(0)  # or half floats
    return shot


def _of_file(file: Path, settings: ShotSettings) -> Source:
    """A video, or the shot that one frame's file belongs to."""
    folder = file.parent
    if file.suffix.lower() in ARRAYS:
        if folder.name.lower() in FOLDERS and is_plain(folder.parent):
            return PlainSource(folder.parent, settings)
        if file.suffix.lower() == ".exr":
            passes = blender_passes.find_passes(folder)
            if blender_passes.is_render([each for each in passes if file in each.sequence.files.values()]):
                if len(passes) == 1 and not passes[0].layer:  # a folder a pass
                    folder = folder.parent if folder.name else folder / ".."
                    passes = blender_passes.find_passes(folder)
                return BlenderSource(folder, *blender_passes.select(folder, passes, settings, file), settings)
        if file.suffix.lower() not in PICTURES:
            raise InputError(f"{file} is one pass of one frame; give the folder that holds depth/ and flow/.")
        if scenes := datasets.find_scenes(folder, levels=0):
            return scenes[0].open()
    return PictureSource(file, open_pictures(file))


def _in_folder(folder: Path, settings: ShotSettings) -> Source:
    if scenes := datasets.find_scenes(folder):
        scenes.sort(key=lambda scene: -scene.rank)
        variants = {f"{scene.name}/{scene.variant}": scene.open for scene in scenes}
        defaults = dict(sorted({scene.name: scene.open for scene in scenes}.items()))
        return choose(folder, "scene", "--scene", defaults, settings.scene, variants)()
    if is_plain(folder):
        return PlainSource(folder, settings)
    if not any(is_plain(sub) for sub in subfolders(folder)) or sequences(folder, {".exr"}):
        passes = blender_passes.find_passes(folder)
        if blender_passes.is_render(passes):
            return BlenderSource(folder, *blender_passes.select(folder, passes, settings, None), settings)
    found = {name.relative_to(folder).as_posix(): opener for name, opener in _shots(folder, settings, LEVELS)}
    if not found:
        raise InputError(
            f"{folder} holds no shot. Give a folder of Blender EXR files, a Sintel, Virtual KITTI or TartanAir scene, "
            "a folder with depth/ and flow/, numbered images, or a video."
        )
    return choose(folder, "scene", "--scene", found, settings.scene)()


def _shots(folder: Path, settings: ShotSettings, levels: int) -> Iterator[tuple[Path, Opener]]:
    """A folder's own sequences; or else its videos and what its subfolders hold."""
    pictures = sequences(folder, PICTURES)
    runs = [numbered for numbered in pictures if len(numbered.files) > 1]
    inner: list[tuple[Path, Opener]] = [
        (folder / name, partial(_of_file, folder / name, settings)) for name in entries(folder)[1] if _video(name)
    ]
    for sub in subfolders(folder) if levels and not runs else ():
        if is_plain(sub):
            inner.append((sub, partial(PlainSource, sub, settings)))
        elif sequences(sub, {".exr"}):
            inner.append((sub, partial(_in_folder, sub, dataclasses.replace(settings, scene=None))))
        else:
            inner += _shots(sub, settings, levels - 1)
    if inner and not runs:
        yield from inner
    for numbered in runs or ([] if inner else pictures):
        yield numbered.pattern, partial(_images, folder, numbered.files)


def _images(folder: Path, files: dict[int, Path]) -> Source:
    return PictureSource(folder, ImageFiles(files))


def _video(name: str) -> bool:
    return Path(name).suffix.lower() in VIDEOS
