"""The manual's examples run, and its links and flags lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from torch.distributed.run import get_args_parser

from videocontrolnet.apps.cli import application, main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w#-])--[a-z][a-z-]*[a-z]")
TESTED_ELSEWHERE = ("demo", "ui")
COMMANDS = typer.main.get_command(application())

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def vcn_lines(block):
    """The arguments of each line that calls vcn."""
    lines = map(str.strip, block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\S+/)?vcn ", line)]


def examples(page):
    """In order: a command as a list of arguments, Python as text."""
    for language, block in FENCED.findall(read(page)):
        if language == "python":
            yield block
        elif language == "sh":
            yield from (words for words in vcn_lines(block) if words[0] not in TESTED_ELSEWHERE)


def flags_of(command):
    return {"--help"} | {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def known_flags():
    """Those of vcn, of the scripts that the manual names, and of torchrun."""
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("training/*.py"), ROOT / "blender/build.py"]
    declared = {name for script in scripts for name in re.findall(r'"(--[a-z-]+)"', read(script))}
    own = set().union(*map(flags_of, [COMMANDS, *COMMANDS.commands.values()]))
    return own | declared | set(FLAG.findall(get_args_parser().format_help()))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/data/shot", tmp_path / "shot")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, f"an example in {page.name}", "exec"), names)
            continue
        with pytest.raises(SystemExit) as stop:
            main(example)
        assert not stop.value.code, f"vcn {shlex.join(example)}"


@every_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", read(page))):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not (target.exists() and target.is_relative_to(ROOT)) or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@every_page
def test_flags_exist(page, known_flags):
    ours = re.sub(r"\b(pip install|pytest|ruff|git) [^`\n]*", "", read(page))
    assert not set(FLAG.findall(ours)) - known_flags


@every_page
def test_commands_that_cannot_run_here_have_their_own_flags(page):
    for _, block in FENCED.findall(read(page)):
        for words in vcn_lines(block):
            command = COMMANDS if words[0].startswith("-") else COMMANDS.commands[words[0]]
            assert not {word.partition("=")[0] for word in words if FLAG.match(word)} - flags_of(command), words
