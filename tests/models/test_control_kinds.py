"""A folder's own ControlNet serves only the kind of control that it is for."""

import pytest
import torch
from small_models import SD15 as SMALL_SD15
from small_models import copy_of, edit_json

from benchmarks.architectures import POOL, empty_networks, save_random
from videocontrolnet import ModelError
from videocontrolnet.diffusion.sampler import keyed_noise
from videocontrolnet.models.checkpoints import read_folder
from videocontrolnet.models.control_kinds import controlnet_source
from videocontrolnet.models.presets import SD15
from videocontrolnet.models.sources import locate

KINDS = ("depth", "normal", "canny")


@pytest.fixture
def usual(monkeypatch, tmp_path):
    """The family's ControlNets are local folders of their names."""
    monkeypatch.chdir(tmp_path)
    for name in SD15.controlnets.values():
        (tmp_path / name).mkdir(parents=True)


@pytest.mark.usefixtures("usual")
@pytest.mark.parametrize(
    ("name", "config", "served"),
    [
        ("model", {"_name_or_path": "lllyasviel/control_v11p_sd15_canny"}, ["canny"]),
        ("model", {"_name_or_path": f"C:\\depth\\models--a--control_normalbae\\snapshots\\{'a' * 40}"}, ["normal"]),
        ("finished-model", {"_name_or_path": "lllyasviel/sd-controlnet-hed"}, []),
        ("realistic-canny", {}, ["canny"]),
        ("model", {"num_control_type": 6}, list(KINDS)),
        ("canny/model", {}, ["depth"]),
    ],
)
def test_the_familys_serves_the_other_kinds(folders, tmp_path, caplog, name, config, served):
    folder = copy_of(folders["sd15"], tmp_path, name)
    edit_json(folder / "controlnet/config.json", **config)
    checkpoint = read_folder(locate(str(folder), "--model"))
    for kind in KINDS:
        wanted = f"{folder}/controlnet" if kind in served else SD15.controlnets[kind]
        assert controlnet_source(checkpoint, kind).name == wanted
    assert (f"--controlnet {folder}/controlnet" in caplog.text) == (name == "canny/model")


@pytest.mark.usefixtures("usual")
def test_stacked_controls_get_a_network_each(folders, load, tmp_path):
    save_random(empty_networks(SMALL_SD15)["controlnet"], tmp_path / SD15.controlnets["canny"], keyed_noise((POOL,), 1))
    stacked = load(folders["sd15"], control=["depth", "canny"]).networks.controls
    named = load(
        folders["sd15"],
        control=["depth", "canny"],
        controlnet=[folders["sd15"] / "controlnet", SD15.controlnets["canny"]],
    ).networks.controls
    first, second = ([network.network.conv_in.weight for _, network in each] for each in (stacked, named))
    assert all(map(torch.equal, first, second)) and not torch.equal(*first)


def test_it_does_not_stand_in_when_the_familys_cannot_be_had(folders, load):
    with pytest.raises(ModelError, match=SD15.controlnets["canny"]):
        load(folders["sd15"], control="canny")
