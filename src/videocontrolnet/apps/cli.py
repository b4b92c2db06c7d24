"""The `vcn` command: every module of `commands`, with faults turned into messages."""

import atexit
import gc
import io
import logging
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from videocontrolnet import __version__
from videocontrolnet.apps import commands
from videocontrolnet.apps.environment import tune_environment
from videocontrolnet.apps.options import with_options
from videocontrolnet.apps.shell import expanded
from videocontrolnet.apps.terminal import LogHandler, explain, say
from videocontrolnet.errors import VcnError

FAULT, INTERRUPTED = 2, 130  # exit statuses
FULL_COLLECTION = 300  # collections of the middle generation before one of all
RESUMABLE = ("render", "batch")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, and exit with its status."""
    if arguments is None:
        tune_environment()
    if arguments is None and sys.argv[1:2] != ["ui"]:  # which runs for days, and drops whole models
        _spare_collections()
    for stream in (sys.stdout, sys.stderr):
        if os.name == "nt" and isinstance(stream, io.TextIOWrapper):  # redirected, it would have a narrow code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("videocontrolnet"), LogHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        application()(args=arguments, prog_name="vcn", windows_expand_args=False)
    finally:
        logger.removeHandler(handler)


def _spare_collections() -> None:
    """The libraries make a million objects that all stay, and going through them takes seconds at start and at exit."""
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION)
    atexit.register(gc.freeze)


def application() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_vcn)
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name)(_guarded(with_options(command), resumable=module.name in RESUMABLE))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"videocontrolnet {__version__}")
        raise typer.Exit


def _vcn(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Turn a 3D animation's passes, or a plain video, and a prompt into video that does not flicker.

    Example: vcn demo
    """


def _guarded(command: Callable[..., None], resumable: bool) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**{name: expanded(value) for name, value in options.items()})
        except BrokenPipeError:
            raise
        except (VcnError, OSError) as error:
            say(f"Error: {explain(error)}", "red")
            raise typer.Exit(FAULT) from None
        except KeyboardInterrupt:
            say("Stopped. Run the same command again to go on from here." if resumable else "Stopped.")
            raise typer.Exit(INTERRUPTED) from None

    return run
