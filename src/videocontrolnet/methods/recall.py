"""What follows from a shot's geometry alone, passed from one run to the next: its survey, and the latest plan."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from videocontrolnet.output.fingerprints import digest
from videocontrolnet.output.kept import keep, open_kept
from videocontrolnet.surfaces.survey import Survey

Tensors = dict[str, Tensor]


@dataclass
class Recall:
    """Of one open shot. A plan is also kept for the next command if its survey is."""

    survey: Survey | None = None
    _plan: tuple[str, bytes] | None = None

    def plan(self, asked: object, make: Callable[[], Tensors]) -> Tensors:
        """`asked` spells out all that decides the plan but the survey."""
        name = digest([self.survey and self.survey.key, repr(asked)])
        lasting = self.survey is not None and self.survey.key is not None
        if self._plan and self._plan[0] == name:
            return load(self._plan[1])
        if lasting and (kept := open_kept(f"plan-{name}")):
            with kept, suppress(OSError, SafetensorError):
                return load(kept.read())
        content = save({key: tensor.to("cpu", copy=True).contiguous() for key, tensor in make().items()})
        self._plan = name, content
        if lasting:
            keep(f"plan-{name}", io.BytesIO(content))
        return load(content)
