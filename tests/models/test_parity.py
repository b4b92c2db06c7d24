"""Given the same noise and control, we make the picture that diffusers' own pipelines make."""

from dataclasses import replace

import diffusers
import pytest
import torch
from original_layout import weights_of
from safetensors.torch import save_file
from small_models import (
    PROMPT,
    SD15,
    SIZE,
    assert_differs,
    assert_same,
    control,
    controls_of,
    copy_of,
    edit_json,
    noise,
    ours,
    pipeline,
    theirs,
)

from benchmarks.architectures import POOL, save_random, write_architecture
from videocontrolnet import Settings, generate_shot
from videocontrolnet.diffusion.sampler import keyed_noise
from videocontrolnet.methods import framewise
from videocontrolnet.methods.job import Job
from videocontrolnet.models.presets import PRESETS
from videocontrolnet.output.store import Store


@pytest.fixture(scope="module")
def pipes(folders):
    return {family: pipeline(folder) for family, folder in folders.items()}


@pytest.fixture(scope="module")
def union(folders, tmp_path_factory):
    """A union ControlNet whose config names the plain class, as the published one's does."""
    folder = tmp_path_factory.mktemp("union")
    config = diffusers.ControlNetModel.load_config(folders["sdxl"] / "controlnet")
    network = diffusers.ControlNetUnionModel.from_config(config, num_trans_channel=32, num_proj_channel=32)
    save_random(network, folder, keyed_noise((POOL,), 1))
    weights = {
        key: value * (20 if "control_add" in key or "task" in key else 1) for key, value in weights_of(folder).items()
    }
    save_file(weights, folder / "diffusion_pytorch_model.safetensors")  # so that the mode is felt
    edit_json(folder / "config.json", _class_name="ControlNetModel")
    return folder


def framewise_job(model, tmp_path, **settings):
    shot = generate_shot("orbit", 2, SIZE[::-1])
    return Job(shot, model, Settings(method="framewise", size=shot.size, **settings), Store(tmp_path))


def test_framewise_is_the_controlnet_pipeline(family, models, pipes, tmp_path):
    job = framewise_job(models[family], tmp_path, prompt=PROMPT, steps=10)
    frames = torch.stack([image for _, image in framewise.frames(job, [0, 1])])
    same = {
        "image": job.controls([0, 1])["depth"],
        "latents": job.painter.noise().repeat(2, 1, 1, 1),
        "prompt": [PROMPT] * 2,
    }
    assert_same(frames, theirs(pipes[family], **same, num_inference_steps=10))
    assert_differs(frames, theirs(pipes[family], **same, num_inference_steps=10, controlnet_conditioning_scale=0.0))


def test_the_bundled_model_is_an_ordinary_pipeline(mini, tmp_path):
    job = framewise_job(mini, tmp_path, prompt="brick, grass", steps=4, guidance=3)
    pipe = pipeline(PRESETS["mini"].source, diffusers.StableDiffusionControlNetPipeline)
    same = {"image": job.controls([0])["depth"], "latents": job.painter.noise(), "prompt": "brick, grass"}
    assert_same(framewise.sample_frames(job, [0]), theirs(pipe, **same, num_inference_steps=4, guidance_scale=3))


def test_the_control_image_and_the_prompt_both_count(family, pictures, pipes):
    assert_same(pictures[family], theirs(pipes[family]))
    assert_differs(pictures[family], theirs(pipes[family], image=control("canny")))
    assert_differs(pictures[family], theirs(pipes[family], prompt="a wooden boat"))


def test_negative_prompt(family, models, pipes):
    assert_same(ours(models[family], negative="fog"), theirs(pipes[family], negative_prompt="fog"))


@pytest.mark.parametrize("guidance", [0.0, 1.0])
def test_low_guidance_runs_the_prompt_alone(family, models, pipes, guidance):
    batches = []
    unet = models[family].networks.unet
    with unet.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))):
        assert_same(ours(models[family], guidance=guidance), theirs(pipes[family], guidance_scale=guidance))
    assert batches == [1, 1]


def test_a_long_prompt_is_its_chunks_end_to_end(family, models, pipes):
    pipe, chunks = pipes[family], ["abcde " * 15, "and a red roof"]  # a letter is a token
    with torch.no_grad():
        first, second = (
            pipe.encode_prompt(
                text, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=True, negative_prompt=negative
            )
            for text, negative in zip(chunks, ["fog", " "], strict=True)
        )
    given = {
        "prompt_embeds": torch.cat([first[0], second[0]], 1),
        "negative_prompt_embeds": torch.cat([first[1], second[1]], 1),
    }
    if family == "sdxl":
        given |= {"pooled_prompt_embeds": first[2], "negative_pooled_prompt_embeds": first[3]}
    picture = ours(models[family], "".join(chunks), "fog")
    assert_same(picture, theirs(pipe, prompt=None, **given))
    assert_differs(picture, ours(models[family], chunks[0], "fog"))


@pytest.mark.parametrize(
    "changes",
    [
        {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True, "timestep_spacing": "trailing"},
        {"prediction_type": "sample", "set_alpha_to_one": True},
        {"_class_name": "PNDMScheduler", "skip_prk_steps": True},
    ],
)
def test_the_schedule_is_the_checkpoints(folders, load, tmp_path, changes):
    folder = copy_of(folders["sd15"], tmp_path)
    edit_json(folder / "scheduler/scheduler_config.json", **changes)
    scheduler = diffusers.DDIMScheduler.from_pretrained(folder / "scheduler")
    assert_same(ours(load(folder)), theirs(pipeline(folder, scheduler=scheduler)))


@pytest.mark.parametrize("distilled_guidance", [False, True])
def test_lcm(load, tmp_path, monkeypatch, distilled_guidance):
    unet = SD15.unet | {"time_cond_proj_dim": 16 if distilled_guidance else None}
    write_architecture(replace(SD15, unet=unet), tmp_path)
    edit_json(tmp_path / "scheduler/scheduler_config.json", _class_name="LCMScheduler")
    model = load(tmp_path)
    steps = model.schedule(model.habits.steps)
    assert [step.timestep for step in steps] == [999, 759, 499, 259]
    assert model.habits.guidance == (7.5 if distilled_guidance else 1)
    draws = (keyed_noise(noise().shape[1:], 0, "step", step.timestep)[None] for step in steps)
    monkeypatch.setattr("diffusers.schedulers.scheduling_lcm.randn_tensor", lambda *_, **__: next(draws))
    pipe = pipeline(tmp_path, scheduler=diffusers.LCMScheduler.from_pretrained(tmp_path / "scheduler"))
    guidance = model.habits.guidance
    assert_same(ours(model, guidance=guidance, steps=4), theirs(pipe, guidance_scale=guidance, num_inference_steps=4))


def test_stacked_controls_with_weights(family, folders, load, tmp_path):
    first, second = folders[family] / "controlnet", tmp_path / "second"
    network = diffusers.ControlNetModel.from_pretrained(first)
    network.register_to_config(controlnet_conditioning_channel_order="bgr")
    save_random(network, second, keyed_noise((POOL,), 1))
    model = load(folders[family], control=["depth:0.7", "canny:1.3"], controlnet=[str(first), str(second)])
    networks = [diffusers.ControlNetModel.from_pretrained(path, dtype=torch.float32) for path in (first, second)]
    pipe = pipeline(folders[family], controlnet=diffusers.models.MultiControlNetModel(networks))
    given = {"image": [control("depth"), control("canny")], "controlnet_conditioning_scale": [0.7, 1.3]}
    assert_same(ours(model), theirs(pipe, **given))


def test_the_union_controlnet_takes_normals_as_mode_4(folders, load, union):
    model = load(folders["sdxl"], control="normal:0.8", controlnet=str(union))
    network = diffusers.ControlNetUnionModel.from_pretrained(union, dtype=torch.float32)
    pipe = pipeline(folders["sdxl"], diffusers.StableDiffusionXLControlNetUnionPipeline, controlnet=network)
    given = {"control_image": [control("normal")], "controlnet_conditioning_scale": 0.8}
    assert_same(ours(model), theirs(pipe, **given, control_mode=[4]))
    assert_differs(ours(model), theirs(pipe, **given, control_mode=[1]))


def test_the_union_controlnet_keeps_a_batchs_pictures_apart(folders, load, union):
    model = load(folders["sdxl"], control="normal", controlnet=str(union / "diffusion_pytorch_model.safetensors"))
    denoiser, step, images = model.denoiser(PROMPT, "", 2), model.schedule(2)[1], controls_of(model, 2)["normal"]
    alone = denoiser.bind({"normal": images[:1]})(noise(2)[:1], step)
    assert_same(denoiser.bind({"normal": images})(noise(2), step)[:1], alone)


def test_strength_is_the_image_to_image_pipeline(models, folders, tmp_path):
    job = framewise_job(models["sd15"], tmp_path, prompt=PROMPT, steps=4, strength=0.5)
    pipe = pipeline(folders["sd15"], diffusers.StableDiffusionControlNetImg2ImgPipeline)
    with torch.no_grad():
        clean = pipe.vae.encode(job.shot.colour(0)[None] * 2 - 1).latent_dist.mode() * pipe.vae.config.scaling_factor
    start = pipe.scheduler.add_noise(clean, job.painter.noise(), torch.tensor([251]))
    given = {"image": clean, "control_image": job.controls([0])["depth"], "latents": start, "strength": 0.5}
    expected = theirs(pipe, **given, num_inference_steps=4, controlnet_conditioning_scale=1.0)
    assert_same(framewise.sample_frames(job, [0]), expected)


def test_a_vae_with_a_mean_and_a_spread(folders, load, tmp_path):
    folder = copy_of(folders["sdxl"], tmp_path)
    edit_json(folder / "vae/config.json", latents_mean=[9.0, -20.0, 0.0, 30.0], latents_std=[0.5, 1.0, 2.0, 3.0])
    assert_same(ours(load(folder)), theirs(pipeline(folder)))


def test_the_fast_codec_is_the_tiny_autoencoder(models, folders):
    tiny = diffusers.AutoencoderTiny.from_pretrained(folders["sd15"] / "tiny_vae", dtype=torch.float32)
    codec, images = models["sd15"].fast_codec, control()
    torch.testing.assert_close(codec.encode(images), tiny.encode(images * 2 - 1).latents)
    torch.testing.assert_close(codec.decode(noise()), tiny.decode(noise()).sample / 2 + 0.5)
