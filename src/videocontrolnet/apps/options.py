"""The settings' fields as command-line options, and back."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from videocontrolnet.output.recipe import AnySettings, read_recipe
from videocontrolnet.settings import ModelSettings, Setting, Settings, ShotSettings, flag

PANELS = {Settings: "Picture", ModelSettings: "Model", ShotSettings: "Reading the shot"}
RecordOption = Annotated[
    Path | None,
    typer.Option("--settings", metavar="RUN.JSON", help="Take an earlier run's settings; other flags override them."),
]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each parameter that is a group of settings spread into one option a field.

    A parameter of the command's own takes the place of a field of the same name, which keeps its default.
    """
    parameters = inspect.signature(command, eval_str=True).parameters
    groups = {name: each.annotation for name, each in parameters.items() if each.annotation in tuple(PANELS)}
    plain = [each.replace(kind=each.KEYWORD_ONLY) for name, each in parameters.items() if name not in groups]
    own = {each.name for each in plain}
    spread = [_option(group, spec) for group in groups.values() for spec in group.declared() if spec.name not in own]
    record = [_parameter("settings_file", RecordOption)] if Settings in groups.values() else []

    def run(settings_file: Path | None = None, **values: Any) -> None:
        flags = {option.name: values.pop(option.name) for option in spread}
        given = {name: value for name, value in flags.items() if value not in (None, [])}
        chosen = read_recipe(settings_file, given) if settings_file else given
        for name, group in groups.items():
            values[name] = group(**group.own(chosen))
        command(**values)

    run.__doc__ = command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in plain + record + spread}
    run.__signature__ = inspect.Signature(plain + record + spread)  # type: ignore[attr-defined]
    return run


def command_line(*settings: AnySettings) -> list[str]:
    """The flags that give these settings: one for each field that is not at its default."""
    words = []
    for group in settings:
        for spec in group.declared():
            value = getattr(group, spec.name)
            if value == spec.default:
                continue
            if isinstance(value, bool):
                words.append(flag(spec.name if value else f"no_{spec.name}"))
                continue
            text = spec.spelled(value)
            for item in text if isinstance(text, list) else [text]:
                words += [flag(spec.name), str(item)]
    return words


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _option(group: type, spec: Setting) -> inspect.Parameter:
    """Its default is None, so that a flag that was given can be told from one that was not."""
    kind: Any = spec.kind
    names = f"{flag(spec.name)}/{flag('no_' + spec.name)}" if kind is bool else flag(spec.name)
    default = None if spec.default in (None, "", ()) else spec.spelled(spec.default)
    if default is not None:
        default = ("on" if default else "off") if kind is bool else default[0] if spec.repeat else default
    choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
    option = typer.Option(
        names,
        help=spec.help + choices + ("" if default is None else f" Default: {default}."),
        metavar=spec.metavar or {int: "N", float: "X", str: "NAME" if choices else "TEXT"}.get(kind),
        rich_help_panel=f"--method {spec.method}" if spec.method else PANELS[group],
        show_default=False,
    )
    return _parameter(spec.name, Annotated[(list[kind] if spec.repeat else kind) | None, option])
