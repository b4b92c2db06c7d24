"""The one path from a shot to written frames."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from videocontrolnet import models, readers
from videocontrolnet.diffusion.protocols import Model
from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.methods import method_named
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.paint import given_picture
from videocontrolnet.models.devices import choose_device
from videocontrolnet.output.record import Inputs, Record, describe
from videocontrolnet.output.saving import Result, Saving
from videocontrolnet.output.targets import Reel, Target, target_for
from videocontrolnet.progress import Report, ignore
from videocontrolnet.settings import DECLARED, ModelSettings, Settings, ShotSettings, expect
from videocontrolnet.settings.declaring import refuse_unknown
from videocontrolnet.shot import Shot
from videocontrolnet.team import Team
from videocontrolnet.workflows.continuing import bordering_frames
from videocontrolnet.workflows.keeping import Keeper

logger = logging.getLogger(__name__)


def render(
    shot: Shot | str | Path,
    out: str | Path,
    settings: Settings | None = None,
    *,
    model: Model | ModelSettings | str | Path = "sd15",
    shot_settings: ShotSettings | None = None,
    overwrite: bool = False,
    report: Report = ignore,
    team: Team | None = None,
    **overrides: Any,
) -> Result:
    """Make a shot's frames, and write them to `out`: a .mp4, .mov or .mkv video, or else a folder.

    Any field of the three groups of settings may be given by name, as in `render("shot", "out.mp4", prompt="brick")`.
    The same call goes on from a run that was stopped, and does nothing for one that is finished. With a `team`, every
    rank makes the call.
    """
    settings, model, shot_settings = chosen(settings, model, shot_settings, overrides)
    check_output(out, overwrite)
    renderer = Renderer(model, shot_settings, team, report)
    return renderer.render(renderer.open(shot), Path(out), settings, overwrite)


def chosen(
    settings: Settings | None,
    model: Any,
    shot_settings: ShotSettings | None,
    overrides: dict[str, Any],
) -> tuple[Settings, Model | ModelSettings, ShotSettings]:
    """The three groups of settings, each with its own fields of the overrides."""
    expect("settings", settings, Settings | None, "a Settings, or its fields as keywords")
    expect("shot_settings", shot_settings, ShotSettings | None, "a ShotSettings, or its fields as keywords")
    refuse_unknown(overrides, list(DECLARED))
    for_model = ModelSettings.own(overrides)
    if not isinstance(getattr(model, "settings", None), ModelSettings):
        model = models.settings_for(model, for_model)
    elif for_model:
        raise SettingsError(f"The model is loaded already; give {', '.join(for_model)} to load_model instead.")
    return (
        (settings or Settings()).overridden(Settings.own(overrides)),
        model,
        (shot_settings or ShotSettings()).overridden(ShotSettings.own(overrides)),
    )


def check_output(out: str | Path, overwrite: bool) -> None:
    expect("out", out, str | PathLike, "a path")
    expect("overwrite", overwrite, bool, "True or False")


class Renderer:
    """Renders one run after another. The model is loaded, and a shot's depth estimated, once and only if needed."""

    def __init__(
        self,
        model: Model | ModelSettings,
        shot_settings: ShotSettings | None = None,
        team: Team | None = None,
        report: Report = ignore,
    ) -> None:
        expect("team", team, Team | None, "what Team.join() gave")
        expect("report", report, Callable, "a function that takes a Progress")
        self.model = None if isinstance(model, ModelSettings) else model
        self.model_settings = model if isinstance(model, ModelSettings) else model.settings
        self.shot_settings, self.team, self.report = shot_settings or ShotSettings(), team or Team(), report
        self.unloadable = False  # whether loading the model has failed
        self._completed: tuple[Shot, Shot] | None = None
        self._checked: dict[str, str] = {}

    def open(self, shot: Shot | str | Path) -> Shot:
        expect("shot", shot, Shot | str | PathLike, "a path or a Shot")
        return shot if isinstance(shot, Shot) else readers.open_shot(shot, self.shot_settings)

    def render(self, shot: Shot, out: Path, settings: Settings, overwrite: bool = False) -> Result:
        target = target_for(out.expanduser(), Reel.of(shot, settings), settings.format)
        check_settings(shot, settings)
        keeper = Keeper(shot, settings)
        if len(set(self.team.gather((shot.numbers, shot.size, settings.prompt, settings.seed, settings.method)))) > 1:
            raise SettingsError("The ranks were given different shots or settings; give each the same command.")
        inputs = Inputs(shot, settings, keeper.files)
        saving = Saving(target, inputs, self.team, self.report)
        with saving.claimed(partial(self.describe, inputs, settings, target), overwrite):
            if saving.missing:
                if done := len(target.reel.times) - len(saving.missing):
                    logger.info("Going on with %s: %d of %d frames are done.", out, done, len(target.reel.times))
                if not settings.prompt and not settings.picture:
                    logger.warning("There is no --prompt, so the model is free to show anything.")
                job = Job(self.complete(shot, settings), self.load(), settings, saving.store, self.team, self.report)
                job.transparent, job.finished = target.alpha, bordering_frames(target, saving.inherited)
                saving.write(_frames(job, saving.missing, keeper), choices(job))
            else:
                logger.info("Every frame of %s is made already.", out)
            return saving.finish()

    def load(self) -> Model:
        if self.model is None:
            self.unloadable = True
            self.model = models.load_model(self.model_settings)
            self.unloadable = False
        return self.model

    def describe(
        self,
        inputs: Inputs,
        settings: Settings,
        target: Target,
        checked: dict[str, str],
        command: str = "render",
    ) -> Record:
        groups = (settings, self.model_settings, self.shot_settings)
        record = describe(inputs, groups, target.path, target.shape, checked | self._checked, self.report, command)
        self._checked = record.checked
        return record

    def complete(self, shot: Shot, settings: Settings) -> Shot:
        """The shot with every pass that the run needs, estimated if it must be."""
        source = self._completed[1] if self._completed and self._completed[0] is shot else shot
        needs = passes_needed(shot, settings, self.model_settings)
        self._completed = (
            shot,
            readers.complete(source, needs, self.shot_settings, self.model_settings.device, self.report),
        )
        return self._completed[1]


def passes_needed(shot: Shot, settings: Settings, model_settings: ModelSettings) -> set[str]:
    edges = "colour" if "colour" in shot.passes else "depth"
    needs = {edges if control.kind == "canny" else control.kind for control in model_settings.control}
    if settings.strength < 1 or settings.keep_mask or settings.keep_index:
        needs.add("colour")
    return needs | ({"object_index"} if settings.keep_index else set())


def choices(job: Job) -> dict[str, Any]:
    """What was chosen where the settings leave it open. The method adds its own as it goes."""
    job.used |= {
        "steps": len(job.painter.schedule),
        "guidance": job.painter.guidance,
        "size": "x".join(map(str, job.painter.size)),
        "fps": str(Reel.of(job.shot, job.settings).fps),
        "device": choose_device(job.model.settings.device).type,
        "dtype": str(job.model.dtype).removeprefix("torch."),
    }
    return job.used


def check_settings(shot: Shot, settings: Settings) -> None:
    """Refuse what can be refused before a model is loaded."""
    if settings.root is not None:
        shot.index(settings.root)
    if settings.strength < 1 and "colour" not in shot.passes:
        raise InputError(f"--strength below 1 starts from the shot's colour, which {shot.name} lacks; leave it out.")
    numbers = [picture.frame for picture in settings.picture]
    for picture in settings.picture:
        shot.index(picture.frame)
        if numbers.count(picture.frame) > 1:
            raise SettingsError(f"--picture is given twice for frame {picture.frame}; give one picture a frame.")
        given_picture(shot, picture.path)


@torch.no_grad()
def _frames(job: Job, wanted: Sequence[int], keeper: Keeper) -> Iterator[tuple[int, Tensor]]:
    for t, image in method_named(job.settings.method)(job, wanted):
        yield t, keeper(t, image)
