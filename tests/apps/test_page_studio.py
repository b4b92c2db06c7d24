"""The page's form and its work, without a browser."""

import shutil
from dataclasses import replace
from zipfile import ZipFile

import pytest

from videocontrolnet import Control, ModelSettings, Settings, ShotSettings, generate_shot
from videocontrolnet.progress import ignore
from videocontrolnet.readers.files.pictures import open_pictures
from videocontrolnet.scenes import save_shot

pytestmark = pytest.mark.slow
pytest.importorskip("gradio")

from videocontrolnet.apps.page.form import Choice, Form  # noqa: E402
from videocontrolnet.apps.page.studio import Studio  # noqa: E402
from videocontrolnet.settings import DECLARED  # noqa: E402

QUICK = Choice(Settings(steps=1, size=(32, 32), frames=(2, 3)), ModelSettings("mini", device="cpu"), ShotSettings())


def read(**typed):
    form = Form()
    form.add(DECLARED)
    return form.read({control: typed.get(name, control.value) for name, control in form.items()})


def test_untouched_form_gives_the_defaults():
    assert read() == (Settings(), ModelSettings(), ShotSettings())


def test_form_reads_text_and_leaves_out_other_methods():
    settings, model_settings, _ = read(
        seed=str(2**62 + 1), keep_index="1\n\n 4 ", size="64x48", control="depth\ncanny:0.5", epochs="3", guidance="2.5"
    )
    assert settings == Settings(seed=2**62 + 1, keep_index=(1, 4), size=(64, 48), guidance=2.5)
    assert model_settings.control == (Control("depth"), Control("canny", 0.5))


@pytest.fixture
def studio(tmp_path):
    save_shot(generate_shot("demo", 3, (45, 31)), tmp_path / "shot")
    studio = Studio(tmp_path / "renders", tmp_path)
    with studio.working(ignore):
        yield studio


@pytest.mark.parametrize("format", [None, "prores", "exr"])
def test_every_format_can_be_played_and_downloaded(studio, tmp_path, format):
    if format == "exr":
        shutil.rmtree(tmp_path / "shot" / "rgb")  # the player then shows the depth
    choice = QUICK._replace(settings=replace(QUICK.settings, format=format))
    result, comparison, copy = studio.render(tmp_path / "shot", choice)
    assert (len(open_pictures(comparison)), open_pictures(comparison).size) == (2, (90, 32))
    if result.is_dir():
        assert {"0002.exr", "0003.exr", "run.json"} <= set(ZipFile(copy).namelist())
    else:
        assert copy.read_bytes() == result.read_bytes()


def test_shot_that_was_rendered_again_gets_a_new_result(studio, tmp_path):
    first, again = (studio.render(tmp_path / "shot", QUICK)[0] for _ in range(2))
    shutil.rmtree(tmp_path / "shot")
    save_shot(generate_shot("pan", 3, (45, 31)), tmp_path / "shot")
    changed = studio.render(tmp_path / "shot", QUICK)[0]
    assert first == again != changed and first.read_bytes() != changed.read_bytes()
