"""Which of Blender's passes some values are, when the user has named it otherwise."""

import numpy as np

from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.source import SKY_DEPTH, STILL

GUESSED, SEEN, SURE, BLENDERS = range(4)  # how far a pass's role is trusted


def role_of(values: Array, last_letter: str, hint: str) -> tuple[str, int]:
    """What values [C,N] are, and how sure that is."""
    if len(values) < 3:
        role, trust = _scalar_role(values[0], hint) if len(values) == 1 or last_letter == "A" else ("", GUESSED)
        return role, trust + (role == hint)
    role, trust = _vector_role(values, last_letter, hint)
    return role, min(trust + (role == hint), SURE)


def _vector_role(values: Array, last_letter: str, hint: str) -> tuple[str, int]:
    three, fourth = values[:3], values[3] if len(values) > 3 else np.ones(1)
    length = np.linalg.norm(three.astype(np.float64), axis=0)
    coverage = np.abs(fourth - 0.5).max() < 0.52 and fourth.max() > 0.98 and np.mean(np.abs(fourth - 0.5) > 0.48) > 0.5
    if length.max() == 0 and last_letter != "W":
        guess = "vector" if fourth.max() == 0 else "short vector" if hint == "vector" else ""
        return (guess if hint in ("", "vector") else hint), GUESSED
    units = np.mean(np.abs(length[length > 0.1] - 1) < 0.02) if length.max() > 0.1 else 0
    signed = hint == "normal" or last_letter == "Z" or three.min() < -0.05  # a blue screen is of unit length too
    if units > (0.6 if signed else 0.9) and (coverage or hint == "normal"):
        return "normal", SEEN
    grey = np.mean(np.ptp(three, axis=0) <= 0.02 * length) > 0.99
    # A vector's two halves are much alike; colour with a soft alpha has no such symmetry, and no negative values.
    halves = len(values) > 3 and np.abs(values[:2] - values[2:]).mean() < 0.1 * np.abs(values).mean()
    no_alpha = np.abs(fourth - 0.5).max() > 0.52 or fourth.max() < 0.5
    vector_like = hint == "vector" or no_alpha or (not grey and (halves or values.min() < -0.05))
    if last_letter == "W" or (vector_like and not coverage):
        return ("vector", SURE if last_letter == "W" else SEEN) if length.max() < 1e6 else ("", GUESSED)
    if grey:
        return _scalar_role(three[1], hint)
    signs = (hint == "vector", three.min() < -0.05, np.abs(three[0] - three[2]).mean() < 0.3 * np.abs(three[0]).mean())
    if sum(map(bool, signs)) > 1 or (hint == "vector" and last_letter == "Z"):
        return "short vector", SEEN
    if hint == "position" or np.mean(three < -0.05) > 0.02:
        return "position", SEEN
    return ("colour", SEEN) if hint in ("", "colour") else ("", GUESSED)


def _scalar_role(values: Array, hint: str) -> tuple[str, int]:
    low, high = values.min(), values.max()
    if high >= SKY_DEPTH and np.mean(values < 0) < 0.01:
        return "depth", SEEN
    if hint in ("mist", "colour") and high < 1.02:
        return hint, GUESSED
    if hint != "depth" and low >= 0 and np.mean(values == np.rint(values)) > 0.98:
        return "index", SEEN if high > 0 else GUESSED
    if high < 1.02:
        return ("depth" if low > 0 and high < 0.98 else "scaled depth") if hint == "depth" else "", GUESSED
    if hint == "depth" or (hint in ("", "colour") and low > 0 and np.median(values) > 1):
        return "depth", SEEN
    return "colour" if hint in ("", "colour") else "", GUESSED


def halves_agree(values: Array) -> bool:
    """Whether motion [3 or 4,N] is like Blender's, whose second half points as its first does unless one is still."""
    first, second = values[: len(values) - 2], values[2:]
    if np.abs(first).max() < STILL:
        return len(values) > 3
    return bool(np.sum(first * second) > 0 and np.ptp(second, axis=1).max() > 0.1 * np.ptp(first, axis=1).max() - STILL)
