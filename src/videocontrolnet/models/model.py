"""The loaded networks behind the `Model` protocol."""

import logging
from dataclasses import dataclass, field

import torch
from accelerate import cpu_offload
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor

from videocontrolnet.diffusion.protocols import Codec, Denoiser, Habits, Step
from videocontrolnet.errors import ModelError
from videocontrolnet.models.codecs import Autoencoder
from videocontrolnet.models.denoiser import ControlledUNet, GuidedDenoiser
from videocontrolnet.models.devices import out_of_memory
from videocontrolnet.models.safety import SafetyChecker
from videocontrolnet.models.schedules import Schedule
from videocontrolnet.models.text import TextEncoder
from videocontrolnet.models.weights import Network
from videocontrolnet.settings import ModelSettings

CHECKPOINTED_PARAMETERS = 40_000_000  # a network this large recomputes its blocks when it carries gradients
COMPILED_SHAPES = 256  # the blocks of one class share their compiled code, and differ in width and size

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class StableDiffusion:
    """Any model in the layout of SD 1.5 or SDXL."""

    settings: ModelSettings
    habits: Habits
    networks: ControlledUNet
    text_encoder: TextEncoder
    noise_schedule: Schedule
    autoencoders: list[Autoencoder]  # the full one and, if there is one, the tiny one
    checker: SafetyChecker | None
    files: dict[str, str] = field(default_factory=dict)  # digests of those that it was made of, by their roles

    def __post_init__(self) -> None:
        self.device, self.dtype = self.networks.device, self.networks.dtype
        self.codec: Codec = self.autoencoders[0]
        self.fast_codec: Codec = self.autoencoders[-1]
        self._offloads = 0
        controlnets = list(dict.fromkeys(network for _, network in self.networks.controls))
        coders = [autoencoder.network for autoencoder in self.autoencoders]
        self._convolutional = [self.networks.unet, *controlnets, *coders]
        for network in (self.networks.unet, *(controlnet.network for controlnet in controlnets), *coders):
            if network.num_parameters() >= CHECKPOINTED_PARAMETERS:
                network.enable_gradient_checkpointing()
        self._place()
        if self.settings.compile:
            self._compile()

    def schedule(self, steps: int) -> tuple[Step, ...]:
        return self.noise_schedule.steps(steps)

    def denoiser(self, prompt: str, negative_prompt: str, guidance: float) -> Denoiser:
        guided = guidance > 1 and not self.networks.guidance_width
        if negative_prompt and not guided:
            logger.warning("The negative prompt has no effect with this model at guidance %g.", guidance)
        text = self.text_encoder(prompt, negative_prompt if guided else None, self.device)
        return GuidedDenoiser(self.networks, text, guidance, self.noise_schedule.prediction)

    def screen(self, images: Tensor) -> None:
        if not images.isfinite().all():
            cause = "its weights or a LoRA may be damaged, or a weight or --guidance far too high"
            if self.dtype == torch.float16:
                cause = f"float16 has probably overflowed, so give --dtype bfloat16 or float32; failing that, {cause}"
            raise ModelError(f"{self.settings.model} gave pixels that are not finite numbers: {cause}.")
        if self.checker and self.checker.flags(images):
            raise ModelError(
                f"The safety checker of {self.settings.model} flagged a picture, so the run stopped. "
                "Try another prompt or --seed; if it is mistaken, --no-safety-checker turns it off."
            )

    def offload(self) -> bool:
        savings = [self._work_in_small_parts, *([] if self.device.type == "cpu" else [self._stream_weights])]
        if self._offloads == len(savings):
            return False
        savings[self._offloads]()
        self._offloads += 1
        return True

    @property
    def _all(self) -> list[Network]:
        return [*self._convolutional, *self.text_encoder.networks, *([self.checker.network] if self.checker else [])]

    def _place(self) -> None:
        try:
            for network in self._all:
                network.to(self.device)
            coders = [autoencoder.network for autoencoder in self.autoencoders]  # on a CPU, only these gain by it
            for network in {"cuda": self._convolutional, "cpu": coders}.get(self.device.type, []):
                network.to(memory_format=torch.channels_last)
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            while self.offload():
                pass

    def _work_in_small_parts(self) -> None:
        logger.warning("Memory ran out; going on with smaller tiles.")
        self.networks.graphs.disable()
        for autoencoder in self.autoencoders:
            autoencoder.use_less_memory()

    def _stream_weights(self) -> None:
        logger.warning("%s is short of memory; going on slowly, with the weights in main memory.", self.device)
        for network in self._all:
            # Attention of this class reads its children's weights without calling them.
            cpu_offload(network.to("cpu"), self.device, preload_module_classes=["MultiheadAttention"])

    def _compile(self) -> None:
        """Block by block, so that blocks of one shape are compiled once."""
        config = torch._dynamo.config
        config.recompile_limit = max(config.recompile_limit, COMPILED_SHAPES)
        config.suppress_errors = True  # with no compiler installed, it warns and runs the blocks as they are
        for network in (self.networks.unet, *{controlnet for _, controlnet in self.networks.controls}):
            for block in network.modules():
                if isinstance(block, BasicTransformerBlock | ResnetBlock2D):
                    block.compile()
