"""Shots in which every point's place is known in every frame."""

import math

import numpy as np
import torch

from videocontrolnet.geometry.reprojection import camera_matrix
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.scenes import props
from videocontrolnet.scenes.generated import SceneShot
from videocontrolnet.scenes.world import Body, Part, Scene, Shape, fixed, look_at, polar, pose
from videocontrolnet.shot import Motion, Shot, Surface

SIZE = (96, 54)
TRIPOD = fixed(look_at((0, -9, 2.2), (0, 0, 1)))
CAR = [Part(Shape.BOX, (1.1, 0.5, 0.3), pose((0, 0, 0.6))), Part(Shape.BALL, (0.6, 0.45, 0.5), pose((-0.3, 0, 1)))]
JUG = [props.standing(Shape.CYLINDER, 1.8, 1.8, 3), Part(Shape.BALL, (1, 1, 1), pose((1.8, 0, 2)))]


class Wall(Shot):
    """A patterned wall that slides by `step` pixels a frame and grows by `zoom`, under a light that may change."""

    name, passes = "wall", frozenset({"depth", "colour"})

    def __init__(self, frames, step=(0.0, 0.0), zoom=1.0, light=lambda t, xy: 1.0, size=(64, 40)):
        self.numbers, self.size = tuple(range(1, frames + 1)), size
        self.step, self.zoom, self.light = torch.tensor(step)[:, None, None], zoom, light
        self.xy = pixel_grid(size[1], size[0]) - (torch.tensor(size)[:, None, None] - 1) / 2

    def placed(self, points, t):
        return points * self.zoom**t + t * self.step

    def points(self, t):
        return (self.xy - t * self.step) / self.zoom**t

    def colour(self, t):
        x, y = self.points(t)
        pattern = torch.stack([(0.9 * x).sin(), (0.7 * y).sin(), (0.4 * (x + y)).sin()])
        return (0.5 + 0.3 * pattern) * self.light(t, self.xy)

    def depth(self, t):
        return torch.full(self.size[::-1], 5 / self.zoom**t)

    def forward(self, t):
        return self._motion(t, t + 1)

    def backward(self, t):
        return self._motion(t, t - 1)

    def _motion(self, t, other):
        target = self.placed(self.points(t), other)
        return Motion(target - self.xy, (target.abs() <= torch.tensor(self.size)[:, None, None] / 2).all(0))


class Flag(Wall):
    """A wall that ripples, as no rigid body can. With `cut`, it has surface passes and a cut in the middle."""

    def __init__(self, frames, cut=False):
        super().__init__(frames)
        self._cut = frames // 2 if cut else None
        self.passes |= {"surface"} if cut else set()

    def placed(self, points, t):
        return torch.stack([points[0] + 0.3 * t, points[1] + self._wave(points[0], t)])

    def points(self, t):
        x = self.xy[0] - 0.3 * t
        return torch.stack([x, self.xy[1] - self._wave(x, t)])

    def surface(self, t):
        x, y = self.points(t)
        return Surface(0.5 + torch.stack([x, y, 0 * x]) / 128, torch.full_like(x, 77, dtype=torch.int32))

    def cut(self, t):
        return t == self._cut

    def _motion(self, t, other):
        flow, visible = super()._motion(t, other)
        return Motion(0 * flow, visible & False) if self.cut(min(t, other)) else Motion(flow, visible)

    def _wave(self, x, t):
        return 2.5 * (0.15 * x + 0.3 * t).sin()


class Staged(SceneShot):
    """Ground with `bodies` on it, which have the Object Indices 2, 3 and so on. The shot may keep facts to itself."""

    def __init__(self, bodies, frames, camera=TRIPOD, size=SIZE, cuts=(), index=True, posed=True):
        ground = Body(props.ground(), fixed(pose()))
        super().__init__(Scene([ground, *bodies], camera, cuts=frozenset(cuts)), frames, size)
        self.passes -= set() if index else {"object_index"}
        self._posed = posed

    def camera(self, t):
        camera = super().camera(t)
        return camera if self._posed else type(camera)(camera.intrinsics)

    def local_points(self, t):
        """[3,H,W] where each pixel's point is on its own body; far away on the sky."""
        depth = self.depth(t).clamp_max(1e3).double()
        points = torch.cat([pixel_grid(*depth.shape) * depth, depth[None], torch.ones_like(depth)[None]])
        poses = torch.from_numpy(np.stack([np.eye(4), *(body.path(t) for body in self._scene.bodies)]))
        moves = (camera_matrix(super().camera(t)) @ poses).inverse()[self.object_index(t).long()]
        return torch.einsum("hwij,jhw->ihw", moves, points)[:3].float()


def standing(position, half_width=0.1, height=3.0):
    return Body([props.standing(Shape.BOX, half_width, 0.1, height)], fixed(pose(position)))


def driving(x):
    """A car whose place along the road is a function of the frame."""
    return Body(CAR, lambda t: pose((x(t), 0, 0)))


def orbit(frames):
    return lambda t: look_at(polar(9, math.tau * t / frames, 3), (0, 0, 1.4))
