"""Joint training of the text encoder, the UNet and the ControlNet, on velocity prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from training.autoencoders import encode_all, trained_autoencoder
from training.examples import as_float, read_examples, vocabulary_of
from training.loop import Batch, Trainer, save
from training.networks import CELL, LATENT_CHANNELS, Denoiser, new_scheduler, on_device
from training.plan import SMALL_SHARE, Plan, wait_for

PROMPT_DROPOUT = 0.1
REWEIGHTED = 0.15  # the share of examples whose control weight is not 1, since users set it and add controls up


@dataclass(frozen=True)
class _Encoded:
    latents: Tensor  # [N,h,w,C]
    control: Tensor  # [N,H,W,3] uint8
    tokens: Tensor  # [N,captions,positions]


def train_denoiser(plan: Plan) -> None:
    vocabulary = vocabulary_of(plan.textures)
    network = on_device(Denoiser(vocabulary), plan.device)
    trainer = Trainer("denoiser", network, plan)
    blank = torch.tensor(vocabulary.encode(""), device=plan.device)
    signal = new_scheduler().alphas_cumprod.to(plan.device)

    def loss(velocity: Tensor, *inputs: Tensor) -> Tensor:
        return functional.mse_loss(network(*inputs).float(), velocity)

    def batch(examples: _Encoded) -> Batch:
        return _batch(examples, plan.batch, signal, blank)

    small_step = trainer.prepare(loss, batch(_placeholder(plan.sizes[1], blank)))
    large_step = trainer.prepare(loss, batch(_placeholder(plan.size, blank)), compiled=True)
    large, small = (_encoded(plan, size) for size in plan.sizes)

    def step(number: int) -> Tensor:
        return large_step(batch(large)) if (number + 1) % SMALL_SHARE else small_step(batch(small))

    trainer.run(step, plan.denoiser_seconds, rate=0.006)
    save(network.state_dict(), plan.weights("denoiser"))


def _encoded(plan: Plan, size: tuple[int, int]) -> _Encoded:
    wait_for(*plan.shard_files(size))
    examples = read_examples(plan.shard_files(size), plan.device)
    return _Encoded(encode_all(trained_autoencoder(plan), examples.colour), examples.control, examples.tokens)


def _placeholder(size: tuple[int, int], blank: Tensor) -> _Encoded:
    """Noise of the right shapes, to compile on while the autoencoder is still training."""
    width, height = size
    latents = torch.randn(1, height // CELL, width // CELL, LATENT_CHANNELS, device=blank.device)
    control = torch.randint(256, (1, height, width, 3), dtype=torch.uint8, device=blank.device)
    return _Encoded(latents, control, blank[None, None])


def _batch(examples: _Encoded, count: int, signal: Tensor, blank: Tensor) -> Batch:
    """The velocity to predict, then the arguments of Denoiser. `signal` is alpha-bar for each timestep."""
    device = blank.device
    which, caption = (torch.randint(limit, (count,), device=device) for limit in examples.tokens.shape[:2])
    jitter, dropout, reweight, weight = torch.rand(4, count, device=device)
    timesteps = (
        ((torch.arange(count, device=device) + jitter) * (len(signal) / count)).long().clamp(max=len(signal) - 1)
    )
    clean = examples.latents[which].permute(0, 3, 1, 2).float()
    noise, level = torch.randn_like(clean), signal[timesteps][:, None, None, None]
    kept, added = level.sqrt(), (1 - level).sqrt()
    tokens = torch.where(dropout[:, None] < PROMPT_DROPOUT, blank, examples.tokens[which, caption])
    weight = torch.where(reweight < REWEIGHTED, (2.4 * weight - 0.2).clamp(min=0), 1.0)
    control = as_float(examples.control[which])
    return kept * noise - added * clean, kept * clean + added * noise, timesteps, tokens, control, weight
