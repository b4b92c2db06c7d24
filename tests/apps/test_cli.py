import io
import json
import shutil
import subprocess
import sys
from dataclasses import fields
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.output.rigs import frames_of, names
from tests.toy_model import ToyModel
from videocontrolnet import ModelSettings, OutputError, Progress, Settings, ShotSettings, generate_shot
from videocontrolnet.apps import terminal
from videocontrolnet.apps.cli import application, main
from videocontrolnet.apps.options import command_line, with_options
from videocontrolnet.scenes import save_shot
from videocontrolnet.settings import flag
from videocontrolnet.workflows.demo import SETTINGS, demonstrate


@pytest.fixture
def vcn(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds `shot`, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    save_shot(generate_shot("drift", 2, (64, 40)), "shot")

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr("videocontrolnet.models.load_model", lambda settings: ToyModel())


def test_help_needs_no_heavy_library():
    script = (
        "import sys; from videocontrolnet.apps.cli import application;"
        "application()(['render', '--help'], standalone_mode=False);"
        "print({'torch', 'numpy', 'cv2', 'av', 'diffusers', 'gradio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_every_command_has_an_example_and_render_has_every_setting():
    commands = typer.main.get_command(application()).commands
    assert all(f"Example: vcn {name}" in " ".join(command.help.split()) for name, command in commands.items())
    flags = {name for parameter in commands["render"].params for name in parameter.opts}
    assert flags >= {flag(spec.name) for group in (Settings, ModelSettings, ShotSettings) for spec in fields(group)}


@given(
    st.builds(
        Settings,
        prompt=st.text() | st.just("--seed"),
        seed=st.integers(0, 2**63 - 1),
        guidance=st.none() | st.floats(0, 100),
        size=st.none() | st.tuples(st.integers(16, 999), st.integers(16, 999)),
        fps=st.sampled_from([None, "29.97", "30000/1001"]),
        keep_index=st.lists(st.integers(0, 9), max_size=2),
        picture=st.sampled_from([(), ("3:a:b.png", "4:c d.png")]),
    ),
    st.builds(ModelSettings, control=st.sampled_from(["depth", ("normal:0.5", "canny")]), safety_checker=st.booleans()),
)
def test_settings_come_back_from_their_command_line(settings, model_settings):
    found = []

    def command(first: Settings, second: ModelSettings):
        found.extend([first, second])

    app = typer.Typer()
    app.command()(with_options(command))
    app(command_line(settings, model_settings), standalone_mode=False)
    assert found == [settings, model_settings]


def test_a_record_repeats_a_run_of_the_bundled_model_and_flags_override_it(vcn, tmp_path):
    status, out, err = vcn("render shot -o a --model mini --prompt brick --seed 3 --steps 2 --size 64x40")
    assert (status, out) == (0, "a\n")
    assert "Planning" in err and "Running mini on " in err and "large model" not in err
    assert vcn("render shot -o b --settings a/run.json")[0] == 0
    assert np.array_equal(frames_of(tmp_path / "a"), frames_of(tmp_path / "b"))
    assert vcn("render shot -o c --settings a/run.json --seed 0")[0] == 0
    first, last = (json.loads((tmp_path / name / "run.json").read_text())["settings"] for name in "ac")
    assert last == first | {"seed": 0}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("render [bold]gone:smile: -o out.mp4", "[bold]gone:smile:"),
        ("render shot -o out.mp4 --model ./gone", "--model mini"),
        ("render shot -o out.mp4 --steps 0", "--steps"),
        ("render shot -o out.mp4 --epochs 3", "--method noise-opt"),
        ("render shot -o out.mp4 --settings gone.json", "gone.json"),
        ("render shot -o shot/depth/0001.npy/out.mp4", "0001.npy"),
        ("batch -o set", "no shot"),
        ("batch shot -o set --prompt-list gone.txt", "gone.txt"),
    ],
)
def test_a_fault_is_a_message_and_status_2(vcn, tmp_path, line, words):
    status, out, err = vcn(line)
    assert (status, out, names(tmp_path)) == (2, "", ["shot"])
    assert words in err
    assert "Traceback" not in err


@pytest.mark.usefixtures("toy")
def test_ctrl_c_says_how_to_go_on(vcn, monkeypatch):
    def interrupt(self, images):
        raise KeyboardInterrupt

    monkeypatch.setattr(ToyModel, "screen", interrupt)
    status, _, err = vcn("render shot -o out.mp4 --method framewise")
    assert status == 130
    assert "same command" in err


@pytest.mark.usefixtures("toy")
def test_progress_as_json(vcn):
    lines = [
        json.loads(line)
        for line in vcn("render shot -o out --method framewise --prompt brick --progress json")[2].splitlines()
    ]
    assert {"stage": "Sampling", "done": 2, "total": 2} in lines


@pytest.mark.usefixtures("toy")
def test_batch_ends_with_a_summary_and_fails_if_a_shot_did(vcn, tmp_path):
    (tmp_path / "prompts.txt").write_bytes("\ufeffbrick\r\n\r\nsnow\r\n".encode())
    options = "-o set --method framewise --prompt-list prompts.txt --seed 1 --seed 2 --format h264"
    status, out, _ = vcn(f"batch gone shot {options}")
    assert status == 2
    assert out.endswith("4 rendered, 0 skipped, 4 failed\n")
    assert len(list(tmp_path.glob("set/shot/brick-*-seed[12].mp4"))) == 2
    status, out, _ = vcn(f"batch shot {options} --json")
    assert (status, [run["status"] for run in json.loads(out)]) == (0, ["skipped"] * 4)


@pytest.mark.usefixtures("toy")
def test_what_windows_shells_leave_undone_is_done_for_paths_alone(vcn, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("a", "b"):
        shutil.copytree("shot", tmp_path / "home/takes [1]" / name)
    status, out, _ = vcn("batch -o ~/set --method framewise --json --prompt * --prompt ~", "~/takes [1]/*")
    runs = [(Path(run["shot"]).name, run["prompt"]) for run in json.loads(out)]
    assert (status, runs, names(tmp_path / "home/set")) == (0, list(product("ab", "*~")), ["a", "b"])
    assert "gone*" in vcn("batch gone* -o set")[1]


def test_bars_show_the_time_left_from_where_a_run_resumed_and_the_loss_curve(monkeypatch):
    screen, now = io.StringIO(), [0.0]
    monkeypatch.setattr(terminal, "_console", Console(file=screen, force_terminal=True, width=100))
    monkeypatch.setattr(terminal, "monotonic", lambda: now[0])
    with terminal.progress_bars() as report:
        for done, loss in [(50, 8.0), (51, 4.0), (52, 1.0)]:
            report(Progress("[red]Optimising", done, 62, loss))
            now[0] += 30
    assert all(words in screen.getvalue() for words in ("[red]Optimising", "52/62", "0:05:00 left", "█▄▁"))


def test_the_demo_replaces_its_own_output_and_no_other(tmp_path):
    out = tmp_path / "demo.mp4"
    assert frames_of(demonstrate(out, model=ToyModel(), frames=2).path).shape == (2, 164, 768, 3)
    assert demonstrate(out, SETTINGS, ToyModel(), frames=2).made == 0
    assert demonstrate(out, SETTINGS, ToyModel(), frames=3).made == 3
    out.write_text("mine")
    with pytest.raises(OutputError):
        demonstrate(out, model=ToyModel(), frames=2)
