"""The autoencoder, which decides how sharp the model can be, and the tiny one that imitates it."""

import logging
from functools import partial

import torch
from diffusers import AutoencoderKL, AutoencoderTiny
from torch import Tensor
from torch.nn import functional

from training.examples import as_float, read_examples
from training.loop import Batch, Trainer, save
from training.networks import CELL, LATENT_CHANNELS, new_autoencoder, new_tiny_autoencoder, on_device
from training.plan import Plan, wait_for

log = logging.getLogger(__name__)
SHARDS = 24  # crops of so many are variety enough
CROP, TINY_CROP = 96, 64
LATENT_NOISE = 0.16  # at most, of the latents' spread: the decoder must forgive the denoiser's errors
WHITENING = 0.5  # the power of its spread that each principal component is divided by


def train_autoencoder(plan: Plan) -> None:
    vae = on_device(new_autoencoder(), plan.device)
    trainer = Trainer("autoencoder", vae, plan)
    side, count = min(CROP, *plan.size), max(1, plan.batch // 2)

    def batch(pictures: Tensor) -> Batch:
        (crops,) = _crops(count, side, pictures)
        noise = torch.randn(count, LATENT_CHANNELS, side // CELL, side // CELL, device=plan.device)
        return _signed(crops), noise * LATENT_NOISE * torch.rand_like(noise[:, :1, :1, :1])

    placeholder = torch.randint(256, (1, side, side, 3), dtype=torch.uint8, device=plan.device)
    step = trainer.prepare(partial(_autoencoder_loss, vae), batch(placeholder), compiled=True)
    pictures = _pictures(plan)
    trainer.run(lambda _: step(batch(pictures)), plan.autoencoder_seconds, rate=0.008)
    whiten(vae, encode_all(vae, pictures[:512]))
    save(vae.state_dict(), plan.weights("autoencoder"))


def train_tiny_autoencoder(plan: Plan) -> None:
    tiny = on_device(new_tiny_autoencoder(), plan.device)
    trainer = Trainer("tiny", tiny, plan)
    pictures = _pictures(plan)
    latents = encode_all(trained_autoencoder(plan), pictures)

    def batch() -> Batch:
        crops, cells = _crops(max(1, plan.batch // 2), min(TINY_CROP, *plan.size), pictures, latents)
        return _signed(crops), cells.permute(0, 3, 1, 2).float()

    step = trainer.prepare(partial(_tiny_loss, tiny), batch())
    trainer.run(lambda _: step(batch()), plan.tiny_seconds, rate=0.008)
    save(tiny.state_dict(), plan.weights("tiny"))


def trained_autoencoder(plan: Plan) -> AutoencoderKL:
    wait_for(plan.weights("autoencoder"))
    vae = on_device(new_autoencoder(), plan.device)
    vae.load_state_dict(torch.load(plan.weights("autoencoder"), plan.device, weights_only=True))
    return vae


@torch.no_grad()
def encode_all(vae: AutoencoderKL, pictures: Tensor) -> Tensor:
    """[N,H,W,3] uint8 to [N,h,w,C] float16."""
    with torch.autocast("cuda", torch.float16, enabled=pictures.is_cuda):
        return torch.cat([_encode(vae, _signed(part)).permute(0, 2, 3, 1).half() for part in pictures.split(64)])


@torch.no_grad()
def whiten(vae: AutoencoderKL, latents: Tensor) -> None:
    """Turn the latent axes to the principal components of `latents` [...,C], centred and of mean variance 1.

    Ten DDIM steps lose a component that is much weaker than the last step's noise, so weak ones are raised. The change
    is folded into the 1x1 convolutions on both sides of the latent, and no picture changes.
    """
    samples = latents.flatten(0, -2).cpu().double()
    mean, (variance, axes) = samples.mean(0), torch.linalg.eigh(samples.T.cov())
    spread = variance.clamp(min=1e-4 * variance.max()).sqrt()
    target = spread ** (1 - WHITENING)
    target /= target.square().mean().sqrt()
    log.info("latent spreads: %s", [round(x, 2) for x in target.tolist()])
    into = (axes * (target / spread)).T
    into, back, mean = (x.to(vae.quant_conv.weight) for x in (into, into.inverse(), mean))
    weight, bias = vae.quant_conv.weight[..., 0, 0], vae.quant_conv.bias
    weight[:LATENT_CHANNELS] = into @ weight[:LATENT_CHANNELS]
    bias[:LATENT_CHANNELS] = into @ (bias[:LATENT_CHANNELS] - mean)
    weight[LATENT_CHANNELS:], bias[LATENT_CHANNELS:] = 0, -12  # the posterior's log variance: all but certain
    weight = vae.post_quant_conv.weight[..., 0, 0]
    vae.post_quant_conv.bias += weight @ mean
    weight.copy_(weight @ back)


def _pictures(plan: Plan) -> Tensor:
    files = plan.shard_files(plan.size)[:SHARDS]
    wait_for(*files)
    return read_examples(files, plan.device).colour


def _signed(pixels: Tensor) -> Tensor:
    return as_float(pixels) * 2 - 1


def _crops(count: int, side: int, *sets: Tensor) -> list[Tensor]:
    """The same random squares, on whole latent cells, of sets [N,H,W,C] at the pictures' size or the latents'."""
    total, height, width, _ = sets[0].shape
    limits = (total, (height - side) // CELL + 1, (width - side) // CELL + 1)
    which, top, left = (torch.randint(limit, (count, 1, 1), device=sets[0].device) for limit in limits)
    crops = []
    for pictures in sets:
        per_cell = CELL * pictures.shape[1] // height
        span = torch.arange(side // CELL * per_cell, device=pictures.device)
        crops.append(pictures[which, top * per_cell + span[:, None], left * per_cell + span])
    return crops


def _encode(vae: AutoencoderKL, pictures: Tensor) -> Tensor:
    return vae.quant_conv(vae.encoder(pictures))[:, :LATENT_CHANNELS]


def _picture_loss(made: Tensor, true: Tensor) -> Tensor:
    """Absolute error of the pixels, of their differences and of their means over a cell."""
    error = made.float() - true
    terms = (error, error.diff(dim=2), error.diff(dim=3), functional.avg_pool2d(error, CELL))
    return sum(term.abs().mean() for term in terms)


def _autoencoder_loss(vae: AutoencoderKL, pictures: Tensor, noise: Tensor) -> Tensor:
    latents = _encode(vae, pictures).float()
    centre = latents.mean((0, 2, 3), keepdim=True)
    variance = (latents - centre).square().mean()
    made = vae.decoder(vae.post_quant_conv(latents + noise * variance.sqrt()))
    return _picture_loss(made, pictures) + 1e-3 * (centre.square().mean() + variance.log().square())


def _tiny_loss(tiny: AutoencoderTiny, pictures: Tensor, latents: Tensor) -> Tensor:
    encoding = functional.l1_loss(tiny.encoder(pictures).float(), latents)
    return encoding + _picture_loss(tiny.decoder(latents), pictures)
