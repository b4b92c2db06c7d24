"""Telling a model's networks from the rest of a run."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from videocontrolnet.diffusion.protocols import Codec, Model


def watched(model: Model, around: Callable[[], AbstractContextManager[None]]) -> Model:
    """The model, with each call of a network made within `around()`."""

    def within(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with around():
                return function(*args)

        return call

    def codec(own: Codec) -> SimpleNamespace:
        return SimpleNamespace(
            cell=own.cell, channels=own.channels, encode=within(own.encode), decode=within(own.decode)
        )

    def denoiser(*prompts: Any) -> SimpleNamespace:
        bind = within(within(model.denoiser)(*prompts).bind)
        return SimpleNamespace(bind=lambda *controls: within(bind(*controls)))

    other = copy.copy(model)
    vars(other).update(codec=codec(model.codec), fast_codec=codec(model.fast_codec), denoiser=denoiser)
    return other


class NetworkClock:
    """The time spent in a model's networks. On a GPU it is read from events, which make nothing wait."""

    def __init__(self, model: Model) -> None:
        self._cuda, self._spans = model.device.type == "cuda", list[tuple[Any, Any]]()
        self.model = watched(model, self._timing)

    def seconds(self) -> float:
        return sum(start.elapsed_time(end) / 1000 if self._cuda else end - start for start, end in self._spans)

    @contextmanager
    def _timing(self) -> Iterator[None]:
        start = self._mark()
        yield
        self._spans.append((start, self._mark()))

    def _mark(self) -> Any:
        if not self._cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event
