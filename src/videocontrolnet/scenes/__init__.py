"""Procedural shots with exact passes, for the demo, the tests and training."""

from videocontrolnet.scenes.folder import save_shot
from videocontrolnet.scenes.generated import KINDS, generate_shot

__all__ = ["KINDS", "generate_shot", "save_shot"]
