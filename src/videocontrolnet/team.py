"""The processes that share a run. One process is a team of one.

Only small values pass between ranks, over gloo. Tensors go through the run's store, so machines must share the output
folder, and a run can be resumed by a team of another size.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from videocontrolnet.errors import VcnError

PATIENCE = timedelta(days=7)  # a rank may wait for hours of another's work; a dead one is noticed by its closed socket

T = TypeVar("T")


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
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = work()
            except (VcnError, OSError) as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise VcnError("Another process of this run stopped. Run the same command again to go on from here.") from error
