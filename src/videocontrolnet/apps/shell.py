"""What the user's shell needs of a command that we print, and what Windows' shells leave to the program."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BARE = re.compile(r"--?[a-z][a-z-]*|[\w.\\/][\w.\\/:-]*", re.ASCII)
SPECIAL_TO_POWERSHELL = re.compile(r"[$`“”„%\r\n]")  # within double quotes, or changed for cmd
PASSED_BY_VERSION = re.compile(r'"|\\\Z|\A(--)?\Z')  # PowerShell 5 and 7 hand these to a program differently


def quoted(words: Sequence[str]) -> str:
    """A command to paste into the user's shell. On Windows, Git Bash is known by MSYSTEM and cmd by PROMPT."""
    if os.name != "nt" or "MSYSTEM" in os.environ:
        return shlex.join(words)
    return for_cmd(words) if "PROMPT" in os.environ else for_powershell(words)


def for_cmd(words: Sequence[str]) -> str:
    """A % goes between quoted parts, and so names no variable. A line break cannot be typed, and becomes a space."""
    words = [re.sub(r"[\r\n]", " ", word) for word in words]
    return " ".join(word if BARE.fullmatch(word) else "%".join(map(_argument, word.split("%"))) for word in words)


def for_powershell(words: Sequence[str]) -> str:
    """Wherever it can be, the same line as for cmd, since it may be pasted into another window."""
    if any(map(PASSED_BY_VERSION.search, words)):
        line = " ".join(word if BARE.fullmatch(word) else _literal(_argument(word)) for word in words)
        return f"& {{ $PSNativeCommandArgumentPassing = 'Legacy'; {line} }}"
    return " ".join(_literal(word) if SPECIAL_TO_POWERSHELL.search(word) else for_cmd([word]) for word in words)


def _argument(text: str) -> str:
    """As a Windows program reads it. A quote is doubled and not escaped, so that the shell keeps count of them."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def expanded(value: Any) -> Any:
    """An option's value with ~ in a path, and * and ? in a list of paths, replaced as a Unix shell would have."""
    if isinstance(value, Path):
        return value.expanduser() if value.parts[:1] == ("~",) else value
    if isinstance(value, list | tuple) and all(isinstance(item, Path) for item in value):
        return [match for path in map(expanded, value) for match in _matches(path)]
    return value


def _matches(path: Path) -> list[Path]:
    found = [] if os.path.lexists(path) else glob.glob(str(path).replace("[", "[[]"))  # noqa: PTH207 (may be absolute)
    return sorted(map(Path, found)) or [path]
