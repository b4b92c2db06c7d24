"""The rule for what may be replaced, with --frames and for files that are no run's."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.output.rigs import Pictures, Stop, contents, frames_of, names, ramps, stop_at, toy_render
from videocontrolnet import OutputError
from videocontrolnet.output import files
from videocontrolnet.output.replacing import among
from videocontrolnet.output.side_file import SideFile

SHOT = Pictures(ramps(5, 16, 16))


def frames_in(folder):
    return {int(file.stem): file.read_bytes() for file in folder.glob("*.png")}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The frames of an unbroken run of each prompt."""
    runs = {prompt: toy_render(SHOT, tmp_path_factory.mktemp(prompt), prompt=prompt) for prompt in ("brick", "snow")}
    return {prompt: frames_in(result.path) for prompt, result in runs.items()}


SPANS = st.tuples(st.integers(1, 5), st.integers(1, 5)).map(sorted).map(tuple)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["brick", "snow"]), SPANS, st.booleans()), min_size=2, max_size=4))
def test_a_frame_changes_only_if_it_is_asked_for_with_overwrite(whole, commands):
    with tempfile.TemporaryDirectory() as name:
        out, prompts = Path(name), {}
        for prompt, (first, last), overwrite in commands:
            asked = dict.fromkeys(range(first, last + 1), prompt)
            try:
                toy_render(SHOT, out, prompt=prompt, frames=(first, last), overwrite=overwrite)
            except OutputError:
                assert not overwrite and set(prompts.values()) != {prompt}
            else:
                assert overwrite or all(prompts.get(number, prompt) == prompt for number in asked)
                prompts |= asked
            assert frames_in(out) == {number: whole[each][number] for number, each in prompts.items()}
            recorded = [json.loads(file.read_bytes())["settings"]["prompt"] for file in out.glob("*run.json")]
            assert sorted(recorded) == sorted(set(prompts.values()))


def test_a_range_says_what_stays_and_the_rest_is_replaced_only_when_asked(tmp_path, whole, caplog):
    record = toy_render(SHOT, tmp_path).record.read_bytes()
    toy_render(SHOT, tmp_path, prompt="snow", frames="2-3", overwrite=True)
    (kept,) = tmp_path.glob("earlier-*")
    assert kept.read_bytes() == record and "keeps 3 frame(s)" in caplog.text and kept.name in caplog.text
    with pytest.raises(OutputError, match=r"0001\.png is from another run.*--overwrite"):
        toy_render(SHOT, tmp_path, prompt="snow")
    assert toy_render(SHOT, tmp_path, prompt="snow", overwrite=True).made == 3
    assert frames_in(tmp_path) == whole["snow"] and not kept.exists()


def test_a_range_in_another_format_replaces_those_numbers_alone(tmp_path):
    toy_render(SHOT, tmp_path)
    toy_render(SHOT, tmp_path, format="exr", frames="2-4", overwrite=True)
    assert names(tmp_path)[:5] == ["0001.png", "0002.exr", "0003.exr", "0004.exr", "0005.png"]


def test_a_range_that_makes_nothing_leaves_the_earlier_run_able_to_go_on(tmp_path, whole):
    toy_render(SHOT, tmp_path)
    with pytest.raises(Stop):
        toy_render(SHOT, tmp_path, prompt="snow", frames="2-3", overwrite=True, report=stop_at("Sampling", 0))
    assert toy_render(SHOT, tmp_path).made == 2
    assert frames_in(tmp_path) == whole["brick"] and names(tmp_path)[5:] == ["run.json"]


@pytest.mark.parametrize("prompt", ["brick", "snow"])
@pytest.mark.parametrize("finished", [False, True])
def test_a_video_is_not_replaced_by_a_part_of_it(tmp_path, prompt, finished):
    out = tmp_path / "out.mp4"
    with suppress(Stop):
        toy_render(SHOT, out, frames="2-4", report=stop_at("Sampling", 99 if finished else 2))
    before = contents(tmp_path)
    for frames in ("2-3", "3-5"):
        with pytest.raises(OutputError, match=r"frames 2-4.*outside --frames"):
            toy_render(SHOT, out, prompt=prompt, frames=frames, overwrite=True)
    assert contents(tmp_path) == before
    assert len(frames_of(toy_render(SHOT, out, prompt=prompt, frames="1-4", overwrite=True).path)) == 4


def test_an_empty_file_is_replaced_unasked(tmp_path):
    for name in ("out.mp4", "notes.txt"):
        (tmp_path / name).touch()
    assert np.shape(frames_of(toy_render(SHOT, tmp_path / "out.mp4").path)) == (5, 16, 16, 3)
    SideFile(tmp_path / "notes.txt", False, []).write("é")
    assert (tmp_path / "notes.txt").read_bytes() == "é".encode()


def test_a_folder_is_never_replaced(tmp_path):
    (tmp_path / "0002.png").mkdir()
    with pytest.raises(OutputError, match=r"0002\.png is a folder"):
        toy_render(SHOT, tmp_path, overwrite=True)
    with pytest.raises(OutputError, match=r"0002\.png is a folder"):
        SideFile(tmp_path / "0002.png", True, [])
    assert names(tmp_path) == ["0002.png"]


def test_a_side_file_is_refused_before_the_work_and_again_after_it(tmp_path):
    file = tmp_path / "new" / "report.html"
    side_file = SideFile(file, False, [])
    assert names(tmp_path) == []
    with pytest.raises(OutputError, match="--overwrite"), side_file.replacing() as partial:
        partial.write_text("ours")
        file.write_text("mine")
    assert contents(file.parent) == {"report.html": b"mine"}
    with pytest.raises(OutputError, match="no folder that you may write to"):
        SideFile(file / "below.html", True, [])


def test_files_are_told_apart_on_a_drive_that_does_not_number_them(tmp_path, monkeypatch):
    one, other, stat = tmp_path / "one", tmp_path / "other", Path.stat
    one.touch()
    other.touch()
    monkeypatch.setattr(Path, "stat", lambda file: os.stat_result((stat(file)[0], 0, *stat(file)[2:])))
    assert among([one], [one, other]) == {one}


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_windows_holds_open_is_waited_for_and_then_named(tmp_path, monkeypatch, refusals):
    replace, left, error = Path.replace, iter(range(refusals)), PermissionError(13, "Access is denied")
    error.winerror = 5

    def refusing(file, target):
        if next(left, None) is not None:
            raise error
        return replace(file, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files, "PAUSES", (0, 0, 0))
    if refusals > len(files.PAUSES):
        with pytest.raises(OutputError, match="Close the program"):
            files.write_whole(tmp_path / "out.mp4", b"new")
        assert names(tmp_path) == []
    else:
        files.write_whole(tmp_path / "out.mp4", b"new")
        assert contents(tmp_path) == {"out.mp4": b"new"}
