"""The architecture, in diffusers' and transformers' own classes. It must fit 20 MB in float16."""

import torch
from diffusers import AutoencoderKL, AutoencoderTiny, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel

from training.vocabulary import END, POSITIONS, START, Vocabulary

LATENT_CHANNELS, CELL = 12, 4
TEXT_WIDTH, TEXT_HEADS = 64, 4


def new_scheduler() -> DDIMScheduler:
    """The first of ten steps starts from pure noise, and the last from so little that fine texture survives it."""
    return DDIMScheduler(
        beta_start=0.0001,
        beta_end=0.02,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        rescale_betas_zero_snr=True,
        set_alpha_to_one=True,
        clip_sample=False,
    )


def new_autoencoder() -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(24, 48, 64),
        latent_channels=LATENT_CHANNELS,
        norm_num_groups=4,
        mid_block_add_attention=False,
        sample_size=256,
        scaling_factor=1.0,
        force_upcast=False,
    )


def new_tiny_autoencoder() -> AutoencoderTiny:
    return AutoencoderTiny(
        encoder_block_out_channels=(32, 32, 32),
        decoder_block_out_channels=(32, 32, 32),
        num_encoder_blocks=(0, 1, 3),
        num_decoder_blocks=(4, 2, 0),
        latent_channels=LATENT_CHANNELS,
    )


class Denoiser(nn.Module):
    """The three networks that are trained together."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.text_encoder = CLIPTextModel(
            CLIPTextConfig(
                vocab_size=len(vocabulary.ids),
                hidden_size=TEXT_WIDTH,
                intermediate_size=2 * TEXT_WIDTH,
                num_hidden_layers=3,
                num_attention_heads=TEXT_HEADS,
                max_position_embeddings=POSITIONS,
                bos_token_id=vocabulary.ids[START],
                eos_token_id=vocabulary.ids[END],
                pad_token_id=vocabulary.ids[END],
            )
        )
        self.unet = UNet2DConditionModel(
            sample_size=256 // CELL,
            in_channels=LATENT_CHANNELS,
            out_channels=LATENT_CHANNELS,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            block_out_channels=(56, 96, 128),
            layers_per_block=1,
            attention_head_dim=(1, 3, 4),
            cross_attention_dim=TEXT_WIDTH,
            norm_num_groups=8,
            use_linear_projection=True,
        )
        self.controlnet = ControlNetModel.from_unet(self.unet, conditioning_embedding_out_channels=(8, 16, 48))

    def forward(self, noisy: Tensor, timesteps: Tensor, tokens: Tensor, control: Tensor, weight: Tensor) -> Tensor:
        """The velocity, with each example's control scaled by its own weight [B]."""
        text, weight = self.read(tokens), weight[:, None, None, None]
        down, middle = self.controlnet(noisy, timesteps, text, control, return_dict=False)
        return self.unet(
            noisy,
            timesteps,
            text,
            down_block_additional_residuals=[residual * weight.to(residual.dtype) for residual in down],
            mid_block_additional_residual=middle * weight.to(middle.dtype),
            return_dict=False,
        )[0]

    def read(self, tokens: Tensor) -> Tensor:
        """The text encoder's last hidden state, without its mask building, which a CUDA graph may not record."""
        model = getattr(self.text_encoder, "text_model", self.text_encoder)  # nested in early transformers 5
        hidden = model.embeddings.token_embedding(tokens) + model.embeddings.position_embedding.weight
        for layer in model.encoder.layers:
            normed, attention = layer.layer_norm1(hidden), layer.self_attn
            heads = [
                project(normed).unflatten(-1, (TEXT_HEADS, -1)).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            ]
            attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
            hidden = hidden + attention.out_proj(attended.transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.layer_norm2(hidden))
        return model.final_layer_norm(hidden)


def on_device(network: nn.Module, device: str) -> nn.Module:
    return nn.Module.to(network, device, memory_format=torch.channels_last)
