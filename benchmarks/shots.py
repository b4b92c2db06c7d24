"""Shots by the names that the benchmarks' command lines give them."""

import copy
from pathlib import Path

from videocontrolnet import SettingsError, Shot, generate_shot, open_shot
from videocontrolnet.scenes import KINDS

SURFACE = "+surface"  # after a name: the method may use the shot's surface passes


def shot_named(name: str, size: tuple[int, int] = (256, 144)) -> Shot:
    """A path, or KIND[:SEED[:FRAMES]] for a generated shot of this size."""
    kind, *numbers = name.split(":")
    if kind not in KINDS:
        return open_shot(name)
    if len(numbers) > 2 or not all(number.isdecimal() for number in numbers):
        raise SettingsError(f"{name} is not of the form KIND[:SEED[:FRAMES]], such as orbit:0:300.")
    seed, frames = (*map(int, numbers), *(0, 24)[len(numbers) :])
    return generate_shot(kind, frames, size, seed)


def canonical(name: str) -> str:
    """One spelling for each shot."""
    bare = name.removesuffix(SURFACE)
    if bare.split(":")[0] in KINDS:
        return name
    return str(Path(bare).expanduser().resolve()) + name[len(bare) :]


def without_surface(shot: Shot) -> Shot:
    """The shot as it is rendered by one who has not set the surface passes up."""
    if "surface" not in shot.passes:
        return shot
    plain = copy.copy(shot)
    plain.passes = shot.passes - {"surface"}
    return plain
