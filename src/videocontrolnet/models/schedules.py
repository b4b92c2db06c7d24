"""A checkpoint's scheduler config as the steps of our sampler."""

from collections.abc import Mapping
from typing import Any

from diffusers import DDIMScheduler, LCMScheduler

from videocontrolnet.diffusion.protocols import Step
from videocontrolnet.errors import SettingsError
from videocontrolnet.models.weights import quiet

STABLE_DIFFUSION = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "set_alpha_to_one": False,
    "steps_offset": 1,
}


class Schedule:
    """DDIM on the checkpoint's noise levels, whatever sampler it names, or LCM for a consistency model."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.consistency = config.get("_class_name") == "LCMScheduler"
        with quiet():
            self._scheduler = (LCMScheduler if self.consistency else DDIMScheduler).from_config(dict(config))
        self.prediction: str = self._scheduler.config.prediction_type

    def steps(self, count: int) -> tuple[Step, ...]:
        """Each step lands where the next starts. diffusers' DDIM misses that when its timesteps are unevenly spaced."""
        scheduler = self._scheduler
        levels = scheduler.alphas_cumprod.tolist()
        most = scheduler.config.original_inference_steps if self.consistency else len(levels)
        if not 1 <= count <= most:
            raise SettingsError(f"--steps is {count}, but this model takes 1 to {most}.")
        scheduler.set_timesteps(count)
        times = scheduler.timesteps[:count].clamp(0, len(levels) - 1).tolist()
        path = [levels[t] for t in times] + [1.0 if self.consistency else float(scheduler.final_alpha_cumprod)]
        return tuple(
            Step(t, now**0.5, (1 - now) ** 0.5, then**0.5, (1 - then) ** 0.5, self.consistency)
            for t, now, then in zip(times, path, path[1:], strict=False)
        )
