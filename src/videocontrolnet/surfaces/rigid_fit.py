"""Fitting the 4x4 by which a rigid body's points move from one frame to the next (see `geometry.reprojection`)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]

POINTS = 400  # that a fit looks at
TRIALS, SAMPLE, NEIGHBOURS = 24, 6, 20
LEAST = 8  # points that a fit needs
TOLERANCE = 2e-4  # of the picture's width, by which a body's flow may miss
SPEED_SHARE = 0.005  # of the flow, added to that
DEPTH_WEIGHT = 0.3  # picture widths that an error of the whole depth counts as
RIGID_WEIGHT = 0.02  # of the prior that a body keeps its shape, beside 1 for a point
GUESS_WEIGHT = 0.1  # and that it keeps its course
TWISTS = np.zeros((6, 4, 4))  # the generators of rotation and translation
TWISTS[range(3), [1, 2, 0], [2, 0, 1]], TWISTS[range(3), [2, 0, 1], [1, 2, 0]] = -1, 1
TWISTS[range(3, 6), range(3), 3] = 1


class Matches(NamedTuple):
    """Points of one frame, and where they are in the next. Positions are in picture widths."""

    points: Array  # [N,4] x, y, 1, near
    targets: Array  # [N,3] x, y, near; the last is NaN where it is not known

    def at(self, index: NDArray[np.intp] | NDArray[np.bool_]) -> "Matches":
        return Matches(self.points[index], self.targets[index])

    def misses(self, moves: Array) -> Array:
        """[...,N] how far moves [...,4,4] put each point from its target, in tolerances."""
        moved = moves[..., :3, :] @ self.points.T
        gaps = np.abs(moved[..., :2, :] / np.maximum(moved[..., 2:, :], 1e-9) - self.targets.T[:2]).max(-2)
        return gaps / (TOLERANCE + SPEED_SHARE * np.abs(self.targets[:, :2] - self.points[:, :2]).max(1))


def fit_move(
    matches: Matches, guess: Array, lens: Array, votes: Array | None = None, slack: float = 0.2
) -> Array | None:
    """[4,4] the move that most of the points make, by RANSAC, or None if too few agree.

    A flat or small body leaves part of the matrix open. That part is taken from the nearest move that keeps the body's
    shape, as far as `lens` [4,4], from camera axes to points, tells it. That move is itself taken if it misses by
    no more than `slack` tolerances more, since it drifts less along a chain.
    """
    inner = matches.targets[:, 2] > 0  # beside a silhouette, flow is less exact too
    chosen = np.flatnonzero(inner if inner.sum() >= 3 * LEAST else np.ones_like(inner))
    if len(chosen) < LEAST:
        return None
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), POINTS)).astype(np.intp)]
    matches, votes = matches.at(chosen), np.ones(len(chosen)) if votes is None else votes[chosen]
    move = guess
    if np.average(matches.misses(move) < 1, weights=votes) < 0.9:
        samples = _Problem.of(matches.at(_samples(matches, votes)), lens)
        trials = np.concatenate([guess[None], _solve(samples, guess)])
        move = trials[np.argmax(np.maximum(0, 1 - matches.misses(trials) / 2) @ votes)]
    fitted = np.zeros(len(chosen), bool)
    for bound in (3, 1.5, 1, 0.4):
        close = matches.misses(move) < bound
        if np.count_nonzero(close) >= LEAST and (close != fitted).any():
            inliers, fitted = matches.at(close), close
            _forget_odd_depths(inliers, move)
            problem = _Problem.of(inliers, lens)
            move = _solve(problem, rigid := _solve_rigid(problem, guess, lens))
            as_rigid, as_free = _median(inliers.misses(np.stack([rigid, move])).T)
            move = rigid if as_rigid < as_free + slack else move
    sound = np.count_nonzero(matches.misses(move) < 1) >= LEAST and 0.1 < np.linalg.det(move) < 10
    return move if sound else None


def to_space(points: Array, lens: Array) -> Array:
    """[...,3] in camera axes, of points [...,4] that are not sky."""
    return (points / points[..., 3:]) @ np.linalg.inv(lens)[:3].T


def procrustes(before: Array, after: Array) -> Array:
    """[4,4] the rotation and translation that best take points [N,3] to others (Kabsch 1976)."""
    start, end, move = before.sum(0) / len(before), after.sum(0) / len(after), np.eye(4)
    left, _, right = np.linalg.svd((after - end).T @ (before - start))
    left[:, 2] *= np.linalg.det(left @ right)
    move[:3, :3] = left @ right
    move[:3, 3] = end - move[:3, :3] @ start
    return move


def _samples(matches: Matches, votes: Array) -> NDArray[np.intp]:
    """[TRIALS,SAMPLE] half from anywhere, and half from around one point each, which suits a body among others."""
    random = np.random.default_rng(0)
    picks = random.choice(len(votes), (TRIALS, SAMPLE), p=votes / votes.sum())
    xy = matches.points[:, :2]
    around = np.abs(xy[picks[::2, :1]] - xy).sum(-1).argsort(1, kind="stable")[:, :NEIGHBOURS]
    picks[::2] = random.permuted(around, axis=1)[:, :SAMPLE]
    return picks


def _forget_odd_depths(matches: Matches, move: Array) -> None:
    """Flow does not show that something has appeared in front of a point."""
    ratio = matches.targets[:, 2] * (matches.points @ move[2]) / np.maximum(matches.points[:, 3], 1e-30)
    if (ratio > 0).any():
        off = np.abs(ratio / _median(ratio[ratio > 0]) - 1)
        matches.targets[off > max(1e-4, 5 * float(_median(off[ratio > 0]))), 2] = np.nan


class _Problem(NamedTuple):
    """Matches [...,N] as linear equations in a move."""

    points: Array
    frame: Array  # see `_frame`
    system: Array
    wanted: Array

    @classmethod
    def of(cls, matches: Matches, lens: Array) -> "_Problem":
        return cls(matches.points, _frame(matches.points, lens), *_equations(*matches))


def _solve_rigid(problem: _Problem, guess: Array, lens: Array) -> Array:
    """[4,4] the least-squares move that keeps the body's shape, by Gauss-Newton. What is left open stays as guessed."""
    _, frame, system, wanted = problem
    if not len(frame):
        return guess
    unlens, before = np.linalg.inv(lens), to_space(frame, lens)
    guessed = to_space(frame @ guess.T, lens)
    prior = _equations(frame, _targets(frame, guess))
    system, wanted = np.vstack([system, GUESS_WEIGHT * prior[0]]), np.vstack([wanted, GUESS_WEIGHT * prior[1]])
    move = procrustes(before, guessed)
    for _ in range(2):
        basis = (lens @ TWISTS @ move @ unlens)[:, :3].reshape(6, 12).T
        twist = np.linalg.lstsq(system @ basis, wanted[:, 0] - system @ (lens @ move @ unlens)[:3].ravel())[0]
        step = (np.eye(4) + np.tensordot(twist, TWISTS, 1)) @ move
        move = procrustes(before, before @ step[:3, :3].T + step[:3, 3])
    return lens @ move @ unlens


def _solve(problem: _Problem, prior: Array) -> Array:
    """[...,4,4] the least-squares move, by the direct linear transform."""
    points, frame, system, wanted = problem
    across = system.swapaxes(-1, -2)
    more, more_wanted = (RIGID_WEIGHT * part for part in _equations(frame, _targets(frame, prior)))
    ridge = np.tile([1, 1, 1, (points[..., 3].mean() or 1) ** 2], 3) * 1e-10
    ridge[10] += not len(frame)  # with no depth, positions leave the scale open
    normal = across @ system + more.T @ more + np.diag(ridge)
    pull = across @ wanted + more.T @ more_wanted + (ridge * prior[:3].ravel())[:, None]
    rows = np.linalg.solve(normal, pull).reshape(*points.shape[:-2], 3, 4)
    return np.concatenate([rows, np.broadcast_to([0.0, 0, 0, 1], (*points.shape[:-2], 1, 4))], -2)


def _frame(points: Array, lens: Array) -> Array:
    """[6,4] points around a body, along each axis, which settle a whole move. None for the sky."""
    if not len(space := to_space(points[points[..., 3] > 0], lens)):
        return np.empty((0, 4))
    middle = _median(space)
    size = min(max(_median(np.linalg.norm(space - middle, axis=1)), 0.02 * middle[2]), 0.3 * middle[2])
    around = np.column_stack([middle + size * np.vstack([np.eye(3), -np.eye(3)]), np.ones(6)]) @ lens.T
    return around / around[:, 2:3]


def _median(values: Array) -> Any:
    """Along the first axis. On so few values, NumPy's own spends most of its time on checks."""
    ordered = np.sort(values, 0)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _targets(points: Array, move: Array) -> Array:
    moved = points @ move.T
    return moved[:, [0, 1, 3]] / moved[:, 2:3]


def _equations(points: Array, targets: Array) -> tuple[Array, Array]:
    """[...,3N,12] and [...,3N,1]: each point's equations for x, y and depth in the matrix's first three rows."""
    zero, known = np.zeros_like(points), targets[..., 2:] > 0
    for_x = np.concatenate([points, zero, -targets[..., :1] * points], -1)
    for_y = np.concatenate([zero, points, -targets[..., 1:2] * points], -1)
    for_depth = np.concatenate([zero, zero, DEPTH_WEIGHT * known * points], -1)
    ratio = DEPTH_WEIGHT * known * points[..., 3:] / np.where(known, targets[..., 2:], 1)
    return np.concatenate([for_x, for_y, for_depth], -2), np.concatenate([0 * ratio, 0 * ratio, ratio], -2)
