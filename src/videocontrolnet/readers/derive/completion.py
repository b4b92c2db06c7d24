"""Adding the passes that a render needs and a shot lacks."""

import logging
from collections.abc import Callable, Collection, Mapping
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import pixel_grid, sample, stride_for
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.readers.cache import Spill, read_ahead, temporary_room
from videocontrolnet.readers.derive.calibration import USUAL_FOCAL
from videocontrolnet.readers.derive.derived_shot import DerivedShot
from videocontrolnet.readers.derive.projection import intrinsics_for, normals_from_depth
from videocontrolnet.readers.fields import Array, rescale
from videocontrolnet.settings import ShotSettings
from videocontrolnet.shot import Camera, Motion, Shot, Surface

logger = logging.getLogger(__name__)

ALIGN_POINTS = 10_000
FORGETTING = 0.01  # a frame; with none, a long dolly would push all that it approaches out of range
FARTHEST = 0.02  # the least inverse depth of a surface, where the first frame's nearest has about 1
REMEDIES = {
    "colour": "Add its colour frames: Combined from Blender, or rgb/ in a plain folder.",
    "object_index": "In Blender, enable View Layer > Passes > Data > Object Index; or use --keep-mask.",
    "depth": "Add a depth pass, or colour frames to estimate it from.",
}


def complete(
    shot: Shot,
    needs: Collection[str],
    settings: ShotSettings | None = None,
    device: Any = None,
    report: Report = ignore,
) -> Shot:
    """The shot with every pass in `needs`. Depth is estimated from colour, and normals are derived from depth."""
    if isinstance(shot, DerivedShot):
        settings = settings or shot.settings
        shot.prepare()
    settings, missing = settings or ShotSettings(), set(needs) - shot.passes
    if "normal" in missing and "depth" not in shot.passes:
        missing.add("depth")
    for name in sorted(missing - {"normal"} - ({"depth"} if "colour" in shot.passes else set())):
        raise InputError(f"{shot.name} has no {name.replace('_', ' ')} pass. {REMEDIES.get(name, 'Add it.')}")
    if not missing:
        return shot
    depth: Callable[[int], Tensor] = shot.depth
    if "depth" in missing:
        from videocontrolnet.models.depth import load_depth_estimator

        depth = estimate_depth(shot, load_depth_estimator(settings.depth_model, device), report)
    if "normal" in missing and not settings.focal and shot.camera(0) is None:
        logger.info("%s has no camera, so its normals assume a 50 mm lens; --focal gives the real one.", shot.name)
    return _Completed(shot, missing, depth, settings.focal or USUAL_FOCAL * max(shot.size))


def estimate_depth(shot: Shot, estimator: Callable[[Tensor], Tensor], report: Report) -> Callable[[int], Tensor]:
    """Depth by frame, from an estimator of inverse depth whose scale and shift are free in each picture.

    Each frame gets the scale and shift under which the points that it shares with the one before keep their values.
    """
    stride = stride_for(shot.size, ALIGN_POINTS)
    thin, store = shot.thinned(stride), Spill(len(shot))
    lines: list[tuple[float, float]] = []
    before = None
    frames = read_ahead(lambda t: (shot.colour(t), thin.backward(t) if t else None), range(len(shot)), shot.size)
    report(Progress("Estimating depth", 0, len(shot)))
    for t, (colour, back) in enumerate(frames):
        raw = estimator(colour).numpy()
        raw = np.maximum(raw, 0) / max(np.quantile(raw[::4, ::4], 0.98), 1e-12)
        now = np.ascontiguousarray(rescale(raw, shot.size)[::stride, ::stride])
        lines.append((1.0, 0.0) if before is None or back is None else _alignment(now, before, back))
        before = np.where(now > 0, lines[t][0] * now + lines[t][1], np.nan)
        with temporary_room("the estimated depth"):
            store.put(t, raw.clip(max=6e4).astype(np.float16))
        report(Progress("Estimating depth", t + 1, len(shot)))

    def depth(t: int) -> Tensor:
        stored = store.get(t)
        assert stored is not None
        raw = rescale(stored.astype(np.float32), shot.size)
        near = np.maximum(lines[t][0] * raw + lines[t][1], 0) + FARTHEST
        return torch.from_numpy(np.where(raw > 0, 1 / near, np.inf))

    return depth


def _alignment(now: Array, before: Array, back: Motion) -> tuple[float, float]:
    """Matching centre and spread, since a regression would shrink the range a little at every frame."""
    earlier = sample(torch.from_numpy(before)[None], pixel_grid(*now.shape) + back.flow)[0].numpy()
    shared = back.visible.numpy() & (now > 0) & np.isfinite(earlier)
    if shared.mean() < 0.02:
        return 1.0, 0.0
    own, target = now[shared].astype(np.float64), earlier[shared].astype(np.float64)
    kept = np.ones(len(own), bool)
    for _ in range(3):
        scale = target[kept].std() / own[kept].std() if min(own[kept].std(), target[kept].std()) > 1e-3 else 1.0
        shift = target[kept].mean() - scale * own[kept].mean()
        misses = np.abs(scale * own + shift - target)
        kept = misses <= 3 * np.median(misses) + 1e-3
    return float(scale ** (1 - FORGETTING)), float(shift * (1 - FORGETTING))


class _Completed(Shot):
    def __init__(self, shot: Shot, added: set[str], depth: Callable[[int], Tensor], focal: float) -> None:
        self._shot, self._added, self._depth = shot, added, depth
        self._intrinsics, self._stride = intrinsics_for(shot.size, focal), 1
        self.name, self.numbers, self.size, self.files = shot.name, shot.numbers, shot.size, shot.files
        self.fps, self.audio, self.pixel_aspect = shot.fps, shot.audio, shot.pixel_aspect
        self.passes, self.exact_flow = shot.passes | added, shot.exact_flow
        self.exact_depth = shot.exact_depth and "depth" not in added

    def forward(self, t: int) -> Motion:
        return self._shot.forward(t)

    def backward(self, t: int) -> Motion:
        return self._shot.backward(t)

    def flow(self, t: int, step: int = 1) -> Tensor:
        return self._shot.flow(t, step)

    def cut(self, t: int) -> bool:
        return self._shot.cut(t)

    def depth(self, t: int) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(self._depth(t).numpy()[:: self._stride, :: self._stride]))

    def normal(self, t: int) -> Tensor:
        if "normal" not in self._added:
            return self._shot.normal(t)
        camera = self.camera(t)
        intrinsics = self._intrinsics if camera is None else camera.intrinsics.numpy()
        return torch.from_numpy(normals_from_depth(self.depth(t).numpy(), intrinsics))

    def colour(self, t: int) -> Tensor:
        return self._shot.colour(t)

    def unclipped_colour(self, t: int) -> Tensor:
        return self._shot.unclipped_colour(t)

    def alpha(self, t: int) -> Tensor:
        return self._shot.alpha(t)

    def object_index(self, t: int) -> Tensor:
        return self._shot.object_index(t)

    def surface(self, t: int) -> Surface:
        return self._shot.surface(t)

    def camera(self, t: int) -> Camera | None:
        return self._shot.camera(t)

    def release(self) -> None:
        self._shot.release()

    def reading(self) -> str | None:
        return None if "depth" in self._added else self._shot.reading()

    @property
    def warnings(self) -> Mapping[str, str]:
        return self._shot.warnings

    def warn(self, topic: str, text: str) -> None:
        self._shot.warn(topic, text)

    def thinned(self, stride: int) -> Shot:
        if stride == 1:
            return self
        thin = copy(self)
        thin._shot, thin._stride, thin._added = (
            self._shot.thinned(stride),
            self._stride * stride,
            self._added - {"normal"},
        )
        thin.size, thin.passes = thin._shot.size, self.passes & {"depth"}
        return thin
