"""Reading a shot's frames as views."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.edges import creases, differences, dilate, distance_to, erode, laplacian, silhouettes
from videocontrolnet.geometry.reprojection import reproject, rescaling
from videocontrolnet.geometry.warping import blur, pixel_grid
from videocontrolnet.readers.cache import Cache
from videocontrolnet.shot import Motion, Shot
from videocontrolnet.surfaces.bodies import LOOSE, SKY, SLOTS, WORLD, Bodies, moves, rows_by_slot
from videocontrolnet.surfaces.rigid_fit import SPEED_SHARE, TOLERANCE
from videocontrolnet.surfaces.segmentation import ESTIMATED, GROSS, mixed
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.view import Passes, View

MOTION_EDGE = 1.5e-3  # picture widths a frame: a jump in flow that stands for a silhouette where depth cannot
SLIP = 0.3  # pixels by which exact flow, once chained, may miss a rigid body's point
HORIZON = 0.15  # of the mean inverse depth: the two sides of an edge so far away never move apart
STRAY = 0.7  # a pixel among this share of still ones is still too, whatever its flow
KEPT_PIXELS = 8_000_000


class Step(NamedTuple):
    """A frame's motion to a neighbour, as a batch of one."""

    flow: Tensor  # [1,2,H,W]
    visible: Tensor  # [1,1,H,W]


class Views:
    """Every stride-th pixel of a shot. The latest views are kept, and several threads may ask for them."""

    def __init__(
        self,
        shot: Shot,
        bodies: Bodies,
        band: float,
        stride: int = 1,
        device: torch.device | str = "cpu",
        colour: bool = False,
        alpha: bool = False,
    ) -> None:
        """Clearance is measured up to `band` picture widths. Without `alpha` every view is opaque."""
        self.shot, self.bodies, self.stride, self.device = shot, bodies, stride, torch.device(device)
        self._colour, self._alpha, self._thin = colour, alpha and "alpha" in shot.passes, shot.thinned(stride)
        self.size, self._reach = self._thin.size, band * self._thin.size[0]
        self.capacity = min(max(KEPT_PIXELS // (self.size[0] * self.size[1]), 3), 128)
        self._ratio = (
            1 if isinstance(shot, Survey) else int(bodies.stride)
        ) / stride  # our pixels for each of the thumbnail's
        self.slip = SLIP if shot.exact_flow else math.inf
        self._views = Cache(self._read, self.capacity)

    def __getitem__(self, t: int) -> View:
        return self._views(t)

    def step(self, t: int, other: int) -> Step:
        motion: Motion = self._thin.forward(t) if other > t else self._thin.backward(t)
        return Step(motion.flow[None].to(self.device), motion.visible[None, None].to(self.device))

    def deforming(self, first: int, last: int) -> bool:
        """Whether any of those frames, both included, shows something that only chained flow can follow."""
        return bool(self.bodies.deforming[first : last + 1].any())

    def moving(self, t: int) -> bool:
        """Whether the frame shows anything but its world and sky."""
        return self.deforming(t, t) or bool((self.bodies.ids[t, SKY + 1 :] >= 0).any())

    @cached_property
    def one_world(self) -> bool:
        """Whether the camera relates every frame to every other, across cuts too."""
        return len(self.bodies.ids[:, WORLD].unique()) == 1

    @cached_property
    def _grid(self) -> Tensor:
        return pixel_grid(*self.size[::-1], self.device)[None]

    def passes(self, t: int, stride: int = 1) -> Passes:
        """A frame at any stride, without what finding its points takes."""
        shot = self.shot
        ones = torch.ones(1, 1, *(-(-side // stride) for side in shot.size[::-1]), device=self.device)
        depth = self._field(shot.depth(t), stride) if shot.solid else ones
        alpha = self._field(shot.alpha(t), stride) if self._alpha else ones
        colour = self._field(shot.colour(t), stride) if self._colour else ones[:, :0]
        index = self._field(shot.object_index(t), stride) if "object_index" in shot.passes else 0 * ones
        return Passes(1 / depth, index, silhouettes(depth) | differences(index), alpha, colour)

    def _read(self, t: int) -> View:
        shot, stride, passes = self.shot, self.stride, self.passes(t, self.stride)
        near, zeros = passes.near, torch.zeros_like(passes.near)
        other = next((u for u in (t + 1, t - 1) if 0 <= u < len(shot) and not shot.cut(min(t, u))), None)
        rim = passes.rim
        if shot.exact_flow and not shot.solid and other is not None:
            rim = rim | (laplacian(self.step(t, other).flow).abs_().amax(1, keepdim=True) > MOTION_EDGE * self.size[0])
        edges = rim | creases(near)
        slot, rigid = torch.where(near > 0, WORLD, SKY), zeros == 0
        if self.bodies.ids[t, WORLD] < 0:
            slot, rigid = torch.full_like(slot, SLOTS), ~rigid
        elif other is not None and self.moving(t):
            slot, rigid = self._assign(t, other, near, edges)
        rest = [self._field(part, stride) for part in shot.surface(t)] if "surface" in shot.passes else [zeros[:, :0]]
        return View(
            near=near,
            rim=rim,
            alpha=passes.alpha,
            colour=passes.colour,
            object=passes.object,
            slot=slot.byte(),
            rigid=rigid,
            ids=self.bodies.ids[t, None].to(self.device),
            poses=self._poses(t).to(self.device),
            clearance=distance_to(edges & (dilate(near, 1) > HORIZON * near.mean()), self._reach),
            rest=torch.cat(rest, 1),
        )

    def _field(self, field: Tensor, stride: int) -> Tensor:
        thin = field[..., ::stride, ::stride]
        return thin.reshape(1, -1, *thin.shape[-2:]).to(self.device, torch.float32).contiguous()

    def _poses(self, t: int) -> Tensor:
        return rescaling(self._ratio) @ self.bodies.poses[t, None]

    def _assign(self, t: int, other: int, near: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's slot, from those that the thumbnail has around it, and whether its flow fits that body's."""
        flow, ids = self.step(t, other).flow, self.bodies.ids
        table = moves(ids[t, None], self._poses(t), ids[other, None], self._poses(other)).to(self.device)
        tolerance = TOLERANCE * self.size[0] + SPEED_SHARE * flow.abs().amax(1, keepdim=True)
        tolerance *= 1.5 if self.shot.exact_flow else ESTIMATED

        def miss(slot: Tensor) -> Tensor:
            moved = reproject(rows_by_slot(table, slot), self._grid, near)[0]
            return (moved - self._grid - flow).abs_().amax(1, keepdim=True) / tolerance

        own, *around = self._candidates(t)
        leaving = rows_by_slot(table, own)[:, 2, 2:3] == 0  # the other frame does not show the body
        slot, least = own, miss(own).masked_fill_(leaving, 0)
        for candidate in (torch.zeros_like(own), *around):
            missed = miss(candidate)
            slot, least = candidate.where((least > 1) & (missed < least), slot), least.minimum(missed)
        rigid = (least < torch.where(edges | mixed(flow), GROSS, 1)) | (not self.deforming(t, t))
        rigid |= (around[0] == WORLD) & (blur(rigid.float(), 2) > STRAY)
        nearly = torch.where(slot > SKY, slot, around[0])
        return slot.where(rigid, nearly).masked_fill_(near == 0, SKY), rigid | (near == 0)

    def _candidates(self, t: int) -> Tensor:
        """[3,1,1,H,W] the thumbnail's slot, and the first and the last moving body around it."""
        slots = self.bodies.slots[t].long()
        moving = (slots > SKY) & (slots != LOOSE)
        first, last = erode(slots.where(moving, LOOSE), 2), dilate(slots * moving, 2)
        planes = torch.stack([slots * moving, first * (first != LOOSE), last]).to(self.device)
        x, y = (self._grid[0] / self._ratio).round().long()
        return F.pad(planes, (0, 1, 0, 1))[:, None, None, y, x]
