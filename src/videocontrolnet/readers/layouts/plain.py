"""The plain folder: numbered files in depth/ and flow/, and perhaps flow_backward/, occlusion/, normal/ and rgb/.

Nothing in such files says how they were written, so each is held against the others before it is believed.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.derive.cameras import Lens, clean_normals, normal_axes, to_camera_axes
from videocontrolnet.readers.derive.projection import transform
from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import ARRAYS, read_array
from videocontrolnet.readers.files.camera_file import read_camera_file
from videocontrolnet.readers.files.flow_files import ENCODINGS, FLOWS, decode_flow
from videocontrolnet.readers.files.pictures import PICTURES
from videocontrolnet.readers.files.sequences import numbered_files, sequences, subfolders
from videocontrolnet.readers.layouts.pass_files import PassFiles
from videocontrolnet.readers.source import FLOW, SKY_DEPTH, samples
from videocontrolnet.settings import ShotSettings

FOLDERS = {
    "depth": ("depth", ARRAYS),
    "flow": ("flow", FLOWS),
    "flow_backward": ("flow_backward", FLOWS),
    "occlusion": ("occlusion", ARRAYS),
    "occlusions": ("occlusion", ARRAYS),
    "normal": ("normal", ARRAYS),
    "normals": ("normal", ARRAYS),
    "rgb": ("colour", PICTURES),
}
BLENDER_STAMPS = {"BlenderMultiChannel", "RenderTime", "Scene"}
POINTS = 20_000
CLEARLY = 0.6  # one reading of a flow beats another if it leaves this share of the other's colour error
NOTICEABLE = 0.004  # a mean colour error below this decides nothing
MISREADINGS = {
    "with its sign reversed": np.array([[-1, 0], [0, -1]]),
    "with y pointing up": np.array([[1, 0], [0, -1]]),
    "with x pointing left": np.array([[-1, 0], [0, 1]]),
    "with x and y swapped": np.array([[0, 1], [1, 0]]),
}
RESCALINGS = {"as fractions of the picture": 1, "in units of half the picture": 0.5}
SHIFTS = {"if each file were numbered one lower": 1, "if each file were numbered one higher": -1}


def pass_folders(folder: Path) -> dict[str, Path]:
    return {sub.name.lower(): sub for sub in subfolders(folder) if sub.name.lower() in FOLDERS}


def is_plain(folder: Path) -> bool:
    """File Output nodes may write to folders of the same names, but only they write four-channel vectors there."""
    named = pass_folders(folder)
    if "flow" in named:
        return not _from_blender(named["flow"], vectors=True)
    others = [folder, *(sub for sub in subfolders(folder) if sub not in named.values())]
    return bool(named.keys() & {"depth", "rgb"}) and not (
        any(sequences(other, {".exr"}) for other in others) or any(_from_blender(sub) for sub in named.values())
    )


def _from_blender(folder: Path, vectors: bool = False) -> bool:
    for sequence in sequences(folder, {".exr"})[:1]:
        header = exr.read_header(sequence.first)
        if header.stamps.keys() & BLENDER_STAMPS or any(name[-1] == "W" for name in header.channels):
            return True
        if vectors and len(header.channels) == 4:
            values = read_array(list(sequence.files.values())[len(sequence.files) // 2])
            return not np.isin(values[2:], (0, 1)).all()
    return False


class PlainSource(PassFiles):
    def __init__(self, folder: Path, settings: ShotSettings) -> None:
        named = pass_folders(folder)
        passes = {FOLDERS[name][0]: numbered_files(sub, FOLDERS[name][1]) for name, sub in named.items()}
        estimable = "colour" in passes and not passes.keys() & {"flow_backward", "occlusion"}
        if "flow" not in passes and not estimable and any(len(files) > 1 for files in passes.values()):
            raise InputError(
                f"{folder} has no flow/ folder. Add one, with each frame's motion to the next; or give only depth/ "
                "and rgb/ to have motion estimated. From Blender, enable View Layer > Passes > Data > Vector."
            )
        cameras = read_camera_file(folder)
        super().__init__("plain folder", folder, passes, cameras.views, settings.focal)
        self.files, self.fps, self.flow_encoding = self.files + cameras.files, cameras.fps, settings.flow_encoding
        self._pairs = samples(len(self.numbers) - 1, 3) if "flow" in passes else []
        if "depth" in passes:
            self._find_sky_depth()
        if self._pairs:
            self._find_encoding()
            for step in (step for step, name in FLOW.items() if name in passes):
                self._check_flow(step)
            self._check_occlusion()
        if "normal" in passes:
            self._axes, self._in_camera = self._find_axes()
            if not self._in_camera:
                self.notes["normal"] = "The normals are in world axes, and are turned to the camera's."
                self.lens = Lens(self, cameras.views, settings.focal, self._world_pass)

    def normal(self, t: int) -> Array:
        normal = transform(self._axes, self._read_normal(t))
        if self._in_camera:
            return clean_normals(normal, self.depth(t) if "depth" in self.passes else None)
        return to_camera_axes(normal, self.depth(t), self.view(t))

    def _world_pass(self, t: int, role: str) -> Array | None:
        return transform(self._axes, self._read_normal(t)) if role == "normal" else None

    def _find_sky_depth(self) -> None:
        """In millimetres, a street is as deep as a renderer's sky."""
        file = self.file("depth", 0)
        values = read_array(file)
        depth = self.decode_depth(file, values)[::4, ::4].astype(np.float64)
        usual = depth[(depth > 0) & (depth < SKY_DEPTH)]
        if values.dtype.kind != "f" and values.dtype.itemsize > 1:
            self.sky_depth = np.inf
        elif len(usual) and np.median(usual) > 500 and values.dtype.itemsize > 2:
            self.sky_depth = 1000 * float(np.median(usual))

    def _mismatch(self, t: int, step: int, flow: Array) -> float:
        """How badly a flow carries frame t's colour, or else its outlines, to the neighbouring frame."""
        stride = stride_for(flow.shape, POINTS)
        moved, changes = Arrivals(np.nan_to_num(flow), stride), []
        for arrivals in (moved, Arrivals(np.zeros_like(flow), stride)):
            if "colour" in self.passes:
                changes.append(arrivals.colour_change(self.planes(t), self.planes(t + step)))
            else:
                changes.append(~arrivals.unhidden(self.depth(t), self.depth(t + step)))
        # A pixel that is thrown out of the picture counts as if it had stayed, so that nonsense never wins.
        changes[0] = np.where(moved.inside(), changes[0], changes[1])
        known = ~np.isnan(moved.thin(flow[0]))
        return float(changes[0][known].mean() if known.mean() > 0.02 else changes[1].mean())

    def _find_encoding(self) -> None:
        first = self.file("flow", 0)
        if self.flow_encoding or first.suffix.lower() != ".png" or "colour" not in self.passes:
            return
        errors = dict.fromkeys(ENCODINGS, 0.0)
        for t in self._pairs:
            values = read_array(self.file("flow", t))
            for encoding in ENCODINGS:
                errors[encoding] += self._mismatch(t, 1, decode_flow(first, values, encoding)) / len(self._pairs)
        best, second = sorted(ENCODINGS, key=lambda encoding: errors[encoding])[:2]
        if errors[best] < CLEARLY * errors[second] and errors[second] > NOTICEABLE and errors[best] < 0.1:
            self.flow_encoding = best
            self.notes["encoding"] = f"Of the 16-bit flow encodings, only {best} fits the colour frames."

    def _check_flow(self, step: int) -> None:
        """Refuse a flow that fits the frames far better when read in another way."""
        pairs = [pair + (step < 0) for pair in self._pairs]
        errors: dict[str, float] = defaultdict(float)
        for t in pairs:
            readings = self._readings(t, step)
            if not self.passes.keys() & {"colour", "depth"}:
                return  # reading has checked the file, and there is nothing to hold it against
            given = self._mismatch(t, step, readings[""])
            for name in ("", *MISREADINGS, *RESCALINGS, *SHIFTS):
                errors[name] += (self._mismatch(t, step, readings[name]) if name in readings else given) / len(pairs)
        best = min(errors, key=lambda name: errors[name])
        if errors[best] < CLEARLY * errors[""] and errors[""] > NOTICEABLE:
            raise InputError(
                f"{self.file(FLOW[step], step < 0).parent} does not fit the frames, but would {best}. Save flow in "
                f"pixels, x (right) then y (down), from each frame to the {'next' if step > 0 else 'previous'} one"
                + (", or check --flow-encoding." if self.flow_encoding else ".")
            )

    def _readings(self, t: int, step: int) -> dict[str, Array]:
        """Frame t's flow as it is, under "", and as other programs' conventions would have it."""
        flow = self.read_flow(t, step)
        matrices = dict(MISREADINGS)
        if np.fmax.reduce(np.abs(flow), None) < 1:
            matrices |= {name: np.diag(self.size) * share for name, share in RESCALINGS.items()}
        readings = {name: np.einsum("ij,jhw->ihw", m.astype(np.float32), flow) for name, m in matrices.items()}
        for name, shift in SHIFTS.items():
            if self.numbers[t] + shift in self.passes[FLOW[step]]:
                readings[name] = self.read_flow(t + shift, step)
        return {"": flow, **readings}

    def _check_occlusion(self) -> None:
        shares = []
        for t in self._pairs if "occlusion" in self.passes else ():
            hidden, inside = self.hidden(t), Arrivals(np.nan_to_num(self.given_flow(t))).inside()
            shares += [hidden[inside].mean()] if hidden is not None and inside.any() else []
        if shares and min(shares) > 0.6 and (len(shares) > 1 or shares[0] < 1):
            raise InputError(
                f"{self.file('occlusion', 0).parent} marks most of every frame as hidden, so it seems to mark what is "
                "visible. Invert it (white is hidden in the next frame), or remove it to have it derived."
            )

    def _read_normal(self, t: int) -> Array:
        """Whole numbers, and floats that are of unit length only then, are colours: 0 to 1 for -1 to 1."""
        file = self.file("normal", t)
        values = read_array(file)[:3]
        if len(values) < 3:
            raise InputError(f"{file} has {len(values)} channels, but normals need three.")
        normal = values.astype(np.float32) / (np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 1)
        thin = np.nan_to_num(normal[:, ::4, ::4]).clip(-2, 2)
        plain, coloured = (np.mean(np.abs(np.linalg.norm(n, axis=0) - 1) < 0.03) for n in (thin, 2 * thin - 1))
        return (2 * normal - 1) * normal.any(0) if values.dtype.kind == "u" or coloured > plain else normal

    def _find_axes(self) -> tuple[Array, bool]:
        file = self.file("normal", 0)
        if "depth" not in self.passes:
            if np.nanmean(self._read_normal(0)[2]) > 0:
                raise InputError(f"{file} faces away from the camera; save normals with x right, y down, z forward.")
            return np.eye(3), True
        frames = [(self._read_normal(t), self.depth(t)) for t in samples(len(self.numbers), 3)]
        axes, in_camera = normal_axes(file, frames, self.lens.focal)
        if in_camera and (axes != np.eye(3)).any():
            self.notes["normal"] = "The normals are in other axes than ours, and are turned to fit the depth."
        return axes, in_camera
