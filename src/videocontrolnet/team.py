"""The processes that share a run. One process is a team of one.

Only small values and thumbnails pass between ranks, over gloo. Tensors go through the run's store, so machines must
share the output folder, and a run can be resumed by a team of another size.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from videocontrolnet.errors import VcnError

PATIENCE = timedelta(days=7)  # a rank may wait for hours of another's work; a dead one is noticed by its closed socket
ROUND = 32  # results that the ranks pool at a time

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    counters: Any = field(default=None, compare=False, repr=False)  # a torch.distributed store

    @classmethod
    @contextmanager
    def join(cls) -> Iterator["Team"]:
        """The team that torchrun started this process in, each rank on its own GPU; without torchrun, a team of one."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
            yield cls()
            return
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        store, rank, size = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(f"vcn{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
        try:
            yield cls(rank, size, store)
        finally:
            dist.destroy_process_group()

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items, dealt in turn."""
        return items[self.rank :: self.size]

    def stretch(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items, in one run."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def pooled(self, items: Sequence[T], work: Callable[[Sequence[T]], Iterator[R]]) -> Iterator[tuple[T, R]]:
        """Each rank works through its stretch. Every rank must call this, and gets all the results or the fault."""
        own = self.stretch(items)
        results = zip(own, work(own), strict=True)
        if self.size == 1:
            yield from results
            return
        count = max(ROUND // self.size, 1)
        for _ in range(0, len(items), count * self.size):
            for part in self.gather(_outcome(lambda: list(islice(results, count)))):
                yield from _raised(part)

    def claim(self, items: Sequence[T]) -> Iterator[T]:
        """Items of unequal cost: each goes to the first rank that is free. Every rank must call it."""
        if self.counters is None:
            yield from self.share(items)
            return
        key = self.first(lambda: os.urandom(8).hex())
        while True:
            with _connected():
                index = self.counters.add(key, 1) - 1
            if index >= len(items):
                return
            yield items[index]

    def gather(self, value: T) -> list[T]:
        """Every rank's small value, in rank order. Every rank must call it."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with _connected():
            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        """Return once every rank is here, and so what they stored before can be read."""
        self.gather(None)

    def first(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work. Every rank must call this, and gets the result or the fault."""
        if self.size == 1:
            return work()
        return _raised(self.gather(_outcome(work) if self.rank == 0 else None)[0])


def _outcome(work: Callable[[], Any]) -> Any:
    """The result, or a fault that the user can mend."""
    try:
        return work()
    except (VcnError, OSError) as error:
        return error


def _raised(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise VcnError("Another process of this run stopped. Run the same command again to go on from here.") from error
