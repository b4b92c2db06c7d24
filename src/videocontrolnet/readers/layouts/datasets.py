"""MPI Sintel, Virtual KITTI 1.3.1 and 2, and TartanAir 1 and 2, in their own layouts.

A scene is known by its folder of colour frames, and its other passes are found from there. So the user's path may be
the data set's root or any folder on the way down to the frames.
"""

import glob
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.readers.derive.projection import Viewpoint, intrinsics_for
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.arrays import IMAGES, SINTEL_TAG, check_same_size, measure, read_array
from videocontrolnet.readers.files.sequences import damaged, numbered_files, sequences, subfolders
from videocontrolnet.readers.layouts.pass_files import Files, PassFiles
from videocontrolnet.readers.source import Source

LEVELS = 7  # from a root with several archives down to a camera's frames
MAX_FOLDERS = 50_000
SINTEL_PASSES = ("final", "clean", "albedo")
SINTEL = re.compile(f"/({'|'.join(SINTEL_PASSES)})/([^/]+)$")
VKITTI_1 = re.compile(r"/vkitti_1\.3\.1_rgb/(\d{4})/([^/]+)$")
VKITTI_2 = re.compile(r"/(Scene\d\d)/([^/]+)/frames/rgb/(Camera_\d)$")
TARTANAIR = re.compile(r"/image_(left|right|[lr]cam_[a-z]+)$")
LEAVES = re.compile(r"Camera_\d|(image|depth|flow|seg)_(left|right|[lr]cam_\w+)|flow")  # never worth listing
VKITTI_SIZE = (1242, 375)
VKITTI_INTRINSICS = np.array([[725, 0, 620.5], [0, 725, 187], [0, 0, 1]])
NED = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])  # our camera axes in TartanAir's: x forward, y right, z down
TARTANAIR_SKY = 5000  # metres; its sky is a dome at about 10,000 or more


class Scene(NamedTuple):
    name: str
    variant: str  # a pass or camera of the same scene
    rank: int  # the variant with the lowest is the default
    open: Callable[[], Source]


def find_scenes(path: Path, levels: int = LEVELS) -> list[Scene]:
    """Every data set scene at or under a folder."""
    root = path.resolve()
    folders = list(islice(_folders(root, levels), MAX_FOLDERS + 1))
    if len(folders) > MAX_FOLDERS:
        raise InputError(f"{path} holds more than {MAX_FOLDERS:,} folders; give one that is nearer to the shot.")
    return [scene for folder in folders if (scene := _scene(root, folder))]


def _folders(folder: Path, levels: int) -> Iterator[Path]:
    yield folder
    for sub in subfolders(folder) if levels and not LEAVES.fullmatch(folder.name) else ():
        yield from _folders(sub, levels - 1)


def _scene(root: Path, frames: Path) -> Scene | None:
    text = frames.as_posix()
    if found := SINTEL.search(text):
        split = frames.parents[1]
        if split.name in ("training", "test") or any(
            (split / kind / frames.name).is_dir() for kind in ("flow", "depth")
        ):
            return Scene(found[2], found[1], SINTEL_PASSES.index(found[1]), partial(_sintel, frames))
    if found := VKITTI_1.search(text):
        return Scene(f"{found[1]}/{found[2]}", "", 0, partial(_vkitti_1, frames))
    if found := VKITTI_2.search(text):
        return Scene(f"{found[1]}/{found[2]}", found[3], int(found[3][-1]), partial(_vkitti_2, frames))
    if (found := TARTANAIR.search(text)) and re.fullmatch(r"\d{6}_" + found[1], _first_stem(frames)):
        run = frames.parent
        name = run.relative_to(root).as_posix() if root in run.parents else run.name
        return Scene(name, found[1], found[1] not in ("left", "lcam_front"), partial(_TartanAir, run, found[1]))
    return None


def _first_stem(folder: Path) -> str:
    return next((file.stem for file in folder.glob("[0-9]*")), "")


def _files(folder: Path, suffixes: Collection[str]) -> Files:
    """Passes come in archives of their own, so any but the colour may be absent."""
    return numbered_files(folder, suffixes) if folder.is_dir() and sequences(folder, suffixes) else {}


def _leave(source: Source, root: Path, pattern: str) -> Source:
    """The source, with each of the scene's folders that it reads nothing from listed as unused."""
    read = {file.parent for file in source.files}
    left = sorted(folder for folder in root.glob(pattern) if folder.is_dir() and folder not in read)
    source.unused |= dict.fromkeys((folder.relative_to(root).as_posix() for folder in left), "")
    return source


def _posed(view: Viewpoint, to_camera: Array) -> Viewpoint:
    return view._replace(rotation=to_camera[:3, :3].T, centre=-to_camera[:3, :3].T @ to_camera[:3, 3])


def _table(file: Path, columns: int) -> Array:
    """The rows of numbers in a text file, without a header line; none if there is no file."""
    if not file.is_file():
        return np.empty((0, columns))
    try:
        rows = [line.split() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
        rows = rows[1:] if rows and rows[0][0].lower() in ("frame", "#") else rows
        if not rows:
            raise ValueError("it is empty")
        if any(len(row) != columns for row in rows):
            raise ValueError(f"each line should have {columns} numbers with spaces between")
        table = np.array(rows, np.float64).reshape(-1, columns)
        if not np.isfinite(table).all():
            raise ValueError("it has numbers that are not finite")
    except (OSError, ValueError) as error:
        raise damaged(file, error) from error
    return table


class _Sintel(PassFiles):
    """A frame with no occlusion mask has its occlusion derived."""

    def __init__(
        self, frames: Path, passes: dict[str, Files], views: dict[int, Viewpoint], masks: dict[str, Files]
    ) -> None:
        super().__init__("MPI Sintel", frames, passes, views, None)
        self._masks = masks if "flow" in self.passes else {kind: {} for kind in masks}
        for file in (file for files in self._masks.values() for file in files.values()):
            check_same_size(file, measure(file), self.files[0], self.size)
            self.files += (file,)
        if count := len(self._masks["occlusions"]):
            self.found["occlusion"] = f"occlusions/{frames.name}, {count} of {len(self.numbers) - 1} frames"

    def read_hidden(self, t: int) -> Array | None:
        if self.numbers[t] not in self._masks["occlusions"]:
            return None
        files = [files[self.numbers[t]] for files in self._masks.values() if self.numbers[t] in files]
        return np.any([read_array(file)[0] > 0 for file in files], 0)


def _sintel(frames: Path) -> Source:
    def files(kind: str, suffix: str) -> Files:
        return _files(frames.parents[1] / kind / frames.name, {suffix})

    passes = {"colour": numbered_files(frames, IMAGES), "flow": files("flow", ".flo"), "depth": files("depth", ".dpt")}
    cameras = files("camdata_left", ".cam")
    views = {number: _sintel_camera(file) for number, file in cameras.items()}
    for number in passes["colour"].keys() - cameras.keys() if cameras else ():
        views[number] = Viewpoint(views[min(cameras, key=lambda other: abs(other - number))].intrinsics)
    source = _Sintel(frames, passes, views, {kind: files(kind, ".png") for kind in ("occlusions", "invalid")})
    source.files += tuple(cameras.values())
    return _leave(source, frames.parents[1], f"*/{glob.escape(frames.name)}")


def _sintel_camera(file: Path) -> Viewpoint:
    try:
        with file.open("rb") as stream:
            data = stream.read(173)
    except OSError as error:
        raise damaged(file, error.strerror) from error
    if len(data) != 172 or not data.startswith(SINTEL_TAG) or not np.isfinite(np.frombuffer(data[4:], "<f8")).all():
        raise damaged(file, "it is not a Sintel camera, or is truncated")
    values = np.frombuffer(data[4:], "<f8")
    return _posed(Viewpoint(values[:9].reshape(3, 3)), values[9:].reshape(3, 4))


class _VirtualKitti(PassFiles):
    flow_encoding = "vkitti"

    def decode_depth(self, file: Path, values: Array) -> Array:
        return super().decode_depth(file, values) / 100  # from centimetres


def _vkitti_view(frames: Files) -> Viewpoint:
    """The documented lens. Frames of another size are taken for resized, but not trusted to place the sky."""
    size = measure(next(iter(frames.values())))
    scale = np.diag([size[0] / VKITTI_SIZE[0], size[1] / VKITTI_SIZE[1], 1])
    return Viewpoint(scale @ VKITTI_INTRINSICS, error=0 if size == VKITTI_SIZE else np.inf)


def _vkitti_1(frames: Path) -> Source:
    root, world, variation = frames.parents[2], frames.parent.name, frames.name
    passes = {"colour": numbered_files(frames, IMAGES)}
    for name in ("depth", "flow"):
        passes[name] = _files(root / f"vkitti_1.3.1_{name}gt" / world / variation, {".png"})
    poses = root / "vkitti_1.3.1_extrinsicsgt" / f"{world}_{variation}.txt"
    usual = _vkitti_view(passes["colour"])
    views = dict.fromkeys(passes["colour"], usual)
    views |= {int(row[0]): _posed(usual, row[1:].reshape(4, 4)) for row in _table(poses, 17)}
    source = _VirtualKitti("Virtual KITTI 1.3.1", root, passes, views, None)
    source.name, source.files = f"{world}_{variation}", source.files + (poses,) * poses.is_file()
    return _leave(source, root, f"*/{world}/{glob.escape(variation)}")


def _vkitti_2(frames: Path) -> Source:
    """Each kind is an archive, and users unpack them into one tree or side by side."""
    own, camera = frames.parents[4], int(frames.name[-1])
    scene = frames.parents[2].relative_to(own)
    trees = [own, *(sub for sub in subfolders(own.parent) if sub != own and "vkitti" in sub.name.lower())]

    def find(*parts: str) -> Path:
        places = [tree.joinpath(scene, *parts) for tree in trees]
        return next((place for place in places if place.exists()), places[0])

    passes = {"colour": numbered_files(frames, IMAGES)}
    for name, kind in (("depth", "depth"), ("flow", "forwardFlow"), ("flow_backward", "backwardFlow")):
        passes[name] = _files(find("frames", kind, frames.name), {".png"})
    if not passes["flow"]:
        del passes["flow_backward"]
    texts = find("intrinsic.txt"), find("extrinsic.txt")
    views = dict.fromkeys(passes["colour"], _vkitti_view(passes["colour"]))
    for number, seen_by, fx, fy, cx, cy in _table(texts[0], 6):
        views |= {int(number): Viewpoint(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]))} if seen_by == camera else {}
    for row in _table(texts[1], 18):
        if row[1] == camera and row[0] in views:
            views[int(row[0])] = _posed(views[int(row[0])], row[2:].reshape(4, 4))
    source = _VirtualKitti("Virtual KITTI 2", own, passes, views, None)
    source.name, source.files = "_".join(scene.parts), source.files + tuple(text for text in texts if text.is_file())
    for tree in trees:
        _leave(source, tree / scene / "frames", f"*/{frames.name}")
    return source


class _TartanAir(PassFiles):
    """Its scenes stand still, so where the flow was not downloaded, depth and poses give it."""

    flow_encoding, sky_depth = "tartanair", TARTANAIR_SKY

    def __init__(self, run: Path, camera: str) -> None:
        flows = run / ("flow" if camera == "left" else f"flow_{camera}")
        found = sequences(flows, {".png", ".npy", ".npz"}) if flows.is_dir() else []
        by_kind = {"mask" in numbered.pattern.name: numbered.files for numbered in reversed(found)}
        passes = {
            "colour": numbered_files(run / f"image_{camera}", IMAGES),
            "depth": _files(run / f"depth_{camera}", {".png", ".npy"}),
            "flow": by_kind.get(False, {}),
            "occlusion": by_kind.get(True, {}) if False in by_kind else {},
        }
        size, poses = measure(next(iter(passes["colour"].values()))), run / f"pose_{camera}.txt"
        lens, table = intrinsics_for(size, size[0] / 2), _table(poses, 7)
        first = min(passes["colour"]) if len(table) == len(passes["colour"]) else 0  # cut to the frames, or whole
        if len(table) and (len(table) <= max(passes["colour"]) - first or not table[:, 3:].any(1).all()):
            raise InputError(f"{poses} has {len(table)} lines, but needs a pose for every frame; copy it again.")
        views = {
            n: _tartanair_view(lens, table[n - first]) if len(table) else Viewpoint(lens) for n in passes["colour"]
        }
        super().__init__("TartanAir", run, passes, views, None)
        self.files += (poses,) * poses.is_file()
        _leave(self, run, f"*_{camera}")
        if passes["flow"] and self.file("flow", 0).suffix.lower() == ".png":
            self.found["occlusion"] = self.found["flow"]
        elif not passes["flow"] and passes["depth"] and len(table):
            self.found |= dict.fromkeys(("flow", "flow_backward"), f"from depth and {poses.name}")

    def read_hidden(self, t: int) -> Array | None:
        """0 is the good value, in every version."""
        if "occlusion" not in self.found:
            return None
        return read_array(self.file("occlusion" if "occlusion" in self.passes else "flow", t))[0] != 0


def _tartanair_view(intrinsics: Array, pose: Array) -> Viewpoint:
    axis, real = np.split(pose[3:] / np.linalg.norm(pose[3:]), [3])
    skew = np.cross(np.eye(3), axis)
    return Viewpoint(intrinsics, (np.eye(3) + 2 * real * skew + 2 * skew @ skew) @ NED, pose[:3])
