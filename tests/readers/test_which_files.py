"""The path that is given is what opens, in the order of its numbers."""

import gc
import shutil

import numpy as np
import pytest

from tests.readers.samples import SHOT, write_exr, write_png
from tests.toy_model import ToyModel
from videocontrolnet import InputError, open_shot, preview, render
from videocontrolnet.readers.files.pictures import open_pictures


def write_frames(folder, name, numbers, size=(24, 16)):
    """Each frame is as grey as 100 plus its number."""
    for number in numbers:
        write_png(folder / name.format(number), np.full((*size[::-1], 3), 100 + number, np.uint8))
    return folder


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        *((name, -8, -3) for name in ("f.{:04}.png", "{:04}.png", "v2_{}.png", "f-{:04}.png")),
        *((name, -3, 2) for name in ("f.{:04}.png", "{}.png", "f{:04}.png", "f-{:03}.png", "f {}_v1.png")),
        ("f{:04}.png", -1, 0),
        *((name, 0, 3) for name in ("f-{:04}.png", "f_-{}.png")),
        *((name, 3, 8) for name in ("f-{:04}.png", "2024-05-{}.png", "f - {}.png")),
    ],
)
def test_a_hyphen_is_a_sign_only_where_it_parts_nothing(tmp_path, name, first, last):
    numbers = tuple(range(first, last + 1))
    for path in (write_frames(tmp_path, name, numbers), tmp_path / name.format(first)):
        shot = open_shot(path)
        assert shot.numbers == numbers
        assert [round(255 * float(shot.colour(t).mean())) - 100 for t in range(len(shot))] == list(numbers)


def test_a_gap_among_negative_frames_is_named(tmp_path):
    with pytest.raises(InputError, match="Frames -4 to -2 are missing"):
        open_shot(write_frames(tmp_path, "{:04}.png", (-6, -5, -1, 0)))


def test_negative_numbers_name_the_output(tmp_path):
    shot = write_frames(tmp_path / "shot", "f.{:04}.png", range(-2, 2), (64, 48))
    render(shot, tmp_path / "out", model=ToyModel(control="canny"), frames="-2-0")
    assert sorted(file.name for file in (tmp_path / "out").glob("*.png")) == ["-001.png", "-002.png", "0000.png"]
    assert open_pictures(tmp_path / "out").numbers == (-2, -1, 0)


def test_previews_and_output_beside_a_video_are_never_the_shot(tmp_path):
    model, project = ToyModel(control="canny"), tmp_path / "project"
    render(write_frames(tmp_path / "frames", "{}.png", range(3), (64, 48)), tmp_path / "made.mp4", model=model)
    project.mkdir()
    shutil.copy(tmp_path / "made.mp4", project / "clip.mp4")
    preview(project, model=model, seeds=[1, 2]).save(project / "looks.png")
    render(project, project / "out.mp4", model=model)
    render(project, project / "out", model=model)
    shutil.copytree(project / "out", project, ignore=shutil.ignore_patterns("*.json"), dirs_exist_ok=True)
    assert open_shot(project).files == (project / "clip.mp4",)
    assert [len(open_shot(project / name)) for name in ("out", "out.mp4", "0002.png", "looks-1.png")] == [3, 3, 3, 1]
    gc.collect()  # a video is open until its shot is collected, and Windows deletes no open file
    for file in [project / "clip.mp4", *project.glob("0*.png")]:
        file.unlink()
    with pytest.raises(InputError, match="no shot but earlier output"):
        open_shot(project)
    shutil.copy(tmp_path / "made.mp4", write_frames(project, "still{}.png", range(2)) / "clip.mp4")
    with pytest.raises(InputError, match=r"several scenes: clip.mp4, still#.png"):
        open_shot(project)


def write_plate(folder, colour, name="{:04}.exr", **header):
    for number in (1, 2, 3):
        planes = np.float16(colour)[:, None, None] * np.ones((72, 128), np.float16)
        planes[:3, 20:50, 30 + number : 70 + number] = np.float16([0.5, 0.3, 0.1])[:, None, None]
        write_exr(folder / name.format(number), dict(zip("RGBA", planes, strict=False)), **header)
    return folder


@pytest.mark.parametrize("header", [{}, {"Scene": "Scene", "RenderTime": "00:01"}])
@pytest.mark.parametrize("colour", [(0.01, 0.02, 1), (-0.2, 0.7, -0.2), (9, 9, 9), (0.2, 0.4, 0.2, 0.3)])
def test_colour_is_pictures_whatever_pass_it_looks_like_and_whatever_lies_beside_it(tmp_path, colour, header):
    shutil.copytree(SHOT, tmp_path / "render")
    plate = write_plate(tmp_path / "plate", colour, **header)
    for path in (plate, plate / "0002.exr"):
        assert open_shot(path).files == tuple(sorted(plate.iterdir()))
    assert (
        open_shot(write_plate(tmp_path / "render", colour, "plate{}.exr", **header) / "plate1.exr").files[0].name
        == "plate1.exr"
    )


def test_a_folders_own_frames_come_before_another_render_within_it(tmp_path):
    shutil.copytree(SHOT, tmp_path / "old")
    assert open_shot(write_frames(tmp_path, "{}.png", range(5))).numbers == (0, 1, 2, 3, 4)


def test_a_stray_file_in_a_plain_folder_is_only_itself(plain):
    write_frames(plain / "rgb", "contact sheet.png", [0])
    assert open_shot(plain / "rgb/contact sheet.png").size == (24, 16) and len(open_shot(plain / "rgb/0001.png")) == 4


def test_a_picture_among_numbered_ones_of_all_sizes_opens_alone(tmp_path):
    for number in range(3):
        write_frames(tmp_path, "t{}.png", [number], (20 + number, 16))
    assert open_shot(tmp_path / "t1.png").size == (21, 16)
    with pytest.raises(InputError, match="same size"):
        open_shot(write_frames(tmp_path, "t{}.png", [3, 4], (20, 16)) / "t0.png")


def test_pictures_that_are_only_named_like_a_pass_are_pictures(tmp_path):
    assert len(open_shot(write_plate(tmp_path / "a", (0.01, 0.02, 1), "motion_test_{}.exr", Scene="Scene"))) == 3
    for name in ("slow_motion", "take"):
        write_frames(tmp_path / "b" / name, "{}.png", range(3))
        write_frames(tmp_path / "c", name + "_{}.png", range(3))
    for folder in "bc":
        with pytest.raises(InputError, match="several scenes"):
            open_shot(tmp_path / folder)
        assert "slow_motion" in str(open_shot(tmp_path / folder, scene="slow").files[0])
