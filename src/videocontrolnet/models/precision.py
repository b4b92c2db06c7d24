"""The crossing between the protocols' float32 and a network's own precision."""

from collections.abc import Callable

import torch
from torch import Tensor


def in_precision(network: Callable[[Tensor], Tensor], values: Tensor, dtype: torch.dtype) -> Tensor:
    """float32 `network(values)`, computed in `dtype`.

    A mean loss over many pixels has gradients that float16 rounds to zero, so on the way back they are scaled to a
    largest value of 1 and then restored.
    """
    if dtype != torch.float16 or not (values.requires_grad and torch.is_grad_enabled()):
        return network(values.to(dtype)).float()
    scale = torch.ones((), device=values.device)
    entry = values.view_as(values)
    result = network(entry.to(dtype)).float()
    result.register_hook(lambda gradient: gradient / scale.copy_(gradient.abs().amax().clamp_min(1e-30)))
    entry.register_hook(lambda gradient: gradient * scale)
    return result.view_as(result)
