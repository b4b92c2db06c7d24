"""Files to a Shot."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenEXR
import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.motion.sampling import inside, pixel_grid, sample
from videocontrolnet.progress import Report, ignore
from videocontrolnet.settings import ShotSettings
from videocontrolnet.shot import Motion, Shot


class _Multilayer(Shot):
    passes = frozenset({"depth", "colour", "object_index"})

    def __init__(self, path: Path) -> None:
        self.files = tuple(sorted(path.glob("*.exr")))
        if not self.files:
            raise InputError(f"{path} holds no shot; give a folder of render passes.")
        self.name, self.numbers = path.name, tuple(int(file.stem) for file in self.files)
        self._read = lru_cache(8)(self._decode)
        self.size = (self.depth(0).shape[1], self.depth(0).shape[0])

    def _decode(self, t: int) -> dict[str, Tensor]:
        parts = OpenEXR.File(str(self.files[t]), separate_channels=True).parts
        return {k.split(".", 1)[1]: torch.tensor(c.pixels).float() for p in parts for k, c in p.channels.items()}

    def depth(self, t: int) -> Tensor:
        depth = self._read(t)["Depth.Z"]
        return torch.where(depth < 6e4, depth, torch.inf)

    def colour(self, t: int) -> Tensor:
        x = torch.stack([self._read(t)[f"Combined.{c}"] for c in "RGB"]).clamp(0, 1)
        return torch.where(x < 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)

    def object_index(self, t: int) -> Tensor:
        return self._read(t)["IndexOB.X"].round().int()

    def _flow(self, t: int, step: int) -> Tensor:
        x, y = (self._read(t)[f"Vector.{c}"] for c in ("ZW" if step > 0 else "XY"))
        flow, sky = torch.stack([-x, y]) * step, self.depth(t).isinf()
        grid = pixel_grid(*sky.shape)
        far = ~sky & (self.depth(t) >= self.depth(t)[~sky].quantile(0.9))
        if sky.any():
            fit = cv2.estimateAffinePartial2D(grid[:, far].T.numpy(), (grid + flow)[:, far].T.numpy())[0]
            warp = torch.from_numpy(fit.astype(np.float32))
            flow[:, sky] = warp[:, :2] @ grid[:, sky] + warp[:, 2:] - grid[:, sky]
        return flow

    def _motion(self, t: int, step: int) -> Motion:
        flow = self._flow(t, step)
        to = pixel_grid(*flow.shape[1:]) + flow
        agree = (flow + sample(self._flow(t + step, -step), to)).square().sum(0) < 1
        clear = sample(1 / self.depth(t + step)[None], to, "nearest")[0] * 0.9 <= 1 / self.depth(t)
        return Motion(flow, agree & clear & inside(to, *flow.shape[1:]))

    def forward(self, t: int) -> Motion:
        return self._motion(t, 1)

    def backward(self, t: int) -> Motion:
        return self._motion(t, -1)


def open_shot(path: str | Path, settings: ShotSettings | None = None, **overrides: Any) -> Shot:
    return _Multilayer(Path(path))


def complete(
    shot: Shot,
    needs: Collection[str],
    settings: ShotSettings | None = None,
    device: Any = None,
    report: Report = ignore,
) -> Shot:
    for need in set(needs) - shot.passes:
        raise InputError(f"{shot.name} has no {need} pass; render the shot again with that pass.")
    return shot
