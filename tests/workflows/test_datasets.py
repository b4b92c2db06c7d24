from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.output.rigs import Pictures, Stop, frames_of, stop_at, toy_render
from tests.toy_model import ToyModel
from videocontrolnet import ModelError, ModelSettings, Settings, generate_shot
from videocontrolnet.datasets import plan, render_dataset
from videocontrolnet.scenes import save_shot

SETTINGS = Settings(method="framewise")


@pytest.fixture
def shots(tmp_path):
    for seed, name in enumerate(["a", "c"]):
        save_shot(generate_shot("drift", 2, (48, 32), seed), tmp_path / name)
    (tmp_path / "bad").mkdir()
    return [tmp_path / name for name in ("a", "bad", "c")]


def test_a_data_set_loads_one_model_passes_a_bad_shot_and_skips_finished_work(tmp_path, shots, monkeypatch):
    loads = []
    monkeypatch.setattr("videocontrolnet.models.load_model", lambda settings: loads.append(settings) or ToyModel())

    def statuses(prompts):
        model = ModelSettings(model="toy")
        outcomes = render_dataset(shots, tmp_path / "set", SETTINGS, prompts=prompts, seeds=[0, 5], model=model)
        return "".join(outcome.status[0] for outcome in outcomes), outcomes

    assert (statuses(["brick"])[0], len(loads)) == ("rrffrr", 1)
    assert (statuses(["brick"])[0], len(loads)) == ("ssffss", 1)
    found, outcomes = statuses(["snow", "brick"])
    assert found == "rrssffffrrss"
    assert "bad" in outcomes[4].error
    alone = toy_render(shots[2], tmp_path / "alone", prompt="snow", seed=5).path
    assert np.abs(frames_of(outcomes[9].item.out) - frames_of(alone)).max() <= 1


def test_a_missing_model_or_the_caller_stops_the_whole_data_set(tmp_path, shots):
    with pytest.raises(ModelError):
        render_dataset(shots, tmp_path / "set", SETTINGS, model=ModelSettings(model="./no/such/model"))
    with pytest.raises(Stop):
        render_dataset(shots, tmp_path / "set", SETTINGS, model=ToyModel(), report=stop_at("Sampling", 1))
    assert not (tmp_path / "set/c").exists()


@given(
    st.lists(st.lists(st.sampled_from(["a", "A", "b", "a.b"]), min_size=1, max_size=3), min_size=1, max_size=6),
    st.lists(st.text(max_size=60), min_size=1, max_size=3),
)
def test_every_run_has_an_output_of_its_own_inside_the_folder(shots, prompts):
    shots = {Path("/data", *parts) for parts in shots}
    outs = {item.out for item in plan(shots, Path("set"), prompts, [0, 1], "h264")}
    assert len(outs) == len(shots) * len(set(prompts)) * 2
    assert all(out.parts[0] == "set" and ".." not in out.parts and len(out.name.encode()) < 200 for out in outs)


@pytest.mark.parametrize("method", ["framewise", "paint"])
def test_frames_are_aligned_with_the_source_whatever_size_the_model_works_at(tmp_path, method):
    y, x = torch.meshgrid(torch.arange(75.0), torch.arange(131.0), indexing="ij")
    spot = torch.exp(-((x - 101) ** 2 + (y - 22) ** 2) / 100)
    shots = [Pictures(picture.expand(2, 3, -1, -1)) for picture in (0.3 + 0.4 * spot, 0.3 + 0 * spot)]
    marked, plain = (
        frames_of(toy_render(shot, tmp_path / str(index), method=method, size="64x48", strength=0.01, steps=50).path)
        for index, shot in enumerate(shots)
    )
    weight = (marked - plain)[1].mean(2).clip(20) - 20
    assert [np.average(axis, weights=weight) for axis in (x, y)] == pytest.approx([101, 22], abs=0.2)
