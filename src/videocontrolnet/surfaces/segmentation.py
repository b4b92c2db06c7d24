"""Finding a shot's rigid bodies on its thumbnail, by grouping the pixels that move together."""

from collections.abc import Sequence
from itertools import count

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.geometry.edges import creases, laplacian, silhouettes
from videocontrolnet.progress import Progress, Report
from videocontrolnet.readers.fields import SQUARE
from videocontrolnet.shot import Shot
from videocontrolnet.surfaces.batching import batch_for, batches
from videocontrolnet.surfaces.bodies import LOOSE, SKY, SLOTS, WORLD, Bodies
from videocontrolnet.surfaces.reidentification import join_returning, mark_resting
from videocontrolnet.surfaces.rigid_fit import TOLERANCE, Array, Matches, fit_move
from videocontrolnet.surfaces.survey import Survey
from videocontrolnet.surfaces.trajectories import Body, Thumbnail, Trajectories

SMALLEST = 16  # pixels that make a new body
GLIMPSE = 2  # pixels that show a nearly hidden body to be on its course
WHOLE = 0.2  # the share of a group that must move as one, or else it is something that bends
ATTEMPTS = 4  # at new bodies, in one frame
SHORTEST = 3  # frames; a body that lasts less is a piece of something that bends
LOYALTY = 4  # the extra votes for the world's move of a point that was still a frame ago
GROSS = 10  # tolerances by which flow must miss beside a silhouette, where renderers mix it
ESTIMATED = 25  # tolerances by which estimated flow may miss
TOGETHER = 3  # loose pixels side by side that are no mere noise
SCATTERED = 3e-3  # the share of a frame from which even single loose pixels are worth chaining flow for


def find_bodies(survey: Survey, report: Report) -> Bodies:
    if not survey.solid or not (survey.exact_flow or _posed(survey)):
        shape = (len(survey), SLOTS)
        poses, slots = torch.eye(4).double().expand(*shape, 4, 4), torch.zeros(len(survey), 1, 1, dtype=torch.uint8)
        deforming = torch.ones(len(survey), dtype=torch.bool)
        return Bodies(torch.full(shape, -1), poses, slots + LOOSE, deforming, torch.tensor(survey.stride))
    segmenter = _Segmenter(survey)
    for times in batches(range(len(survey)), batch_for(survey.size, torch.device("cpu"))):
        report(Progress("Tracking", times[0], len(survey)))
        for t, doubtful in zip(times, _doubtful(survey, times), strict=True):
            segmenter.advance(t, doubtful)
    found = segmenter.found
    for body in [body for body in found.moving() if len(body.poses) < min(SHORTEST, len(survey))]:
        found.drop(body)
    join_returning(found)
    mark_resting(found)
    report(Progress("Tracking", len(survey), len(survey)))
    return found.packed()


def mixed(flow: Tensor) -> Tensor:
    """[B,1,H,W] where flow [B,2,H,W] bends within a pixel, so that a renderer's average over it is no point's own."""
    return laplacian(flow).abs_().amax(1, keepdim=True) > 4 * TOLERANCE * flow.shape[-1]


def neighbour(shot: Shot, t: int) -> int:
    """The frame by whose motion t is labelled: the next, or in a take's last the one before, or else t itself."""
    return next((other for other in (t + 1, t - 1) if 0 <= other < len(shot) and not shot.cut(min(t, other))), t)


def _doubtful(survey: Survey, times: Sequence[int]) -> NDArray[np.bool_]:
    """[B,N] where a renderer mixes the flow of two surfaces."""
    depth = torch.stack([survey.depth(t) for t in times])[:, None]
    flow = torch.stack([survey.flow(t, neighbour(survey, t) - t or 1) for t in times])
    return (silhouettes(depth) | creases(1 / depth) | mixed(flow)).flatten(1).numpy()


def _posed(survey: Survey) -> bool:
    return all((camera := survey.camera(t)) and camera.to_world is not None for t in range(len(survey)))


def _deforming(slots: NDArray[np.uint8], doubtful: NDArray[np.bool_], flow: Array) -> bool:
    """From a frame's slots [H,W] and flow [H,W,2]. An outline's flow may be any mix of that on its two sides."""
    loose = slots == LOOSE
    if (loose & doubtful).any():
        least = cv2.erode(np.where(loose[..., None], np.inf, flow), SQUARE)
        most = cv2.dilate(np.where(loose[..., None], -np.inf, flow), SQUARE)
        mix = ((flow > least - GROSS * TOLERANCE) & (flow < most + GROSS * TOLERANCE)).all(-1)
        loose &= ~(doubtful & mix)
    together = cv2.boxFilter(loose.view(np.uint8), -1, (3, 3), normalize=False)
    return bool(together.max() >= TOGETHER or loose.mean() > SCATTERED)


class _Segmenter:
    """Takes the frames in order. Each is labelled by the motion that leads on from it, and a take's last by its own."""

    def __init__(self, survey: Survey) -> None:
        self.found = Trajectories(survey)
        self._survey, self._posed, self._ids = survey, _posed(survey), count()
        self._slack = 1 if survey.exact_flow else ESTIMATED
        self._moves: dict[Body, Array] = {}  # that led to this frame, with the world's first
        self._world, self._sky = self._new(), self._new()

    def advance(self, t: int, doubtful: NDArray[np.bool_]) -> None:
        survey, frame = self._survey, Thumbnail(self._survey, t)
        first, last = t == 0 or survey.cut(t - 1), t + 1 == len(survey) or survey.cut(t)
        if first:
            if not self._posed:
                self._world, self._sky = self._new(), self._new()
            self._world.poses[t] = self._sky.poses[t] = frame.camera if self._posed else frame.lens
            self._moves = {self._world: np.eye(4), self._sky: np.eye(4)}
        if last:
            matches = frame.matches(survey.flow(t, -1) if not first else None)
            moves = {body: np.linalg.inv(move) for body, move in self._moves.items()}
        else:
            flow, visible = survey.forward(t)
            matches, usable = frame.matches(flow, survey.arrival(t)), visible.numpy().ravel()
            moves = self._follow(frame, matches, usable, {} if first else self._members(frame))
            if survey.exact_flow:
                self._discover(frame, matches, usable, moves)
        bodies, misses = list(moves), self._misses(frame, matches, moves)
        slots = np.where(misses[WORLD] < 1, WORLD, np.where(misses.min(0) < 1, misses.argmin(0), LOOSE))
        slots = np.where((slots == LOOSE) & doubtful & (misses.min(0) < GROSS), misses.argmin(0), slots)
        moved = (matches.targets[:, :2] - matches.points[:, :2]).astype(np.float32).reshape(*frame.shape, 2)
        deforming = not survey.exact_flow or _deforming(
            slots.reshape(frame.shape), doubtful.reshape(frame.shape), moved
        )
        self.found.add(t, bodies, slots.astype(np.uint8), deforming)
        if not last:
            self._moves = {
                body: moves[body] for slot, body in enumerate(bodies) if slot <= SKY or (slots == slot).any()
            }
            for body, move in self._moves.items():
                body.poses[t + 1] = move @ body.poses[t]

    def _new(self, index: int = 0) -> Body:
        return Body(next(self._ids), index)

    def _members(self, frame: Thumbnail) -> dict[Body, NDArray[np.bool_]]:
        """The pixels that each body has brought to this frame, by the motion that leads back."""
        back = {body: np.linalg.inv(move) for body, move in self._moves.items()}
        misses = self._misses(frame, frame.matches(self._survey.flow(frame.t, -1)), back)
        return {body: (misses[slot] < 1) & (misses.argmin(0) == slot) for slot, body in enumerate(back)}

    def _follow(
        self,
        frame: Thumbnail,
        matches: Matches,
        usable: NDArray[np.bool_],
        members: dict[Body, NDArray[np.bool_]],
    ) -> dict[Body, Array]:
        """The next move of the world, and of each body that still moves as one and unlike the world."""
        world = self._world
        if self._posed:
            move = Thumbnail(self._survey, frame.t + 1).camera @ np.linalg.inv(frame.camera)
        else:
            near = matches.points[:, 3]
            votes = (1 + LOYALTY * members.get(world, 0)) / (1 + near / (near.mean() or 1))
            solid = usable & ~frame.sky
            fitted = fit_move(matches.at(solid), self._moves[world], frame.lens, votes[solid], slack=0)
            move = self._moves[world] if fitted is None else fitted
        moves, still = {world: move, self._sky: move}, matches.misses(move) < 1
        if not self._posed and (sky := usable & frame.sky).any() and still[sky].mean() < 0.9:
            fitted = fit_move(matches.at(sky), self._moves[self._sky], frame.lens)
            moves[self._sky] = move if fitted is None else fitted
        for body in list(members)[SKY + 1 :]:
            own = members[body] & usable
            fitted = fit_move(matches.at(own), self._moves[body], frame.lens)
            if fitted is None and np.count_nonzero(matches.at(own).misses(self._moves[body]) < 2) >= GLIMPSE:
                fitted = self._moves[body]
            if fitted is not None and still[own].mean() < 0.8 and np.mean(matches.at(own).misses(fitted) < 1) > WHOLE:
                moves[body] = fitted
        return moves

    def _discover(
        self, frame: Thumbnail, matches: Matches, usable: NDArray[np.bool_], moves: dict[Body, Array]
    ) -> None:
        """Add bodies for the largest connected groups of pixels that no move explains.

        What hangs on to a body is left to chained flow: limbs taken for bodies would come apart into many.
        """
        misses = self._misses(frame, matches, moves)
        moving = misses[: SKY + 1].min(0) > 2
        if np.count_nonzero(moving) < SMALLEST:
            return
        groups = frame.groups(moving)
        taken = groups[moving & (misses.min(0) < 1)]
        sizes = np.bincount(groups[moving & usable & (misses.min(0) > 2)], minlength=groups.max() + 1)
        sizes[np.bincount(taken, minlength=len(sizes)) >= SMALLEST / 2] = 0
        for name in np.argsort(-sizes, kind="stable")[: min(ATTEMPTS, SLOTS - len(moves))]:
            group = usable & moving & (groups == name)
            move = fit_move(matches.at(group), moves[self._world], frame.lens) if sizes[name] >= SMALLEST else None
            if move is not None and np.sum(matches.at(group).misses(move) < 1) >= max(SMALLEST, WHOLE * sizes[name]):
                body = self._new(int(frame.index[group][0]))
                body.poses[frame.t], moves[body] = frame.lens, move
                sizes[np.bincount(groups[matches.misses(move) < 1], minlength=len(sizes)) >= SMALLEST / 2] = 0

    def _misses(self, frame: Thumbnail, matches: Matches, moves: dict[Body, Array]) -> Array:
        """[bodies,N] in tolerances. A body but the world is of one object."""
        misses = matches.misses(np.stack(list(moves.values()))) / self._slack
        misses[SKY:][np.array([body.index for body in moves])[SKY:, None] != frame.index] = np.inf
        misses[:, frame.sky], misses[SKY] = np.inf, np.where(frame.sky, 0, np.inf)
        return misses
