"""The processes that share a run. One process is a team of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items, dealt in turn."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every rank's small value, in rank order. Every rank must call it."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        """Return once every rank is here, and so what they stored before can be read."""
        self.gather(None)
