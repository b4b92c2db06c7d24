"""The work in hand, and what it last came to. A timer advances it, so the interface never waits."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy
import bpy.utils.previews

from .process import Process

POLL_SECONDS = 0.2
OFFLINE_HINT = "If a model must be downloaded, turn on Preferences > System > Network > Allow Online Access."


@dataclass(frozen=True)
class Step:
    command: list[str]
    log: Path
    finish: Callable[[str], None]  # given the command's stdout, if it succeeds
    resumable: bool = False


class Session:
    def __init__(self) -> None:
        self.process: Process | None = None
        self.steps: list[Step] = []  # the one that runs or was stopped, and those after it
        self.notes: list[str] = []
        self.failed = False
        self.preview: dict[str, Any] = {}  # what `vcn preview --json` printed, and its scene's name
        self.thumbnails: bpy.utils.previews.ImagePreviewCollection | None = None

    @property
    def resumable(self) -> bool:
        return not self.process and bool(self.steps) and self.steps[0].resumable

    def start(self, steps: list[Step]) -> None:
        self.steps, self.notes, self.failed = steps, [], False
        if not bpy.app.timers.is_registered(tick):
            bpy.app.timers.register(tick, first_interval=POLL_SECONDS)
        self.advance()

    def advance(self) -> None:
        """Start the first step, or see how it is doing."""
        try:
            if self.process and (status := self.process.poll()) is not None:
                self._finish(self.process, status)
            if not self.process and self.steps and not self.failed:
                self.process = Process(self.steps[0].command, self.steps[0].log, _environment())
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            self.stop()
            self.notes, self.failed = [str(error)], True

    def stop(self) -> None:
        if self.process:
            self.process.close()
            self.process, self.notes = None, ["Cancelled."]

    def show_looks(self, preview: dict[str, Any]) -> None:
        if self.thumbnails is not None:
            bpy.utils.previews.remove(self.thumbnails)
        self.preview, self.thumbnails = preview, bpy.utils.previews.new() if preview else None
        for look in preview.get("looks", ()):
            self.thumbnails.load(look["file"], look["file"], "IMAGE", force_reload=True)

    def reset(self) -> None:
        self.stop()
        self.show_looks({})
        self.steps, self.notes, self.failed = [], [], False
        if bpy.app.timers.is_registered(tick):
            bpy.app.timers.unregister(tick)

    def _finish(self, process: Process, status: int) -> None:
        output, step = process.close(), self.steps[0]
        self.process, self.failed = None, status != 0
        if self.failed or step.resumable:  # Blender's own chatter matters only if it fails
            self.notes = list(process.messages)
        if not self.failed:
            self.steps.pop(0)
            step.finish(output)
        elif status != 2:
            self.notes.append(f"It stopped with status {status}; see {step.log}.")
        elif not bpy.app.online_access and "download" in " ".join(self.notes).lower():
            self.notes.append(OFFLINE_HINT)


session = Session()


def tick() -> float | None:
    """The timer's function: seconds until the next call, or None when nothing runs."""
    if session.process:
        session.advance()
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.type == "PROPERTIES":
                area.tag_redraw()
    return POLL_SECONDS if session.process else None


def _environment() -> dict[str, str]:
    return {**os.environ, "PYTHONUTF8": "1", **({} if bpy.app.online_access else {"HF_HUB_OFFLINE": "1"})}
