"""How long work reports on itself."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a stage. Units of one stage cost about the same time."""

    stage: str
    done: float
    total: float
    loss: float | None = None  # given once an epoch by a method that optimises


Report = Callable[[Progress], None]
"""Called as work advances. An exception raised in it stops the run, which can be resumed."""


def ignore(progress: Progress) -> None:
    """The report of a caller that wants none."""
