"""The surface passes: the AOVs vcn_rest and vcn_object, in a Blender render's own files or in surface/ beside them."""

import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.readers.cache import Window, frames_kept
from videocontrolnet.readers.derive.surface_checks import follows, is_averaged, misplaced, same_depth, was_half
from videocontrolnet.readers.derive.visibility import Arrivals
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import check_same_size
from videocontrolnet.readers.files.sequences import check_matching
from videocontrolnet.readers.layouts.blender_passes import Pass, read_roles, stamped_frame
from videocontrolnet.readers.source import Source, clean_depth

OBJECTS = 1 << 24  # a float32 below 1 tells no more apart
MOST_DISAGREEING = 0.5  # of a frame's surfaces; if less of it disagrees with the shot, only that is left out
LEAST_SEEN = 0.25  # of them; a neighbour that shows less is across a cut, or as good as one
NOTICEABLE = 0.05
TOLERANCE, COARSE_TOLERANCE = 0.003, 0.03  # of the depth; a half float rounds it by 0.0005, and DWAA by 0.01
REMEDY = (
    "Render vcn_rest and vcn_object into surface/ beside the shot's files, in Cycles with 1 sample and a filter width "
    "of 0.01, as OpenEXR MultiLayer with Float (Full) and ZIP. The extension does so."
)
AVERAGED = "{file}: the surface passes are averaged over {samples} samples, which mixes points and objects. " + REMEDY
ROUNDED = "{file}: the surface passes are saved {how}, which is too coarse to name a point. " + REMEDY
OTHER_SCENE = (
    "{file} does not show the shot's frame {number}: {cause}. Render the surface passes again from the same version "
    "of the scene, with the same camera and frames and with Z, or remove them."
)
UNVERIFIED = "The surface passes have no Depth beside them, so only their motion is held against the shot. Enable Z."
NO_COUNT = "vcn_rest has no alpha, so its points are wrong behind transparent surfaces. Save it as RGBA."


class SurfaceFiles:
    """`passes` has the roles rest and object, and may have count and, if the files are not the shot's own, depth.

    `decoded` gives a frame of the shot's own files by role. Whatever it holds is not decoded again. `coarse` says
    that a lossy codec has changed the shot's depth.
    """

    def __init__(
        self,
        shot: Source,
        anchor: Pass,
        passes: dict[str, Pass],
        decoded: Callable[[int], dict[str, list[Array]]],
        coarse: bool,
    ) -> None:
        self._shot, self._passes, self._decoded = weakref.proxy(shot), passes, decoded
        self._apart = not passes["rest"].beside(anchor)
        self._tolerance = COARSE_TOLERANCE if coarse or ("depth" in passes and passes["depth"].coarse) else TOLERANCE
        self._named = Window(self._read, frames_kept(shot.size))
        self._verified = Window(self._verify, frames_kept(shot.size))
        self.files = self._check_files(anchor)
        if self._apart and "depth" not in passes:
            shot.notes["surface depth"] = UNVERIFIED
        if len(passes["rest"].channels) < 4 and "count" not in passes:
            shot.notes["surface count"] = NO_COUNT

    def __call__(self, t: int) -> tuple[Array, Array]:
        """Rest positions [3,H,W] and objects [H,W], both 0 wherever the point is not known."""
        return self._verified(t)

    def _file(self, t: int, role: str = "rest") -> Path:
        return self._passes[role].sequence.files[self._shot.numbers[t]]

    def _check_files(self, anchor: Pass) -> tuple[Path, ...]:
        """Every header: the numbering, the sizes, and what they say of samples and compression."""
        numbers = self._shot.numbers
        files: list[Path] = []
        stamped = stamped_frame(exr.read_header(anchor.sequence.first).stamps)
        for sequence in dict.fromkeys(each.sequence for each in self._passes.values()):
            check_matching(sequence.pattern.name, sequence.files, numbers, numbers)
            channels = {name for each in self._passes.values() if each.sequence is sequence for name in each.channels}
            aovs = any(each.sequence is sequence for role, each in self._passes.items() if role != "depth")
            for number, file in sequence.files.items():
                header = exr.read_header(file, channels)
                check_same_size(file, header.size, anchor.sequence.first, self._shot.size)
                samples = header.stamps.get(f"cycles.{self._passes['rest'].layer}.samples", "")
                if samples.isdecimal() and int(samples) > 1:
                    raise InputError(AVERAGED.format(file=file, samples=samples))
                if header.lossy and aovs:
                    raise InputError(ROUNDED.format(file=file, how=f"with the lossy codec {header.lossy}"))
                frame = stamped_frame(header.stamps)
                if self._apart and frame is not None and stamped is not None and frame - stamped != number - numbers[0]:
                    cause = f"Blender rendered it as frame {frame}"
                    raise InputError(OTHER_SCENE.format(file=file, number=number, cause=cause))
            files += sequence.files.values()
        return tuple(files)

    def _read(self, t: int) -> tuple[Array, Array, Array | None]:
        """Rest positions, objects, and the depth that came with them."""
        values = {} if self._apart else self._decoded(t)
        values = values | read_roles({k: v for k, v in self._passes.items() if k not in values}, self._shot.numbers[t])
        for role in ("rest", "object"):
            if was_half(values[role][0]):
                raise InputError(ROUNDED.format(file=self._file(t, role), how="as half floats"))
        rest, random = np.stack(values["rest"][:3], dtype=np.float32), np.nan_to_num(values["object"][0]).clip(0, 9)
        # Cycles adds up the AOVs of all the transparent surfaces on the way, and a colour's alpha counts them.
        count = (values.get("count") or values["rest"][3:] or [np.abs(rest).sum(0) > 0])[0].astype(np.float32)
        if (np.abs(count - np.rint(count)) > 0.01).any() or ("count" not in values and self._blends(t, random)):
            raise InputError(AVERAGED.format(file=self._file(t), samples="several"))
        known = (np.rint(count) == 1) & (random > 0) & (random <= 1) & np.isfinite(rest).all(0)
        objects = (np.minimum((random * OBJECTS).astype(np.int32), OBJECTS - 1) + 1) * known
        depth = values["depth"][int(len(values["depth"]) > 2)] if "depth" in self._passes else None
        return np.where(known, rest, 0), objects, None if depth is None else clean_depth(depth, self._file(t, "depth"))

    def _blends(self, t: int, random: Array) -> bool:
        """Pixels are asked only if the header is silent, since a crowd of small objects may look like blends."""
        stamps = exr.read_header(self._file(t)).stamps
        return f"cycles.{self._passes['rest'].layer}.samples" not in stamps and is_averaged(random)

    def _verify(self, t: int) -> tuple[Array, Array]:
        (rest, objects, own), depth = self._named(t), self._shot.depth(t)
        known = (objects > 0) & np.isfinite(depth)
        if own is not None:
            agrees = same_depth(depth, own, self._tolerance)
            self._judge(t, agrees, np.isfinite(depth), "its depth")
            known &= agrees & ~misplaced(objects, own, depth, self._tolerance)
        elif self._apart:
            followed, seen = self._follows_motion(t)
            self._judge(t, followed, known & seen, "its motion")
            known &= followed | (not seen.any())
        return np.where(known, rest, 0), objects * known

    def _follows_motion(self, t: int) -> tuple[Array, Array]:
        """Where the shot's flow finds the point again in either neighbour, and where it should: what stays in view."""
        shot, depth = self._shot, self._shot.depth(t)
        followed, seen = np.zeros((2, *shot.size[::-1]), bool)
        for step in (1, -1):
            if 0 <= t + step < len(shot.numbers) and not shot.switches(min(t, t + step)):
                flow = np.nan_to_num(shot.flow(t, step))
                arrivals = Arrivals(flow)
                stays = arrivals.inside() & arrivals.returns(np.nan_to_num(shot.flow(t + step, -step)))
                stays &= np.isfinite(depth) & arrivals.same_depth(depth, shot.depth(t + step))
                if stays.sum() > LEAST_SEEN * np.isfinite(depth).sum():
                    followed |= follows(flow, self._named(t)[:2], self._named(t + step)[:2])
                    seen |= stays
        return followed, seen

    def _judge(self, t: int, agrees: Array, counted: Array, what: str) -> None:
        share = int((counted & ~agrees).sum()) / max(int(counted.sum()), 1)
        cause = f"{what} disagrees on {share:.0%} of the surfaces"
        if share > MOST_DISAGREEING:
            raise InputError(OTHER_SCENE.format(file=self._file(t), number=self._shot.numbers[t], cause=cause))
        if share > NOTICEABLE:
            self._shot.warn(
                "surface",
                f"In frame {self._shot.numbers[t]} of the surface passes, {cause}, which are left out. "
                "If the scene has changed, render them again.",
            )
