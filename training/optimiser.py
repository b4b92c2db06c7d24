"""Muon (Jordan et al., 2024) for hidden weight matrices and Adam for the rest.

torch's own Muon takes no convolutions and handles one matrix at a time. These networks have hundreds of small ones, so
here all state is one flat vector, and matrices of one shape are orthogonalised together. Nothing reads a value back
from the device, so a CUDA graph can record a step.
"""

from itertools import groupby

import torch
from torch import Tensor, nn

MOMENTUM, ADAM_MOMENTUM, ADAM_MEMORY = 0.95, 0.9, 0.99
ADAM_RATE = 0.2  # of Muon's
WEIGHT_DECAY = 0.03
NARROWEST = 16  # a layer with fewer inputs or outputs than this sits at an end of its network


class Muon(nn.Module):
    """Its state_dict holds the weights too, and so is a whole checkpoint."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        shaped = sorted(((_matrix_shape(n, p), p) for n, p in network.named_parameters()), key=lambda pair: pair[0])
        self._weights = [parameter for _, parameter in shaped]
        self._groups = [(shape, sum(p.numel() for _, p in group)) for shape, group in groupby(shaped, lambda x: x[0])]
        values = torch.cat([_flat(weight.detach()) for weight in self._weights])
        self.register_buffer("values", values)
        self.register_buffer("momentum", torch.zeros_like(values))
        self.register_buffer("variance", torch.ones_like(values[: self._groups[0][1]]) * 1e-8)
        self.register_buffer("rate", values.new_zeros(()))

    @torch.no_grad()
    def step(self) -> None:
        gradient = torch.cat([_flat(weight.grad) for weight in self._weights]).nan_to_num(0, 0, 0)
        gradient /= gradient.norm().clamp(min=1)
        sizes = [size for _, size in self._groups]
        pieces = zip(self._groups, *(x.split(sizes) for x in (self.values, self.momentum, gradient)), strict=True)
        for (shape, _), values, momentum, grad in pieces:
            if shape:
                direction = grad.lerp(momentum.lerp_(grad, 1 - MOMENTUM), MOMENTUM).view(-1, *shape)
                update = _orthogonalise(direction).flatten() * max(1, shape[0] / shape[1]) ** 0.5
                values -= self.rate * (update + WEIGHT_DECAY * values)
            else:
                spread = self.variance.lerp_(grad.square(), 1 - ADAM_MEMORY).sqrt() + 1e-10
                values -= self.rate * ADAM_RATE * momentum.lerp_(grad, 1 - ADAM_MOMENTUM) / spread
        self.write_weights()

    def write_weights(self) -> None:
        targets = [_flat(weight.detach()) for weight in self._weights]
        torch._foreach_copy_(targets, self.values.split([len(target) for target in targets]))


def _matrix_shape(name: str, weight: Tensor) -> tuple[int, ...]:
    """Rows and columns, or nothing for a parameter that is Adam's."""
    shape = (len(weight), weight[0].numel())
    ends = min(shape) < NARROWEST or name.endswith("embedding.weight")
    return () if ends else shape


def _flat(weight: Tensor) -> Tensor:
    """In memory order, which for a channels-last parameter is a view."""
    return (weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight).reshape(-1)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
