"""The settings' fields as the page's controls, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, fields
from typing import Any, NamedTuple, get_args

import gradio as gr

from videocontrolnet.errors import SettingsError
from videocontrolnet.models.presets import PRESETS
from videocontrolnet.output.recipe import spelled
from videocontrolnet.settings import ModelSettings, Settings, ShotSettings, flag

GROUPS = (Settings, ModelSettings, ShotSettings)
FIELDS = {spec.name: spec for group in GROUPS for spec in fields(group)}


class Choice(NamedTuple):
    settings: Settings
    model_settings: ModelSettings
    shot_settings: ShotSettings


class Form(dict[str, Any]):
    """Controls by their fields' names."""

    def add(self, names: Iterable[str], **values: Any) -> None:
        """Place controls in the current layout, for those fields that have none yet."""
        for name in names:
            if name not in self:
                self[name] = _control(FIELDS[name], values.get(name, spelled(FIELDS[name], FIELDS[name].default)))

    def add_group(self, group: type, method: str | None = None) -> None:
        self.add(spec.name for spec in fields(group) if spec.metadata.get("method") == method)

    def read(self, values: Mapping[Any, Any]) -> Choice:
        """The settings, given each control's value. Those for other methods than the chosen one are left out."""
        method = values[self["method"]]
        used = [spec for spec in FIELDS.values() if spec.metadata.get("method", method) == method]
        given = {spec.name: _value(spec, values[self[spec.name]]) for spec in used}
        groups = (group(**{f.name: given[f.name] for f in fields(group) if f.name in given}) for group in GROUPS)
        return Choice(*groups)  # type: ignore[arg-type]


def number(name: str, text: Any, kind: type = int) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise SettingsError(f"{flag(name)} is {text!r}; give a {'whole ' * (kind is int)}number.") from None


def _control(spec: Field[Any], value: Any) -> Any:
    rules = spec.metadata
    about = {"label": spec.name.replace("_", " ").capitalize(), "info": rules["help"], "interactive": True}
    if spec.type is bool:
        return gr.Checkbox(value, **about)
    if spec.name == "model":
        return gr.Dropdown(list(PRESETS), value=value, allow_custom_value=True, **about)
    if "choices" in rules:
        choices = [*([("default", "")] if spec.default is None else []), *rules["choices"]]
        return gr.Dropdown(choices, value=value or "", **about)
    if spec.type is float:
        return gr.Slider(*rules["bounds"], value=value, step=0.01, **about)
    # Numbers are text too: a browser's own would round a long seed, and could not be left empty.
    if rules.get("repeat"):
        hint = f"{rules['metavar']}, one a line"
        return gr.Textbox("\n".join(map(str, value)), placeholder=hint, lines=2, **about)
    return gr.Textbox("" if value is None else str(value), placeholder=rules.get("metavar"), **about)


def _value(spec: Field[Any], shown: Any) -> Any:
    def item(text: Any) -> Any:
        kind = (get_args(spec.type) or (spec.type,))[0]
        return number(spec.name, text, kind) if kind in (int, float) else text

    text = "" if shown is None else shown.strip() if isinstance(shown, str) else shown
    if text == "":
        return spec.default
    if spec.metadata.get("repeat"):
        return tuple(item(line.strip()) for line in text.splitlines() if line.strip())
    return item(text)
