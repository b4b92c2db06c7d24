"""The page's controls, and what each sets off. Users' text is only ever shown in text boxes, never as markup."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import gradio as gr

from videocontrolnet.apps.commands.preview import LOOKS, render_command
from videocontrolnet.apps.page.form import Choice, Form, number
from videocontrolnet.apps.page.studio import Cancelled, Studio, shot_path
from videocontrolnet.apps.terminal import explain
from videocontrolnet.errors import VcnError
from videocontrolnet.settings import DECLARED, ModelSettings, Settings, ShotSettings
from videocontrolnet.workflows.demo import SETTINGS as DEMO

Values = dict[Any, Any]  # by control
Work = Callable[[Values, Path, Choice], tuple[str, Values]]  # gives what to say, and what to show

STYLE: dict[str, Any] = {
    "theme": gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
    "footer_links": [],
    "css": """
        .code textarea { font-family: var(--font-mono); font-size: var(--text-sm); }
        #status-bar { position: sticky; top: 0; z-index: 30; background: var(--body-background-fill); }
        #status.fault textarea { color: var(--error-text-color); }
        .gradio-container { overflow: clip !important; --block-info-text-color: var(--block-title-text-color); }
        #looks .thumbnail-lg { aspect-ratio: auto; }
        #looks .thumbnail-lg.selected { outline: 4px solid var(--color-accent); }
        #looks .grid-wrap { max-height: none; min-height: 0; padding-top: 32px; }
    """,
}


class Page:
    def __init__(self, studio: Studio, shot: Path | None) -> None:
        self._studio, self._form = studio, Form()
        start = {} if shot else {"model": "mini", "prompt": DEMO.prompt}
        with gr.Blocks(title="Video ControlNet", analytics_enabled=False) as self.blocks:
            gr.Markdown("## Video ControlNet")
            with gr.Row(elem_id="status-bar", equal_height=True):
                self._status = gr.Textbox(label="Status", elem_id="status", interactive=False, max_lines=6, scale=8)
                self._cancel = gr.Button("Cancel", size="md", min_width=100)
            with gr.Row():
                with gr.Column(scale=2):
                    self._lay_out_settings(shot or studio.demo_shot(), start)
                with gr.Column(scale=3):
                    self._lay_out_steps()
            self._connect()

    def _lay_out_settings(self, shot: Path, start: dict[str, str]) -> None:
        form = self._form
        self._shot = gr.Textbox(str(shot), label="Shot", info="A folder of passes, or a video, on this computer.")
        form.add(("prompt", "negative_prompt", "model", "seed", "strength"), **start)
        with gr.Accordion("Method", open=False):
            form.add(["method"])
            self._methods = {}
            for method in DECLARED["method"].choices:
                with gr.Column(visible=method == Settings.method) as self._methods[method]:
                    form.add_group(Settings, method)
        for title, group in (("Picture and output", Settings), ("Networks", ModelSettings), ("Reading", ShotSettings)):
            with gr.Accordion(title, open=False):
                form.add_group(group)

    def _lay_out_steps(self) -> None:
        shown = {"interactive": False, "buttons": ["download", "fullscreen"]}
        with gr.Tabs():
            with gr.Tab("1. Check"):
                self._check = gr.Button("Open the shot")
                self._sheet = gr.Image(label="What the model will be given", show_label=False, **shown)
                self._findings = gr.Textbox(label="Check", elem_classes="code", interactive=False, max_lines=40)
            with gr.Tab("2. Looks"):
                with gr.Row():
                    self._count = gr.Slider(1, 16, LOOKS, step=1, label="Looks to try", info="Counting on from Seed.")
                    self._frame = gr.Textbox(label="Frame", info="Empty: the one that a render starts from.")
                self._prompts = gr.Textbox(label="Other prompts to try", placeholder="One a line", lines=2)
                self._preview = gr.Button("Preview looks", variant="primary")
                self._gallery = gr.Gallery(
                    label="Click a look to pick it", elem_id="looks", allow_preview=False, object_fit="contain", **shown
                )
                self._looks = gr.State([])
            with gr.Tab("3. Render"):
                self._render = gr.Button("Render the shot", variant="primary")
                self._player = gr.Video(label="Source and result", interactive=False, autoplay=True, loop=True)
                self._download = gr.DownloadButton("Download the result", interactive=False)
        self._command = gr.Textbox(
            label="The same in a terminal", elem_id="command", elem_classes="code", interactive=False, buttons=["copy"]
        )

    def _connect(self) -> None:
        form, load = self._form, self.blocks.load
        inputs = {self._shot, self._count, self._frame, self._prompts, *form.values()}
        quiet = {"api_visibility": "private", "show_progress": "hidden"}
        for triggers, work, outputs in (
            ([load, self._check.click, self._shot.submit], self._do_check, [self._findings, self._sheet]),
            ([self._preview.click], self._do_preview, [self._gallery, self._looks]),
            ([self._render.click], self._do_render, [self._player, self._download]),
        ):
            outputs = [self._status, *outputs]
            gr.on(
                triggers, self._guarded(work), inputs, outputs, show_progress_on=self._status, api_visibility="private"
            )
        self._cancel.click(self._studio.cancel, queue=False, **quiet)
        picked = [self._status, form["prompt"], form["seed"], form["root"]]
        self._gallery.select(_pick, self._looks, picked, **quiet)
        last_shots = [form["root"], self._findings, self._sheet, self._gallery]
        self._shot.change(lambda: ("", "", None, None), None, last_shots, **quiet)
        changes = [load, self._shot.change, *(control.change for control in form.values())]
        gr.on(changes, self._spell, inputs, self._command, trigger_mode="always_last", **quiet)
        form["method"].change(
            lambda chosen: [gr.update(visible=method == chosen) for method in self._methods],
            form["method"],
            list(self._methods.values()),
            **quiet,
        )

    def _guarded(self, work: Work) -> Callable[..., Values]:
        """The work with progress, cancelling, and its warnings or its fault in the status box."""

        def run(values: Values, bar: gr.Progress = gr.Progress()) -> Values:  # noqa: B008 (how Gradio is asked for it)
            try:
                with self._studio.working(lambda at: bar(at.done / (at.total or 1), at.stage)), _logged() as records:
                    bar(0, "Starting")
                    message, shown = work(values, shot_path(values[self._shot]), self._form.read(values))
                    message = "\n".join([message, *(record.getMessage() for record in records)])
            except Cancelled:
                message, shown = "Cancelled. A render with the same settings goes on from where it stopped.", {}
            except (VcnError, OSError) as error:
                return {self._status: gr.update(value=f"Error: {explain(error)}", elem_classes=["fault"])}
            return {self._status: gr.update(value=message, elem_classes=[]), **shown}

        return run

    def _do_check(self, values: Values, shot: Path, choice: Choice) -> tuple[str, Values]:
        findings, sheet = self._studio.check(shot, choice)
        return findings.splitlines()[0], {self._findings: findings, self._sheet: str(sheet)}

    def _do_preview(self, values: Values, shot: Path, choice: Choice) -> tuple[str, Values]:
        prompts = [choice.settings.prompt, *filter(str.strip, (values[self._prompts] or "").splitlines())]
        seeds = range(choice.settings.seed, choice.settings.seed + int(values[self._count]))
        frame = number("frame", values[self._frame]) if (values[self._frame] or "").strip() else None
        found, files = self._studio.preview(shot, choice, prompts, seeds, frame)
        looks = [look.settings for look in found.looks]
        tiles = [(str(file), f"Seed {look.seed}: {look.prompt}") for file, look in zip(files, looks, strict=True)]
        shown = {self._gallery: gr.update(value=tiles, selected_index=None), self._looks: looks}
        return f"These are frame {found.frame}. {found.estimate}", shown

    def _do_render(self, values: Values, shot: Path, choice: Choice) -> tuple[str, Values]:
        result, comparison, copy = self._studio.render(shot, choice)
        shown = {self._player: str(comparison), self._download: gr.update(value=str(copy), interactive=True)}
        return f"Done. The result is kept as {result}.", shown

    def _spell(self, values: Values) -> str:
        try:
            return render_command(shot_path(values[self._shot]), *self._form.read(values))
        except VcnError as error:
            return f"# {error}"


def _pick(looks: list[Settings], event: gr.SelectData) -> tuple[Any, str, str, str]:
    look = looks[event.index]
    status = gr.update(value=f"Picked seed {look.seed}. Keep the other settings to get this look.", elem_classes=[])
    return status, look.prompt, str(look.seed), "" if look.root is None else str(look.root)


@contextmanager
def _logged() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("videocontrolnet"), BufferingHandler(1000)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
