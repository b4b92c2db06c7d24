"""A procedural scene as a lazy Shot, with every pass ray cast through the pixel centres."""

import colorsys
from functools import lru_cache
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.errors import SettingsError
from videocontrolnet.scenes.kinds import BUILDERS
from videocontrolnet.scenes.raycast import Cameras, Hits, Solids, cast, first_hit, per_ray, rotate
from videocontrolnet.scenes.shading import plain_render
from videocontrolnet.scenes.world import Scene
from videocontrolnet.settings import Setting
from videocontrolnet.settings.spelling import SIZE
from videocontrolnet.shot import Camera, Motion, Shot

KINDS = tuple(BUILDERS)
SAME_SURFACE = 1e-3  # a point counts as seen if nothing stands nearer than this fraction of its distance


def generate_shot(kind: str, frames: int = 24, size: tuple[int, int] = (256, 144), seed: int = 0) -> Shot:
    """A shot of one of `KINDS`, numbered from 1. `size` is (width, height).

    Frame t is the same whatever the length, except that a dolly's zoom and the cut are fitted to the length.
    """
    frames, seed = Setting("frames", int).accepted(frames, "frames"), Setting("seed", int).accepted(seed, "seed")
    size = Setting("size", tuple[int, int], spelling=SIZE).accepted(size, "size")
    if kind not in KINDS:
        raise SettingsError(f"There is no generated shot called {kind!r}; choose from {', '.join(KINDS)}.")
    if frames < 1 or min(size) < 1:
        raise SettingsError(f"A generated shot needs a positive length and size, not {frames} frames of {size}.")
    return _GeneratedShot(kind, frames, size, seed)


class _View(NamedTuple):
    solids: Solids
    camera: Cameras
    rays: Tensor
    hits: Hits


class SceneShot(Shot):
    """Any Scene as a Shot. The object index is the body's place in the scene, counted from 1."""

    passes = frozenset({"depth", "normal", "colour", "object_index"})

    def __init__(self, scene: Scene, frames: int, size: tuple[int, int], name: str = "scene") -> None:
        self.name, self.numbers, self.size = name, tuple(range(1, frames + 1)), size
        self._scene = scene
        self._owners = torch.tensor([scene.owners()])
        self._view = lru_cache(maxsize=4)(self._cast)

    def forward(self, t: int) -> Motion:
        return self._motion(t, t + 1)

    def backward(self, t: int) -> Motion:
        return self._motion(t, t - 1)

    def cut(self, t: int) -> bool:
        return t in self._scene.cuts

    def depth(self, t: int) -> Tensor:
        return self._picture(self._view(t).hits.distance)

    def normal(self, t: int) -> Tensor:
        _, camera, _, hits = self._view(t)
        return self._picture(hits.normal @ camera.rotation * hits.surface[..., None])

    def colour(self, t: int) -> Tensor:
        solids, _, rays, hits = self._view(t)
        palette = [colorsys.hsv_to_rgb((0.25 + 0.382 * k) % 1, 0.65, 0.5) for k in range(len(self._scene.bodies))]
        pixel = 1 / (self._scene.focal * self.size[0])
        return self._picture(plain_render(solids, hits, rays, torch.tensor(palette)[self._owners], pixel))

    def object_index(self, t: int) -> Tensor:
        hits = self._view(t).hits
        return self._picture((per_ray(self._owners, hits.part) + 1) * hits.surface).int()

    def camera(self, t: int) -> Camera:
        width, height = self.size
        focal = self._scene.focal * width
        intrinsics = torch.tensor([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        return Camera(intrinsics, torch.from_numpy(self._scene.camera(t)))

    def _stage(self, t: int) -> tuple[Solids, Cameras]:
        if not 0 <= t < len(self):
            raise IndexError(f"{self.name} has no frame at t = {t}")
        return Solids.of([self._scene.parts_at(t)]), Cameras.of([self._scene.camera(t)], [self._scene.focal])

    def _cast(self, t: int) -> _View:
        solids, camera = self._stage(t)
        rays = camera.rays(self.size)
        return _View(solids, camera, rays, cast(solids, camera.eye, rays))

    def _motion(self, t: int, other: int) -> Motion:
        width, height = self.size
        if self.cut(min(t, other)):
            return Motion(torch.zeros(2, height, width), torch.zeros(height, width, dtype=torch.bool))
        view = self._view(t)
        solids, camera = self._stage(other)
        sight = _sight_lines(view, solids, camera)
        before, _ = self._project(_sight_lines(view, view.solids, view.camera), view.camera)
        after, in_front = self._project(sight, camera)
        nearest, _ = first_hit(solids, camera.eye, sight)
        unhidden = torch.where(view.hits.surface, nearest > 1 - SAME_SURFACE, nearest.isinf())
        inside = (after.abs() <= torch.tensor(self.size) / 2).all(-1)
        return Motion(self._picture(after - before), self._picture(unhidden & inside & in_front))

    def _project(self, sight: Tensor, camera: Cameras) -> tuple[Tensor, Tensor]:
        """Pixels from the picture's middle, and whether the point is before the camera."""
        local = sight @ camera.rotation
        return local[..., :2] / local[..., 2:].clamp(min=1e-3) * self._scene.focal * self.size[0], local[..., 2] > 1e-3

    def _picture(self, values: Tensor) -> Tensor:
        """[1,P] to [H,W], or [1,P,C] to [C,H,W]."""
        return values[0].movedim(0, -1).unflatten(-1, self.size[::-1]).contiguous()


class _GeneratedShot(SceneShot):
    """Pickled as its recipe, so that it can be sent to another process."""

    def __init__(self, kind: str, frames: int, size: tuple[int, int], seed: int) -> None:
        super().__init__(BUILDERS[kind](Random(seed), frames), frames, size, f"generated-{kind}-{seed}")
        self._recipe = (kind, frames, size, seed)

    def __reduce__(self) -> tuple[object, ...]:
        return generate_shot, self._recipe


def _sight_lines(view: _View, solids: Solids, camera: Cameras) -> Tensor:
    """From another frame's camera to where that frame has the points of this view. The sky is infinitely far."""
    hits = view.hits
    point = rotate(per_ray(solids.rotation, hits.part), hits.local_point) + per_ray(solids.centre, hits.part)
    return torch.where(hits.surface[..., None], point - camera.eye[:, None], view.rays)
