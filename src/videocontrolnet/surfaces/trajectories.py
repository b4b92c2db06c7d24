"""Rigid bodies while they are being found. Positions are in picture widths, as in `rigid_fit`."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.geometry.reprojection import camera_matrix, rescaling
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.surfaces.bodies import LOOSE, SKY, SLOTS, Bodies
from videocontrolnet.surfaces.rigid_fit import Array, Matches
from videocontrolnet.surfaces.survey import Survey

APART = 0.08  # the share of inverse depth between neighbours that do not touch


@dataclass(eq=False)
class Body:
    id: int
    index: int  # its Object Index
    poses: dict[int, Array] = field(default_factory=dict)  # [4,4] by t, from the body to that frame's points


class Thumbnail:
    """One frame of a survey as a list of points."""

    def __init__(self, survey: Survey, t: int) -> None:
        self.t, self.shape, self._survey = t, survey.size[::-1], survey
        self._to_widths = np.diag([1 / self.shape[1]] * 2 + [1, 1])

    @cached_property
    def points(self) -> Array:
        """[N,4]"""
        planes = np.ones((4, *self.shape))
        planes[:2], planes[3] = pixel_grid(*self.shape).numpy() / self.shape[1], 1 / self._survey.depth(self.t).numpy()
        return planes.reshape(4, -1).T

    @cached_property
    def index(self) -> NDArray[np.int64]:
        """[N] Object Index."""
        if "object_index" not in self._survey.passes:
            return np.zeros(len(self.points), np.int64)
        return self._survey.object_index(self.t).numpy().ravel().astype(np.int64)

    @cached_property
    def sky(self) -> NDArray[np.bool_]:
        return self.points[:, 3] == 0

    @cached_property
    def lens(self) -> Array:
        """[4,4] from camera axes to points: the shot's, or else a lens as long as the picture is wide."""
        (height, width), camera, lens = self.shape, self._survey.camera(self.t), np.eye(4)
        usual = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
        lens[:3, :3] = camera.intrinsics.numpy() if camera else usual
        return self._to_widths @ lens

    @cached_property
    def camera(self) -> Array:
        """[4,4] from the world to points, for a shot that knows it."""
        matrix = camera_matrix(self._survey.camera(self.t))
        assert matrix is not None
        return self._to_widths @ matrix.numpy()

    def groups(self, mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        """[N] a number for each part of a mask that is one object, with no jump in depth."""
        mask, index, near = (field.reshape(self.shape) for field in (mask, self.index, self.points[:, 3]))
        linked = np.zeros((2 * self.shape[0] - 1, 2 * self.shape[1] - 1), np.uint8)  # pixels, with links between
        linked[::2, ::2] = mask
        for links, a, b in (
            (linked[::2, 1::2], np.s_[:, 1:], np.s_[:, :-1]),
            (linked[1::2, ::2], np.s_[1:], np.s_[:-1]),
        ):
            links[:] = mask[a] & mask[b] & (index[a] == index[b]) & (np.abs(near[a] - near[b]) < APART * near[a])
        return cv2.connectedComponents(linked, connectivity=4)[1][::2, ::2].ravel().astype(np.intp)

    def matches(self, flow: Tensor | None, arrival: Tensor | None = None) -> Matches:
        targets = self.points.T[:3].copy()
        if flow is not None:
            targets[:2] += flow.numpy().reshape(2, -1).astype(np.float64) / self.shape[1]
        targets[2] = np.nan if arrival is None else arrival.numpy().ravel()
        return Matches(self.points, targets.T)


class Trajectories:
    """Each frame's bodies by slot, with its world first, and the slot of each of its pixels."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.bodies: list[list[Body | None]] = []
        self.slots = np.zeros((len(survey), survey.size[0] * survey.size[1]), np.uint8)
        self._deforming = np.zeros(len(survey), bool)

    def add(self, t: int, bodies: list[Body], slots: NDArray[np.uint8], deforming: bool) -> None:
        self.bodies.append([*bodies, *[None] * (SLOTS - len(bodies))])
        self.slots[t], self._deforming[t] = slots, deforming

    def world(self, t: int) -> Body:
        world = self.bodies[t][0]
        assert world is not None
        return world

    def moving(self) -> list[Body]:
        """All but the worlds and their skies, in order of appearance."""
        return list(dict.fromkeys(body for bodies in self.bodies for body in bodies[SKY + 1 :] if body))

    def times(self, body: Body) -> list[int]:
        """The frames that show the body, in order."""
        return [t for t in sorted(body.poses) if body in self.bodies[t]]

    def pixels(self, body: Body, t: int) -> NDArray[np.bool_]:
        return self.slots[t] == self.bodies[t].index(body)

    def drop(self, body: Body) -> None:
        for t in self.times(body):
            self.slots[t][self.pixels(body, t)], self._deforming[t] = LOOSE, True
            self.bodies[t][self.bodies[t].index(body)] = None

    def packed(self) -> Bodies:
        survey = self.survey
        ids = torch.tensor([[body.id if body else -1 for body in bodies] for bodies in self.bodies])
        poses = np.tile(np.eye(4), (*ids.shape, 1, 1))
        for t, slot in (ids >= 0).nonzero().tolist():
            poses[t, slot] = self.bodies[t][slot].poses[t]
        slots = torch.from_numpy(self.slots).view(-1, *survey.size[::-1])
        in_pixels = rescaling(survey.size[0]) @ torch.from_numpy(poses)
        return Bodies(ids, in_pixels, slots, torch.from_numpy(self._deforming), torch.tensor(survey.stride))
