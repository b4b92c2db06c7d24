"""The shot's own changing light, which is taken out of paint when it is laid and put back in every frame."""

from dataclasses import dataclass

from torch import Tensor

from videocontrolnet.geometry.warping import blur
from videocontrolnet.methods.paint.parameters import Parameters
from videocontrolnet.surfaces.view import Passes


@dataclass(frozen=True)
class Light:
    used: bool  # if not, light is part of the paint
    band: float
    parameters: Parameters

    def removed(self, picture: Tensor, view: Passes) -> Tensor:
        return (picture + self.parameters.dark) / self._of(view) if self.used else picture

    def applied(self, paint: Tensor, view: Passes) -> Tensor:
        return paint * self._of(view) - self.parameters.dark if self.used else paint

    def _of(self, view: Passes) -> Tensor:
        """The shot's colour, averaged within each surface. It is 1 on mid grey."""
        radius, weight = max(1, round(self.parameters.light * self.band * view.size[0])), 1 - 0.99 * view.rim
        return 2 * blur((view.colour + self.parameters.dark) * weight, radius) / blur(weight, radius)
