"""Knowing a rigid body again where its motion does not tell: after it was wholly hidden, and while it stands still."""

import numpy as np
from numpy.linalg import inv, matrix_power
from numpy.typing import NDArray

from videocontrolnet.surfaces.rigid_fit import LEAST, Array, procrustes, to_space
from videocontrolnet.surfaces.trajectories import Body, Thumbnail, Trajectories

CANDIDATES = 6  # the bodies that were seen last, of which a new one may be the return
VIEWS, POINTS = 6, 600  # that make up a body's shape
SPAN = 48  # frames beside the gap, from which they are taken
ROUNDS = 20  # of iterative closest points (Besl and McKay 1992)
CLOSE = 1.0  # thumbnail pixels between a point and the other shape
MATCHED = 0.7  # the share of one shape's points that must be that close
STRAY = 0.5  # the share of its way by which a hidden body may leave its course
SAME_DEPTH = 0.02


def join_returning(found: Trajectories) -> None:
    """Make one body of two if the later has the shape of the earlier, about where that one was heading."""
    earlier: list[Body] = []
    for body in found.moving():
        start = found.times(body)[0]
        ends = {other: found.times(other)[-1] for other in earlier if other.index == body.index}
        gone = [other for other, end in ends.items() if end < start and found.world(end) is found.world(start)]
        fits = [(*_align(found, other, body), other) for other in sorted(gone, key=ends.__getitem__)[-CANDIDATES:]]
        share, pose, other = max(fits, key=lambda fit: fit[0], default=(0, np.eye(4), body))
        if share < MATCHED:
            earlier.append(body)
            continue
        change = inv(body.poses[start]) @ pose
        for t in found.times(body):
            other.poses[t] = body.poses[t] @ change
            found.bodies[t][found.bodies[t].index(body)] = other


def mark_resting(found: Trajectories) -> None:
    """Give a body the pixels that it has in the frames before it starts to move and after it stops."""
    for body in found.moving():
        moving = set(found.times(body))
        for t, step in [(t, step) for t in sorted(moving) for step in (1, -1) if t + step not in moving]:
            _rest(found, body, t, step)


def _rest(found: Trajectories, body: Body, edge: int, step: int) -> None:
    world, there = found.world(edge), Thumbnail(found.survey, edge)
    if edge + step in body.poses and 0 <= edge + step < len(found.bodies):  # it was followed to where it stopped
        placed = inv(world.poses[edge + step]) @ body.poses[edge + step]
    else:
        placed = inv(world.poses[edge]) @ body.poses[edge]
    near = np.where(found.pixels(body, edge), there.points[:, 3], -1).reshape(there.shape)
    for t in range(edge + step, len(found.bodies) if step > 0 else -1, step):
        if found.world(t) is not world or body in found.bodies[t] or None not in found.bodies[t]:
            return
        here, pose = Thumbnail(found.survey, t), world.poses[t] @ placed
        moved = here.points @ (body.poses[edge] @ inv(pose)).T
        moved /= np.maximum(moved[:, 2:3], 1e-9)
        x, y = np.rint(moved[:, :2] * there.shape[1]).T
        inside = (x >= 0) & (x < there.shape[1]) & (y >= 0) & (y < there.shape[0])
        seen = near[np.where(inside, y, 0).astype(int), np.where(inside, x, 0).astype(int)]
        own = inside & (np.abs(seen - moved[:, 3]) < SAME_DEPTH * seen) & (here.index == body.index)
        own &= found.slots[t] == 0
        if np.count_nonzero(own) < LEAST:
            return
        slot = found.bodies[t].index(None)
        found.bodies[t][slot], found.slots[t][own], body.poses[t] = body, slot, pose


def _align(found: Trajectories, old: Body, new: Body) -> tuple[float, Array]:
    """How well the shapes match, and the old body's pose in the new one's first frame."""
    before, after = found.times(old)[-SPAN:], found.times(new)[:SPAN]
    end, start, world = before[-1], after[0], found.world(after[0])
    frame = Thumbnail(found.survey, start)
    to_camera, to_world = inv(frame.lens) @ world.poses[start], inv(world.poses[end]) @ old.poses[end]
    shape = _shape(found, old, before, to_camera @ to_world, frame.lens)  # where it would be had it stood still
    target = _shape(found, new, after, inv(frame.lens) @ new.poses[start], frame.lens)
    if min(len(shape), len(target)) < LEAST:
        return 0, np.eye(4)
    speeds = (_velocity(found, old, before[-8:]), _velocity(found, new, after[:8]))
    guesses = [np.eye(4), *(to_camera @ matrix_power(speed, start - end) @ inv(to_camera) for speed in speeds)]
    size = np.linalg.norm(np.ptp(shape, axis=0))
    for guess in guesses[1:3]:
        heading = _moved(guess, shape).mean(0)
        if np.linalg.norm(target.mean(0) - heading) < size + STRAY * np.linalg.norm(heading - shape.mean(0)):
            guesses.append(guess.copy())
            guesses[-1][:3, 3] += target.mean(0) - heading
    pixel = np.median(np.abs(target[:, 2])) / (frame.lens[0, 0] * frame.shape[1])
    gaps = [_gaps(_moved(guess, shape), target) / pixel for guess in guesses]
    best = int(np.argmin([np.minimum(gap, 2 * CLOSE).mean() for gap in gaps[:3]]))
    if np.mean(gaps[best] < CLOSE) < (1 + MATCHED) / 2:  # else it kept its course, which is surer than any fit
        guesses = [_closest_points(guess, shape, target, pixel) for guess in guesses]
        gaps = [_gaps(_moved(guess, shape), target) / pixel for guess in guesses]
        best = int(np.argmin([np.minimum(gap, 2 * CLOSE).mean() for gap in gaps]))
    return float(np.mean(gaps[best] < CLOSE)), frame.lens @ guesses[best] @ to_camera @ to_world


def _shape(found: Trajectories, body: Body, times: list[int], place: Array, lens: Array) -> Array:
    """[N,3] the body's surface as some of those frames show it, where the matrix `place` puts it."""
    parts = []
    for t in {times[round(k)] for k in np.linspace(0, len(times) - 1, VIEWS)}:
        points = Thumbnail(found.survey, t).points[found.pixels(body, t)]
        parts.append(points[points[:, 3] > 0] @ (lens @ place @ inv(body.poses[t])).T)
    points = np.concatenate(parts)
    return to_space(points[np.random.default_rng(0).permutation(len(points))[:POINTS]], lens)


def _velocity(found: Trajectories, body: Body, times: list[int]) -> Array:
    """[4,4] the body's move in the world from one frame to the next, as the mean over those frames."""
    world = found.world(times[0])
    placed = {t: inv(world.poses[t]) @ body.poses[t] for t in times}
    return np.mean([placed[t + 1] @ inv(placed[t]) for t in times if t + 1 in placed] or [np.eye(4)], 0)


def _closest_points(move: Array, shape: Array, target: Array, pixel: float) -> Array:
    for _ in range(ROUNDS):
        gaps, index = _nearest(target, moved := _moved(move, shape))
        near = gaps < max(3 * pixel, 2 * float(np.median(gaps)))
        move = procrustes(moved[index[near]], target[near]) @ move
    return move


def _gaps(shape: Array, target: Array) -> Array:
    """Each point's distance from the other shape, for the shape that lies more wholly on the other."""
    return min(_nearest(target, shape)[0], _nearest(shape, target)[0], key=np.mean)


def _nearest(points: Array, others: Array) -> tuple[Array, NDArray[np.intp]]:
    """Each point's distance from the nearest of the others, and which that is."""
    index = (np.square(others).sum(1) - points @ (2 * others.T)).argmin(1)
    return np.linalg.norm(points - others[index], axis=1), index


def _moved(move: Array, points: Array) -> Array:
    return points @ move[:3, :3].T + move[:3, 3]
