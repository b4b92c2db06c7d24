import json
import subprocess
import sys

import diffusers
import original_layout
import pytest
import torch
from safetensors.torch import save_file
from small_models import SIZE, assert_same, control, copy_of, edit_json, ours
from transformers import CLIPConfig, CLIPImageProcessorPil

from tests.metrics.small_dino import save_small_dino
from videocontrolnet import ModelError, ModelSettings, SettingsError, load_model
from videocontrolnet.models.features import load_features
from videocontrolnet.models.presets import PRESETS

MINI = PRESETS["mini"].source


@pytest.mark.parametrize("name", ["sd15", "sdxl-fast", "someone/model", "/no/such/folder", "gone.safetensors", ""])
def test_a_model_that_cannot_be_had_names_the_ways_forward(load, name):
    with pytest.raises(ModelError, match=r"local diffusers folder.*--model mini"):
        load(name)


def test_a_missing_model_is_refused_before_the_heavy_imports():
    code = """import sys, videocontrolnet as v
try: v.load_model("/no/such/folder")
except v.ModelError: print(sorted({"diffusers", "transformers"} & set(sys.modules)))"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_loading_only_names_its_device_and_keeps_the_settings(capfd, caplog):
    caplog.set_level("INFO", "videocontrolnet")
    settings = ModelSettings(model="mini", control=("normal:0.5", "canny"), device="cpu")
    model = load_model(settings)
    assert model.settings is settings
    assert model.dtype == torch.float32
    assert model.networks.controls[0][1] is model.networks.controls[1][1]
    assert capfd.readouterr() == ("", "")
    assert caplog.messages == ["Running mini on cpu in float32."]


def test_unknown_words_are_left_out_with_a_warning(mini, caplog):
    known = mini.denoiser("brick, grass", "", 3).text.tokens
    assert not caplog.records
    assert torch.equal(mini.denoiser("A Brick zebra, photoreal, grass!", "", 3).text.tokens, known)
    assert "a, zebra, photoreal" in caplog.text
    assert "sunset" in caplog.text


def test_limits_on_prompts_and_steps(models):
    with pytest.raises(SettingsError, match="shorten it"):
        models["sd15"].denoiser("word " * 1000, "", 3)
    with pytest.raises(SettingsError, match="1 to 1000"):
        models["sd15"].schedule(1001)


def test_a_controlnet_of_another_family_is_refused(folders, load, tmp_path):
    save_file(
        original_layout.controlnet(original_layout.weights_of(folders["sdxl"] / "controlnet")),
        tmp_path / "xl.safetensors",
    )
    for model, controlnet, words in [
        (folders["sdxl"], folders["sd15"] / "controlnet", "ControlNet for SD 1.5, but .* SDXL"),
        (folders["sd15"], tmp_path / "xl.safetensors", "ControlNet for SDXL, but .* SD 1.5"),
        ("mini", folders["sd15"] / "controlnet", "another family"),
        ("mini", folders["sd15"] / "unet", "not a ControlNet"),
        ("mini", folders["sd15"] / "vae/diffusion_pytorch_model.safetensors", "not a full ControlNet"),
    ]:
        with pytest.raises(ModelError, match=words):
            load(model, controlnet=str(controlnet))


def test_a_controlnet_named_for_another_kind_gets_a_warning(folders, load, tmp_path, caplog):
    load(folders["sd15"], controlnet=str(copy_of(folders["sd15"] / "controlnet", tmp_path, "control_canny")))
    assert "--control canny" in caplog.text


def test_the_bundled_model_takes_other_parts(mini, load, folders):
    given = load("mini", tiny_vae=f"{MINI}/tiny_vae", controlnet=f"{MINI}/controlnet")
    images = control()
    assert torch.equal(given.fast_codec.encode(images), mini.fast_codec.encode(images))
    with pytest.raises(ModelError, match="its latents have 4 channels at 1/8 size"):
        load("mini", tiny_vae=str(folders["sd15"] / "tiny_vae"))
    with pytest.raises(ModelError, match="--tiny-vae madebyollin/taesdxl"):
        load(folders["sdxl"], tiny_vae="madebyollin/taesd")


def test_folders_from_old_releases_and_in_shards_load(folders, pictures, load, tmp_path):
    folder = copy_of(folders["sd15"], tmp_path)
    old = [("to_q", "query"), ("to_k", "key"), ("to_v", "value"), (r"to_out\.0", "proj_attn")]
    vae = original_layout.renamed(original_layout.weights_of(folder / "vae"), old)
    text = original_layout.renamed(original_layout.weights_of(folder / "text_encoder"), [], "text_model.")
    unet = diffusers.UNet2DConditionModel.from_pretrained(folders["sd15"] / "unet", dtype=torch.float16)
    for part in ("vae", "text_encoder", "unet"):
        next((folder / part).glob("*.safetensors")).unlink()
    torch.save(vae, folder / "vae/diffusion_pytorch_model.bin")
    torch.save(
        text | {"text_model.embeddings.position_ids": torch.arange(77)}, folder / "text_encoder/pytorch_model.bin"
    )
    unet.save_pretrained(folder / "unet", variant="fp16", max_shard_size="500KB")
    vocabulary = json.loads((folder / "tokenizer/tokenizer.json").read_bytes())["model"]["vocab"]
    (folder / "tokenizer/tokenizer.json").unlink()
    (folder / "tokenizer/vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    assert_same(ours(load(folder)), pictures["sd15"])


def test_code_in_a_folder_is_never_run(folders, pictures, load, tmp_path):
    folder = copy_of(folders["sd15"], tmp_path)
    for part in (".", "unet", "text_encoder", "tokenizer"):
        (folder / part / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "model_index.json", _class_name=["custom", "Pipeline"], unet=["custom", "UNet"])
    edit_json(folder / "text_encoder/config.json", auto_map={"AutoModel": "custom.Model"}, attn_implementation="a/b")
    edit_json(folder / "tokenizer/tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Tokenizer", None]})
    assert_same(ours(load(folder)), pictures["sd15"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "vae/config.json").unlink(), "vae: it has no config.json"),
        (lambda folder: (folder / "unet/config.json").write_text("{"), "unet: its config.json is unreadable"),
        (lambda folder: next(folder.glob("unet/*.safetensors")).unlink(), "unet: it holds no"),
        (lambda folder: next(folder.glob("vae/*.safetensors")).write_bytes(b"cut"), "damaged"),
        (lambda folder: (folder / "tokenizer/tokenizer.json").write_text("[]"), "not a CLIP tokenizer"),
        (lambda folder: edit_json(folder / "unet/config.json", in_channels=9), "inpainting"),
        (lambda folder: edit_json(folder / "vae/config.json", layers_per_block=2), "lacks"),
        (lambda folder: edit_json(folder / "scheduler/scheduler_config.json", beta_schedule="x"), "scheduler"),
        (lambda folder: edit_json(folder / "scheduler/scheduler_config.json", prediction_type="flow"), "flow"),
        (lambda folder: (folder / "model_index.json").write_text('{"_class_name": "FluxPipeline"}'), "FluxPipeline"),
    ],
)
def test_a_damaged_or_foreign_folder_is_refused_with_the_cause(folders, load, tmp_path, damage, words):
    damage(folder := copy_of(folders["sd15"], tmp_path))
    with pytest.raises(ModelError, match=words):
        load(folder)


def test_pixels_that_are_not_finite_stop_the_run(models):
    images = torch.zeros(2, 3, *SIZE)
    models["sd15"].screen(images)
    images[1, 2, 3, 4] = torch.nan
    with pytest.raises(ModelError, match="not finite"):
        models["sd15"].screen(images)


def add_checker(folder, threshold):
    from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = CLIPConfig(vision_config=sizes | {"image_size": 32, "patch_size": 16}, projection_dim=8)
    checker = StableDiffusionSafetyChecker(config)
    checker.concept_embeds_weights.fill_(threshold)
    config.save_pretrained(folder / "safety_checker")
    published = original_layout.renamed(checker.state_dict(), [(r"^(vision_model\.)+", "vision_model." * 2)])
    save_file(published, folder / "safety_checker/model.safetensors")
    edit_json(folder / "model_index.json", safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"])


def test_the_checkpoints_safety_checker_stops_the_run_and_blackens_nothing(folders, pictures, load, tmp_path):
    folder, images = copy_of(folders["sd15"], tmp_path), pictures["sd15"].clone()
    add_checker(folder, threshold=-2)
    with pytest.raises(ModelError, match="safety checker"):
        load(folder).screen(images)
    assert torch.equal(images, pictures["sd15"])
    load(folder, safety_checker=False).screen(images)

    add_checker(folder, threshold=2)
    model = load(folder)
    model.screen(images)
    processor = CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    expected = processor((images[0] * 255).round().byte(), return_tensors="pt").pixel_values
    torch.testing.assert_close(model.checker.prepare(images), expected, atol=0.08, rtol=0)

    lacking = copy_of(folder, tmp_path, "lacking")  # on Windows, the first stays for as long as its weights are mapped
    (lacking / "safety_checker/model.safetensors").unlink()
    with pytest.raises(ModelError, match="--no-safety-checker"):
        load(lacking)


def test_sdxls_vae_survives_activations_that_overflow_float16(folders, load, tmp_path):
    folder = copy_of(folders["sdxl"], tmp_path)
    weights = {key: value.clone() for key, value in original_layout.weights_of(folder / "vae").items()}
    weights["decoder.conv_in.weight"] *= 3e4
    save_file(weights, folder / "vae/diffusion_pytorch_model.safetensors")
    model, latents = load(folder, dtype="float16"), torch.ones(1, 4, 2, 2)
    assert model.codec.decode(latents).isfinite().all()
    assert not model.codec.network.half().decode(latents.half() / 0.13025).sample.isfinite().all()


def test_the_networks_of_transformers_load_with_no_progress_bar(tmp_path, capfd):
    folder = save_small_dino(tmp_path)
    capfd.readouterr()
    load_features(str(folder))
    assert capfd.readouterr() == ("", "")
