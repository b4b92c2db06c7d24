import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from videocontrolnet.apps.terminal import ProgressStyle, leads, progress_bars
from videocontrolnet.errors import InputError, VcnError
from videocontrolnet.settings import ModelSettings, Settings, ShotSettings

if TYPE_CHECKING:
    from videocontrolnet.datasets import Outcome

STATUSES = ("rendered", "skipped", "failed")


def command(
    *,
    shots: Annotated[list[Path] | None, typer.Argument(metavar="SHOT...", help="Folders or video files.")] = None,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FOLDER", help="Gets SHOT/PROMPT-seedN for each run.")],
    prompt: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Repeat for several.")] = None,
    seed: Annotated[list[int] | None, typer.Option(metavar="N", help="Repeat for several. Default: 0.")] = None,
    prompt_list: Annotated[Path | None, typer.Option(metavar="FILE", help="More prompts, one a line.")] = None,
    shot_list: Annotated[Path | None, typer.Option(metavar="FILE", help="More shots, one a line.")] = None,
    settings: Settings,
    model_settings: ModelSettings,
    shot_settings: ShotSettings,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace outputs of other settings.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every run's outcome as JSON.")] = False,
    progress: Annotated[ProgressStyle, typer.Option(help="How progress shows on stderr.")] = "bars",
) -> None:
    """Render many shots, with every prompt and seed, loading the model once.

    It skips finished work and goes on past a bad shot. Under torchrun the ranks share the runs.

    Example: vcn batch shots/* --model mini --prompt brick --prompt snow --seed 0 --seed 1 -o dataset
    """
    paths, prompts = [*(shots or ()), *map(Path, _lines(shot_list))], [*(prompt or ()), *_lines(prompt_list)]

    from videocontrolnet.datasets import render_dataset
    from videocontrolnet.team import Team

    with Team.join() as team, progress_bars(progress) as report:
        outcomes = render_dataset(
            paths,
            out,
            settings,
            prompts=prompts,
            seeds=seed or (),
            model=model_settings,
            shot_settings=shot_settings,
            overwrite=overwrite,
            report=report,
            team=team,
        )
        if leads():
            typer.echo(_json(outcomes) if as_json else _summary(outcomes))
        team.wait()  # torchrun ends every rank as soon as one fails, and the summary must be out by then
    if leads() and (failed := sum(outcome.status == "failed" for outcome in outcomes)):
        raise VcnError(f"{failed} of {len(outcomes)} runs failed. Mend them, and run the same command again.")


def _lines(file: Path | None) -> list[str]:
    if file is None:
        return []
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as that.") from None
    if not lines:
        raise InputError(f"{file} is empty; give one entry a line.")
    return lines


def _summary(outcomes: "list[Outcome]") -> str:
    counts = Counter[str](outcome.status for outcome in outcomes)
    failures = [f"failed: {each.item.shot} -> {each.item.out}: {each.error}" for each in outcomes if each.error]
    return "\n".join([*failures, ", ".join(f"{counts[status]} {status}" for status in STATUSES)])


def _json(outcomes: "list[Outcome]") -> str:
    runs = [asdict(each.item) | {"status": each.status, "error": each.error} for each in outcomes]
    return json.dumps(runs, indent=1, default=str)
