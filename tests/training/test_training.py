import json
import logging
from random import Random

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionControlNetPipeline
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from training import loop
from training.__main__ import parse
from training.autoencoders import whiten
from training.export import new_tokenizer
from training.networks import Denoiser, new_autoencoder
from training.optimiser import Muon
from training.stages import run
from training.vocabulary import Subject, Vocabulary


@pytest.fixture
def textures(tmp_path):
    for seed, name in enumerate(["brick", "felt"]):
        (tmp_path / "textures" / name).mkdir(parents=True)
        pixels = np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "textures" / name / "a.png")
    return tmp_path / "textures"


@given(st.lists(st.text("abs", min_size=1, max_size=7), min_size=3, max_size=8), st.integers(0, 99))
def test_captions_get_the_ids_that_the_exported_tokenizer_gives(words, seed):
    vocabulary = Vocabulary(words)
    caption = Subject(tuple(words[2:]), words[0], words[1]).caption(Random(seed))
    assert new_tokenizer(vocabulary)(caption, padding="max_length").input_ids == vocabulary.encode(caption)


def test_training_reads_text_as_transformers_does():
    vocabulary = Vocabulary(["brick", "blue sky"])
    network, tokens = Denoiser(vocabulary), torch.tensor([vocabulary.encode("brick, blue sky")])
    assert torch.allclose(network.read(tokens), network.text_encoder(tokens)[0], atol=1e-5)


@torch.no_grad()
def test_whitening_decorrelates_the_latents_and_changes_no_picture():
    torch.manual_seed(0)
    vae, pictures = new_autoencoder(), torch.randn(2, 3, 32, 32)
    latents = vae.encode(pictures).latent_dist.mode()
    before = vae.decode(latents).sample
    whiten(vae, latents.permute(0, 2, 3, 1))
    latents = vae.encode(pictures).latent_dist.mode()
    channels = latents.transpose(0, 1).flatten(1)
    assert torch.allclose(vae.decode(latents).sample, before, atol=1e-3)
    assert torch.allclose(channels.corrcoef(), torch.eye(12), atol=1e-3)
    assert channels.square().mean() == pytest.approx(1, abs=0.02)


def test_the_optimiser_finds_a_known_convolution():
    torch.manual_seed(0)
    truth, student = (torch.nn.Conv2d(4, 16, 3).to(memory_format=torch.channels_last) for _ in range(2))
    optimiser, inputs = Muon(student), torch.randn(4, 4, 12, 12)
    for step in range(200):
        optimiser.rate.fill_(0.05 * (1 - step / 200))
        student.zero_grad()
        (student(inputs) - truth(inputs).detach()).square().mean().backward()
        optimiser.step()
    assert torch.allclose(student.weight, truth.weight, atol=0.01)
    assert torch.allclose(student.bias, truth.bias, atol=0.01)


def test_a_folder_without_materials_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        parse([str(tmp_path)])
    assert "folders of pictures" in capsys.readouterr().err


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_gives_a_working_pipeline(textures, tmp_path, monkeypatch, caplog):
    options = "--device cpu --pictures 4 --batch 2 --autoencoder-seconds 1 --tiny-seconds 0.5 --denoiser-seconds 3"
    arguments = [str(textures), "--work", str(tmp_path / "work"), "--output", str(tmp_path / "model"), *options.split()]
    plan, save = parse([*arguments, "--size", "64", "36"]), loop.save

    def interrupt(state, file):
        save(state, file)
        if file == plan.checkpoint("denoiser"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "save", interrupt)
        run(plan)
    finished = {file: file.stat().st_mtime_ns for file in [plan.weights("autoencoder"), *plan.shard_files(plan.size)]}
    with caplog.at_level(logging.INFO, "training"):
        run(plan)
    assert "denoiser: resuming at step 1" in caplog.text
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert {"felt", "brick", "sunset"} <= set(json.loads((plan.output / "vocabulary.json").read_text())["words"])
    pipeline = StableDiffusionControlNetPipeline.from_pretrained(plan.output)
    picture = pipeline("felt", image=torch.rand(1, 3, 36, 64), num_inference_steps=2, output_type="pt").images
    assert picture.shape == (1, 3, 36, 64)
    assert picture.isfinite().all()
    with pytest.raises(SystemExit, match="new --work"):
        run(parse([*arguments, "--size", "32", "32"]))
