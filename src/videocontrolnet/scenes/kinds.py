"""The kinds of procedural shot. All play in a round town square, so no shot, however long, runs out of scenery."""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random

from videocontrolnet.scenes import props
from videocontrolnet.scenes.world import Body, Part, Path, Pose, Scene, Shape, Vector, fixed, look_at, polar, pose

DOLLY_ZOOM = 4


def _placed(parts: list[Part], position: Vector = (0, 0, 0), yaw: float = 0) -> Body:
    return Body(parts, fixed(pose(position, yaw)))


def _ring(rng: Random, choices: tuple[props.Prop, ...], count: int, radii: tuple[float, float]) -> list[Body]:
    angles = [math.tau * (k + rng.uniform(-0.25, 0.25)) / count for k in range(count)]
    return [
        _placed(rng.choice(choices)(rng), polar(rng.uniform(*radii), angle), angle + rng.uniform(0.9, 2.2))
        for angle in angles
    ]


def _square(rng: Random) -> list[Body]:
    """The ground and the buildings around it."""
    return [_placed(props.ground()), *_ring(rng, (props.building,), 17, (19, 27))]


def _centrepiece(rng: Random) -> list[Body]:
    around = _ring(rng, (props.crate, props.boulder, props.column, props.tree, props.pole), 5, (2.4, 3.1))
    return [_placed(rng.choice([props.statue, props.arch])(rng), yaw=rng.uniform(-0.6, 0.6)), *around]


def _driving(parts: list[Part], radius: float, angle: float, speed: float) -> Body:
    """Round the square at `speed` metres a frame, anticlockwise if positive."""

    def path(frame: int) -> Pose:
        now = angle + speed * frame / radius
        return pose(polar(radius, now), now + math.copysign(math.pi / 2, speed))

    return Body(parts, path)


def _rolling(size: float, radius: float, angle: float, speed: float) -> Body:
    """A ball of radius `size` that rolls round the square."""
    track = _driving([], radius, angle, speed).path
    ball = Part(Shape.BALL, (size, size, size))
    return Body([ball], lambda frame: track(frame) @ pose((0, 0, size), pitch=abs(speed) * frame / size))


def _tumbling(size: float, position: Vector) -> Body:
    return Body([Part(Shape.BOX, (size, size, size))], lambda frame: pose(position, 0.03 * frame, 0.6 + 0.02 * frame))


def _shuttling(parts: list[Part], y: float, reach: float, speed: float, start: float) -> Body:
    """To and fro along x between -reach and reach, from `start`, at a constant speed."""

    def path(frame: int) -> Pose:
        travelled = (start + reach + speed * frame) % (4 * reach)
        return pose((reach - abs(travelled - 2 * reach), y, 0))

    return Body(parts, path)


def _orbiting(start: float, turn: float, radius: float = 9.5, height: float = 1.9) -> Path:
    return lambda frame: look_at(polar(radius, start + turn * frame, height), (0, 0, 1.4))


_FRONT = -math.pi / 2
_TRIPOD = _orbiting(_FRONT, 0)


def _demo(rng: Random, _frames: int) -> Scene:
    roof = props.standing(Shape.CONE, 1.45, 1.45, 1.5, 3.1)
    bodies = [
        _placed([props.standing(Shape.CYLINDER, 1.15, 1.15, 3.1), roof], (-2.6, 1.2, 0)),
        _placed(props.arch(rng), (1.5, 0, 0), 0.25),
        _placed([props.standing(Shape.BOX, 0.6, 0.6, 1.2)], (-3.0, -2.0, 0), 0.5),
        _rolling(0.7, 4.6, _FRONT + 0.42, -0.07),
    ]
    return Scene([*_square(rng), *bodies], _orbiting(_FRONT - 0.1, 0.009))


def _outward(rng: Random, radius: float, turn: float) -> Scene:
    """The camera circles the square's middle, looking out at the traffic."""
    cars = [_driving(props.car(rng), 11.5, math.tau * k / 7 + 0.3, -0.07) for k in range(7)]
    balls = [_rolling(0.6, 13, math.tau * k / 6 - 0.25, 0.13) for k in range(6)]
    cubes = [_tumbling(0.5, polar(12, math.tau * k / 5 + 0.35, 2.9)) for k in range(5)]
    furniture = _ring(rng, props.FURNITURE, 16, (14.7, 16.5)) + _ring(rng, (props.pole,), 7, (9.8, 10.3))

    def camera(frame: int) -> Pose:
        return look_at(polar(radius, turn * frame, 1.6), polar(radius + 10, turn * frame, 1.6))

    return Scene([*_square(rng), *furniture, *cars, *balls, *cubes], camera)


def _orbit(rng: Random, _frames: int) -> Scene:
    return Scene([*_square(rng), *_centrepiece(rng)], _orbiting(_FRONT, 0.015))


def _dolly(rng: Random, frames: int, inward: bool) -> Scene:
    def camera(frame: int) -> Pose:
        progress = frame / max(frames - 1, 1)
        distance = 3.8 * DOLLY_ZOOM ** (1 - progress if inward else progress)
        return look_at((0, -distance, 1.6), (0, 0, 1.5))

    spots = [(side * rng.uniform(2.8, 4), y, 0.0) for y in (-7.0, -3.0, 1.0) for side in (-1, 1)]
    avenue = [_placed(rng.choice([props.crate, props.column, props.tree])(rng), spot) for spot in spots]
    return Scene([*_square(rng), _placed(props.statue(rng), yaw=0.5), *avenue], camera)


def _crossing(rng: Random, _frames: int) -> Scene:
    movers = [
        _shuttling(props.car(rng), -2.5, 4, 0.14, -2.2),
        _shuttling(props.boulder(rng), -0.4, 4.5, -0.16, 2.2),
        _shuttling(props.column(rng), 1.8, 5.5, 0.11, -1),
        _shuttling(props.figure(rng), -4, 2.8, -0.07, 1.8),
    ]
    return Scene([*_square(rng), *movers], _TRIPOD)


def _thin(rng: Random, _frames: int) -> Scene:
    poles = _ring(rng, (props.pole,), 9, (1, 3)) + _ring(rng, (props.pole,), 16, (3.5, 6))
    rail = Part(Shape.CYLINDER, (0.04, 0.04, 4), pose((0, 0, 1.1), pitch=math.pi / 2))
    return Scene([*_square(rng), *poles, _placed([rail], yaw=0.3)], _orbiting(_FRONT, 0.008))


def _still(rng: Random, _frames: int) -> Scene:
    return Scene([*_square(rng), *_centrepiece(rng)], _TRIPOD)


def _hide(rng: Random, _frames: int) -> Scene:
    """A screen passes before a crate, and hides all of it from about frame 18 to frame 42."""
    screen = _shuttling([props.standing(Shape.BOX, 1.65, 0.1, 2.3)], -3, 4.2, 0.1, -3)
    crate = _placed([props.standing(Shape.BOX, 0.5, 0.5, 1.4)], yaw=0.4)
    return Scene([*_square(rng), crate, screen], _TRIPOD)


def _cut(rng: Random, frames: int) -> Scene:
    scene, last = _orbit(rng, frames), frames // 2 - 1
    before, after = _orbiting(_FRONT, 0.008), _orbiting(0.9, -0.008, radius=7.5, height=3)
    return replace(scene, camera=lambda frame: (before if frame <= last else after)(frame), cuts=frozenset({last}))


BUILDERS: dict[str, Callable[[Random, int], Scene]] = {
    "demo": _demo,
    "drift": lambda rng, _frames: _outward(rng, radius=4.5, turn=-0.0052),
    "orbit": _orbit,
    "pan": lambda rng, _frames: _outward(rng, radius=3, turn=-0.035),
    "dolly-in": lambda rng, frames: _dolly(rng, frames, inward=True),
    "dolly-out": lambda rng, frames: _dolly(rng, frames, inward=False),
    "crossing": _crossing,
    "thin": _thin,
    "still": _still,
    "hide": _hide,
    "cut": _cut,
}
"""For each kind, the scene for a random generator and a shot length."""
