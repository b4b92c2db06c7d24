"""How many frames are worked on at once."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import torch

BATCH_PIXELS = {"cpu": 40_000, "cuda": 5_300_000}  # for each of a CPU's threads, whose caches it should fit; for a GPU

T = TypeVar("T")


def batch_for(size: tuple[int, int], device: torch.device) -> int:
    pixels = BATCH_PIXELS.get(device.type, 0) * (torch.get_num_threads() if device.type == "cpu" else 1)
    return max(1, pixels // (size[0] * size[1]))


def batches(items: Sequence[T], count: int) -> Iterator[Sequence[T]]:
    return (items[start : start + count] for start in range(0, len(items), count))
