"""The training loop that all stages share: budgeted in seconds, resumable, and recorded as a CUDA graph on a GPU."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from training.optimiser import Muon
from training.plan import Plan
from videocontrolnet.output.files import whole

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 20
WARM_UP, HOLD = 0.02, 0.25  # fractions of the budget; after them the rate falls in a line to 0

Batch = tuple[Tensor, ...]
Step = Callable[[Batch], Tensor]


def save(state: object, file: Path) -> None:
    with whole(file, durable=False) as partial:
        torch.save(state, partial)


class Trainer:
    """Trains one stage's network, from that stage's checkpoint if there is one."""

    def __init__(self, stage: str, network: nn.Module, plan: Plan) -> None:
        self._stage, self._network, self._plan = stage, network, plan
        self._optimiser = Muon(network)

    def prepare(self, loss: Callable[..., Tensor], example: Batch, compiled: bool = False) -> Step:
        """A step on batches shaped like the example. It leaves the weights alone, so the example may be noise.

        These networks are so small that launching their kernels takes longer than running them.
        """
        if not self._plan.on_gpu:
            return lambda batch: self._step(loss, batch)
        torch.backends.cudnn.benchmark = compiled
        loss = torch.compile(loss, dynamic=False) if compiled else loss
        inputs = tuple(tensor.clone() for tensor in example)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._step(loss, inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            value = self._step(loss, inputs)
        torch.backends.cudnn.benchmark = False
        log.info("%s: recorded a step on %s", self._stage, tuple(example[0].shape))

        def replay(batch: Batch) -> Tensor:
            for target, source in zip(inputs, batch, strict=True):
                target.copy_(source)
            graph.replay()
            return value

        return replay

    def run(self, step: Callable[[int], Tensor], seconds: float, rate: float) -> None:
        """Call step(number) until the stage has trained for `seconds` in all, earlier runs included."""
        file, steps, spent = self._plan.checkpoint(self._stage), 0, 0.0
        if file.exists():
            state = torch.load(file, self._plan.device, weights_only=True)
            self._optimiser.load_state_dict(state["optimiser"])
            self._optimiser.write_weights()
            steps, spent = state["steps"], state["seconds"]
            log.info("%s: resuming at step %d", self._stage, steps)
        torch.manual_seed(steps)
        start, saved, losses = time.monotonic() - spent, spent, []
        while spent < seconds:
            progress = spent / seconds
            self._optimiser.rate.fill_(rate * min(progress / WARM_UP + 0.01, 1, (1 - progress) / (1 - HOLD)))
            losses.append(step(steps).clone())
            if steps % 8 == 0:
                losses[-1].item()  # wait for the device, or the clock would count steps that are only queued
            steps, spent = steps + 1, time.monotonic() - start
            if spent >= min(saved + CHECKPOINT_SECONDS, seconds):
                save({"optimiser": self._optimiser.state_dict(), "steps": steps, "seconds": spent}, file)
                mean = torch.stack(losses).mean().item()
                log.info("%s: %.0f of %.0f s, step %d, loss %.4f", self._stage, spent, seconds, steps, mean)
                saved, losses = spent, []

    def _step(self, loss: Callable[..., Tensor], batch: Batch) -> Tensor:
        self._network.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self._plan.on_gpu, cache_enabled=False):
            value = loss(*batch)
        value.backward()
        self._optimiser.step()
        return value.detach()
