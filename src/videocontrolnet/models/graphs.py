"""CUDA graphs. At a small batch, launching a UNet's thousands of kernels takes longer than running them."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

MAX_GRAPHS = 12  # past this, all are dropped: a page that previews many sizes must not fill the memory
PLAIN_CALLS = 30  # of a shape before it is recorded: a recording costs several, which one picture would not repay

logger = logging.getLogger(__name__)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Graphs:
    """Calls a function of CUDA tensors, without gradients, through a recorded graph for each set of shapes that recurs.

    The function must depend on its arguments alone, and never wait for the device. The graphs share a memory pool.
    That is safe in any order of replay, because inputs lie outside the pool and each output is copied out at once.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.enabled = device.type == "cuda"
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self._calls = Counter[tuple[torch.Size, ...]]()
        self._stream = torch.cuda.Stream(device) if self.enabled else None

    def call(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """`function(*inputs)`. It must be the same function on every call."""
        shapes = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(self.device), torch.inference_mode(False), torch.no_grad():
            self._calls[shapes] += 1
            if self.enabled and shapes not in self.recordings and self._calls[shapes] > PLAIN_CALLS:
                try:
                    self.recordings[shapes] = self._record(function, inputs)
                except RuntimeError as error:
                    logger.warning("Going on without CUDA graphs, more slowly: %s", str(error).partition("\n")[0])
                    self.disable()
            if shapes not in self.recordings:
                return function(*inputs)
            recording = self.recordings[shapes]
            for static, tensor in zip(recording.inputs, inputs, strict=True):
                static.copy_(tensor)
            recording.graph.replay()
            return recording.output.clone()

    def disable(self) -> None:
        """Give back the graphs' memory, and record no more."""
        self.enabled = False
        self.recordings.clear()

    def _record(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Recording:
        static = [tensor.clone() for tensor in inputs]
        torch.cuda.synchronize()
        if len(self.recordings) >= MAX_GRAPHS:
            self.recordings.clear()
        pool = next((recording.graph.pool() for recording in self.recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        with _no_collection(), torch.cuda.stream(self._stream):
            function(*static)  # the libraries make handles and choose kernels on a first call, which cannot be recorded
            # Other threads may use the device meanwhile, to read and write frames.
            with torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"):
                output = function(*static)
        return _Recording(graph, static, output)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an abandoned model's graphs in the middle of a recording would spoil it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
