"""Which frames are keys, and what each is made from."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from videocontrolnet.output.store import Store

STORED = "key-plan"


class Effort(IntEnum):
    NONE = 0  # the key sees nothing new, and only hands paint on
    TOUCH_UP = 1  # it has small holes, whose broad colours the paint around them settles: the first steps are skipped
    FULL = 2


class Planned(NamedTuple):
    t: int
    effort: Effort
    parents: tuple[int, ...] = ()  # the finished keys beside it, which it is tracked to. A root has none
    recalled: tuple[int, ...] = ()  # keys further off that saw still surface which its parents did not

    @property
    def painted(self) -> bool:
        return self.effort > Effort.NONE


@dataclass(frozen=True)
class Plan:
    keys: tuple[Planned, ...]  # each after all that it is made from
    cameras: Tensor  # [T,4,4] from the world to each frame's points

    @property
    def root(self) -> int:
        """The frame that sets the look."""
        return self.keys[0].t

    @property
    def painted(self) -> int:
        """How many keys the model samples."""
        return sum(key.painted for key in self.keys)

    def waves(self, wanted: Iterable[int]) -> list[list[Planned]]:
        """The keys that the wanted keys need, in groups that depend on earlier groups alone."""
        needed = set(wanted)
        for key in reversed(self.keys):
            if key.t in needed:
                needed.update(self._needs(key))
        waves: list[list[Planned]] = []
        level: dict[int, int] = {}
        for key in self.keys:
            if key.t in needed:
                level[key.t] = 1 + max((level[t] for t in self._needs(key)), default=-1)
                if level[key.t] == len(waves):
                    waves.append([])
                waves[level[key.t]].append(key)
        return waves

    def _needs(self, key: Planned) -> tuple[int, ...]:
        """The first key after a cut needs the root, whose style it takes."""
        return () if key.t == self.root else (key.parents + key.recalled or (self.root,))

    def save(self, store: Store) -> None:
        links = [(key.t, t, far) for key in self.keys for far in (0, 1) for t in (key.parents, key.recalled)[far]]
        keys = torch.tensor([(key.t, int(key.effort)) for key in self.keys])
        store.save(STORED, {"keys": keys, "links": torch.tensor(links).view(-1, 3), "cameras": self.cameras})

    @classmethod
    def load(cls, store: Store) -> "Plan":
        stored = store.load(STORED)
        links: dict[tuple[int, int], tuple[int, ...]] = {}
        for t, source, far in stored["links"].tolist():
            links[t, far] = (*links.get((t, far), ()), source)
        keys = (
            Planned(t, Effort(effort), links.get((t, 0), ()), links.get((t, 1), ()))
            for t, effort in stored["keys"].tolist()
        )
        return cls(tuple(keys), stored["cameras"])
