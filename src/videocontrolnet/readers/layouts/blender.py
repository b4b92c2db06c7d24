"""Blender's render passes, from multilayer EXR files or File Output nodes, Cycles or EEVEE, 3.4 to 5.0."""

from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.cache import Cache, Window, frames_kept
from videocontrolnet.readers.derive.calibration import fit_travel, scenery_turn
from videocontrolnet.readers.derive.cameras import Lens, to_camera_axes
from videocontrolnet.readers.derive.depth_checks import Scatter
from videocontrolnet.readers.derive.flow_checks import FlowCheck
from videocontrolnet.readers.derive.projection import Viewpoint, homography_flow, parallax_flow, sky_homography
from videocontrolnet.readers.derive.repair import Donors, invert, mend_outlines, move_sky, outline_donors
from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.fields import Array, axes
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import check_same_size, measure
from videocontrolnet.readers.files.camera_file import read_camera_file
from videocontrolnet.readers.files.flow_convention import Convention
from videocontrolnet.readers.files.sequences import check_matching, check_numbering, even_step
from videocontrolnet.readers.files.stills import from_linear, pixel_aspect, read_planes
from videocontrolnet.readers.layouts.blender_passes import Pass, read_roles, stamped_frame
from videocontrolnet.readers.layouts.blender_surface import SurfaceFiles
from videocontrolnet.readers.source import SKY_DEPTH, STILL, Source, check_nan, clean_depth, object_numbers, size_jumps
from videocontrolnet.settings import ShotSettings

POINTS = 20_000  # of a frame, that are looked at to judge its vectors
LEAST_CLIP_END = 99  # Blender's cameras start with 100 or 1000
ROLES = {"depth": "depth", "normal": "normal", "colour": "colour", "index": "object_index"}
MOTION_BLUR = (
    "{file}: Vector is zero though the picture moves. Blender leaves that pass empty while Motion Blur is on; "
    "turn Render > Motion Blur off and render again."
)
DEPTH_OF_FIELD = (
    "{file}: Depth is grainy on smooth surfaces, as Depth of Field makes it, and outlines are scattered. "
    "Turn Camera > Depth of Field off and render again; defocus the generated frames afterwards."
)
ALTERED = (
    "{where} does not fit Depth, but would {how}. Use the files as Blender wrote them, neither resized nor graded; "
    "or give --pass flow={name}:Z,W with --flow-convention {convention}."
)
DISAGREEMENT = (
    "{file}: the forward and backward vectors disagree, as they do when an orthographic camera moves. "
    "Use a perspective camera, or keep the orthographic one still, and render again."
)


class _Pair(NamedTuple):
    """What two neighbouring frames say of the motion between them."""

    fault: str = ""  # the message, should the pair beside it have the same fault; alone, it is a cut
    stalled: int = 0  # the direction in which the vectors lack the camera's motion


def _as_flow(vector: list[Array], step: int) -> tuple[Array, Array | np.bool]:
    """Half of Vector, with NaN where it is not known, and where it is.

    Blender has y up, and both halves point back in time: XY to the previous frame, ZW from the next.
    """
    flow = np.empty((2, *vector[0].shape), np.float32)
    for plane, channel, sign in zip(flow, vector[1 + step : 3 + step], (-step, step), strict=True):
        np.multiply(channel, np.float32(sign), out=plane)
    if flow.min() > -1e9 and flow.max() < 1e9:
        return flow, np.True_
    known = (np.abs(flow) < 1e9).all(0)
    flow[:, ~known] = np.nan
    return flow, known


class BlenderSource(Source):
    sky_remedy = "enable View Layer > Passes > Data > Position, or render with the extension, which writes camera.json."

    def __init__(self, folder: Path, passes: dict[str, Pass], surface: dict[str, Pass], settings: ShotSettings) -> None:
        super().__init__("Blender render", folder)
        self._passes, self._anchor = passes, passes.get("vector") or passes["depth"]
        self._cameras = read_camera_file(self._anchor.sequence.pattern.parent, folder)
        self.numbers, self.fps = tuple(self._anchor.sequence.files), self._cameras.fps
        self.layers = (*passes.values(), *surface.values())
        self._check_files()
        self.pixel_aspect = pixel_aspect(passes.get("colour", self._anchor).sequence.first)
        self._coarse = passes["depth"].coarse
        self.found = {name: passes[role].label for role, name in ROLES.items() if role in passes}
        self.found |= dict.fromkeys(("flow", "flow_backward"), self._anchor.label) if "vector" in passes else {}
        # A file is decoded whole, so whatever shares one with the data is kept. The rest waits until it is asked for.
        data = {each.sequence for role, each in passes.items() if role != "colour"}
        own = {role: each for role, each in surface.items() if surface["rest"].beside(self._anchor)}
        self._together = {role: each for role, each in (passes | own).items() if each.sequence in data}
        keep = frames_kept(self.size)
        self._frame = Window(self._decode, keep)
        self._depth = Window(self._read_depth, keep)
        self._planes = Cache(self._read_planes, 2)
        self._donors, self._scatter = Window(self._find_donors, keep), Window(self._find_scatter, keep)
        self._pair, self._sky = Cache(self._judge, None), Cache(self._fit_sky, None)
        self._lens = Lens(self, self._cameras.views, settings.focal, self._given)
        if self._transparent():
            self.found["alpha"] = self.found["colour"]
        if surface:
            self._surface = SurfaceFiles(self, self._anchor, surface, self._frame, self._coarse)
            self.files = tuple(dict.fromkeys(self.files + self._surface.files))
            self.found["surface"] = f"{surface['rest'].label} and vcn_object"
        if len(self.numbers) == 1 and self._defocused(0):
            raise InputError(DEPTH_OF_FIELD.format(file=self._file(0, "depth")))

    def depth(self, t: int) -> Array:
        return self._depth(t)

    def flow(self, t: int, step: int) -> Array:
        first, flow = min(t, t + step), self._vectors(t, step)
        if self._pair(first).stalled == step:
            return np.where(np.hypot(*flow) < STILL, self._camera_motion(t, step), flow)
        flow, sky = flow.copy(), np.isinf(self.depth(t))
        if sky.any() and not self._sky_moves(flow, sky) and not self._pair(first).stalled:
            homography = self._sky(first)
            move_sky(flow, sky, homography if step == 1 else np.linalg.inv(homography))
            if not np.array_equal(homography, np.eye(3)):
                self.notes["sky"] = "The sky is given the camera's motion, which Cycles leaves out."
        mend_outlines(flow, self._donors(t))
        return flow

    def given_flow(self, t: int) -> Array:
        return self._vectors(t, 1)

    def normal(self, t: int) -> Array:
        return to_camera_axes(self._field(t, "normal"), self.depth(t), self._lens.view(t))

    def planes(self, t: int) -> Array:
        return self._planes(t)

    def unclipped(self, t: int) -> Array:
        return self._read_planes(t, clipped=False)

    def alpha(self, t: int) -> Array:
        if len(self._passes["colour"].channels) < 4:
            return super().alpha(t)
        return np.fmin(np.fmax(self._linear(t)[3].astype(np.float32), 0), 1)

    def object_index(self, t: int) -> Array:
        return object_numbers(self._frame(t)["index"][0])

    def surface(self, t: int) -> tuple[Array, Array]:
        return self._surface(t)

    def view(self, t: int) -> Viewpoint | None:
        return self._lens.view(t)

    def switches(self, t: int) -> bool:
        if self._switches[t]:
            return True
        if fault := self._pair(t).fault:
            beside = [
                other for other in (t - 1, t + 1) if 0 <= other < len(self._switches) and not self._switches[other]
            ]
            if not beside or any(self._pair(other).fault == fault for other in beside):
                raise InputError(fault.format(file=self._file(t, "depth" if fault == DEPTH_OF_FIELD else "vector")))
        return False

    def likely_cuts(self) -> list[int]:
        return sorted(size_jumps(self._bands), key=lambda t: not self._switches[t])

    def misread_vectors(self, marked: bool) -> str:
        """Why Vector cannot be as Blender writes it, if so. `marked` files are held only against depth, and once."""
        if "vector" not in self._passes or len(self.numbers) == 1 or self.switches(0) or self._pair(0).stalled:
            return ""
        check = FlowCheck(self, self.given_flow, 1, ["depth"], 1) if marked else FlowCheck(self, self.given_flow)
        if (better := check.overrule(Convention())) is None or (marked and better.late):
            return ""
        x, y = better.gain  # of Z and W, not of our reading of them
        stated = better._replace(gain=(x, -y) if better.swapped else (-x, y))
        anchor = self._anchor
        return ALTERED.format(where=anchor.where, how=better.describe(), name=anchor.argument, convention=stated)

    def _check_files(self) -> None:
        """Every header: the numbering, the sizes, the channels, and which camera took the frame."""
        anchor = self._anchor.sequence
        self._check_step(self.numbers)
        check_numbering(anchor.files)
        self.size, self.files = measure(anchor.first), self._cameras.files
        headers = []
        for sequence in dict.fromkeys(each.sequence for each in self._passes.values()):
            check_matching(sequence.pattern.name, sequence.files, self.numbers, self.numbers)
            channels = {name for each in self._passes.values() if each.sequence is sequence for name in each.channels}
            for file in sequence.files.values():
                header = exr.read_header(file, channels) if channels else None
                check_same_size(file, header.size if header else measure(file), anchor.first, self.size)
                headers += [header] if header and sequence is anchor else []
            self.files += tuple(sequence.files.values())
        stamps, self._bands = [header.stamps for header in headers], [header.bands for header in headers]
        self._check_step(tuple(frame for frame in map(stamped_frame, stamps) if frame is not None))
        names = [stamp.get("Camera") for stamp in stamps]
        self._switches = [None not in pair and pair[0] != pair[1] for pair in pairwise(names)]
        self._cycles = any(key.startswith("cycles.") for key in stamps[0])

    def _check_step(self, numbers: tuple[int, ...]) -> None:
        if (step := even_step(numbers)) > 1:
            raise InputError(
                f"{self._anchor.sequence.pattern} has a gap after every frame ({numbers[0]}, {numbers[1]}, ...), and "
                f"Vector spans one frame, not {step}. Set Output > Frame Range > Step to 1 and render the rest."
            )

    def _file(self, t: int, role: str) -> Path:
        return self._passes[role].sequence.files[self.numbers[t]]

    def _decode(self, t: int) -> dict[str, Any]:
        """Each role's channels. Those that are used together are made one array here, once, and must not be changed."""
        frame: dict[str, Any] = read_roles(self._together, self.numbers[t])
        for role in frame.keys() & {"normal", "position"}:
            frame[role] = np.stack(frame[role][:3], dtype=np.float32)
        if "vector" in frame:
            frame["vector"] = {step: _as_flow(frame["vector"], step) for step in (1, -1)}
        return frame

    def _field(self, t: int, role: str) -> Array:
        return self._frame(t)[role]

    def _given(self, t: int, role: str) -> Array | None:
        return self._field(t, role) if role in self._passes else None

    def _vectors(self, t: int, step: int) -> Array:
        flow, known = self._frame(t)["vector"][step]
        check_nan(known, self._file(t, "vector"), "Render that frame again.")
        return flow

    def _find_scatter(self, t: int) -> Scatter:
        return Scatter(self.depth(t))

    def _find_donors(self, t: int) -> Donors:
        return outline_donors(self.depth(t))

    def _read_planes(self, t: int, clipped: bool = True) -> Array:
        if not self._passes["colour"].channels:
            return read_planes(self._file(t, "colour"))
        return from_linear(np.stack(self._linear(t)), exr.read_header(self._file(t, "colour")).chromaticities, clipped)

    def _linear(self, t: int) -> list[Array]:
        """The channels of a colour pass that is an EXR file's."""
        if "colour" in self._together:
            return self._frame(t)["colour"]
        return read_roles({"colour": self._passes["colour"]}, self.numbers[t])["colour"]

    def _transparent(self) -> bool:
        """Whether there is an alpha that may matter. An opaque sky shows that the film is not transparent."""
        colour = self._passes.get("colour")
        if colour is None or len(colour.channels or self.planes(0)) < 4:
            return False
        return bool(self.alpha(0).min() < 0.99 or np.isfinite(self.depth(0)).all())

    def _read_depth(self, t: int) -> Array:
        values = self._frame(t)["depth"]
        depth = values[int(len(values) > 2)]  # of R, G and B, lossy compression spares G most
        return clean_depth(depth, self._file(t, "depth"), SKY_DEPTH if self._cycles else self._sky_depth(t, depth))

    def _sky_depth(self, t: int, depth: Array) -> float:
        """EEVEE puts the sky at about Clip End, which is in no header: find a farthest plateau that is no surface."""
        far = float(np.fmax.reduce(depth, None))
        if not 0 < far < SKY_DEPTH:
            return SKY_DEPTH
        if self.numbers[t] in self._cameras.clip_ends:
            return 0.995 * self._cameras.clip_ends[self.numbers[t]]
        plateau = depth >= 0.995 * far
        if "normal" in self._passes:
            is_sky = bool(np.median(sum(np.abs(axis[plateau]) for axis in self._frame(t)["normal"][:3])) < 0.5)
        else:
            apart = not plateau.all() and far > 5 * np.nanquantile(depth[~plateau][::7], 0.95)
            is_sky = bool(np.count_nonzero(depth == far) > 3 and (far >= LEAST_CLIP_END or apart))
        return 0.995 * far if is_sky else SKY_DEPTH

    @cached_property
    def _stride(self) -> int:
        return stride_for(self.size, POINTS)

    def _sky_moves(self, flow: Array, sky: Array) -> bool:
        """Whether the renderer gave the sky its motion, as EEVEE does."""
        thin = np.s_[..., :: self._stride, :: self._stride]
        moving = np.abs(flow[thin]).max(0)[sky[thin]] > STILL
        return not self._cycles and len(moving) > 0 and bool(moving.mean() > 0.95)

    def _defocused(self, t: int, flow: Array | None = None) -> bool:
        if self._coarse:
            return False
        scatter, normal = self._scatter(t), self._given(t, "normal")
        if normal is not None and scatter.belies(normal):
            return True
        return flow is not None and scatter.stays(self._scatter(t + 1), flow)

    def _judge(self, t: int) -> _Pair:
        flows = {1: self._vectors(t, 1), -1: self._vectors(t + 1, -1)}
        depths = {1: self.depth(t), -1: self.depth(t + 1)}
        arrivals = {step: Arrivals(flow, self._stride) for step, flow in flows.items()}
        if not flows[1].any() and not flows[-1].any():
            before, after = (1 / arrivals[1].thin(depth) for depth in depths.values())
            if np.mean(np.abs(before - after) > 0.01 * (before + after)) > 5e-4:
                return _Pair(MOTION_BLUR)
        if self._defocused(t, flows[1]):
            return _Pair(DEPTH_OF_FIELD)
        surface = np.isfinite(arrivals[1].thin(depths[1])) & arrivals[1].inside()
        for step in () if self._cycles or not surface.any() else (1, -1):
            stopped = (arrivals[step].speed() < STILL) & (arrivals[-step].speed() > 20 * STILL)
            if stopped[surface].mean() > 0.4 and arrivals[-step].same_depth(depths[-step], depths[step]).mean() > 0.75:
                self.notes["stall"] = (
                    f"EEVEE left the camera's motion out of frame {self.numbers[t + (step < 0)]}'s vectors; "
                    "it is restored from the frame beside it."
                )
                return _Pair(stalled=step)
        agree = arrivals[1].returns(flows[-1])[surface]
        return _Pair(DISAGREEMENT if surface.mean() > 0.02 and agree.mean() < 0.05 else "")

    def _camera_motion(self, t: int, step: int) -> Array:
        """The flow of what stands still, from the vectors that lead back from the other frame."""
        other = self._vectors(t + step, -step)
        flow, known = invert(np.nan_to_num(other), np.where(np.isnan(other[0]), -1, 1 / self.depth(t + step)))
        travel = fit_travel(np.where(known, flow, np.nan), self.depth(t), self._lens.focal)
        return flow if travel is None else parallax_flow(self.depth(t), travel.sky, travel.parallax)

    def _fit_sky(self, t: int) -> Array:
        """The sky's homography from t to t + 1."""
        view, other = self._lens.view(t), self._lens.view(t + 1)
        turned = sky_homography(view, other) if view and other else None
        error = view.error + other.error if view and other else 0.0
        if turned is not None and error == 0:
            return turned
        flow = self._vectors(t, 1)
        travel = fit_travel(flow, self.depth(t), self._lens.focal)
        sky = self.guess_sky(travel, turned, error)
        if travel and travel.surrounds and sky is not travel.sky and "normal" in self._passes:
            # The camera that normals give may be further off than it seems, so each frame's is held against the flow.
            x, y = axes(*self.size[::-1], self._stride)
            dispute = np.hypot(*(homography_flow(sky, x, y) - homography_flow(travel.sky, x, y))).mean() / travel.focal
            normals = (self._field(t, "normal"), self._field(t + 1, "normal"))
            if scenery_turn(travel, flow, self.depth(t), normals) < dispute / 4:
                return travel.sky
        return sky
