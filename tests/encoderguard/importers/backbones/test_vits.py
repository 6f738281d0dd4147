from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import transformers
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from encoderguard import load_encoder
from tests.harness.checkpoints import PHOTOS, checking, own_embeddings, projector, randomised, under
from tests.harness.samples import vit_bundle

FLAGS = ["--normalisation", "imagenet", "--attention-heads", 2, "--crop-rounding", "nearest"]
SHAPE = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 14, "num_classes": 0}


def transformers_dinov2(model_type="dinov2", **options):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = transformers.AutoConfig.for_model(
        model_type, image_size=98, initializer_range=0.2, **sizes, **options
    )
    return randomised(transformers.AutoModel.from_config(config))


def as_meta_names(network):
    """Return the weights as Meta's training code saves its `teacher`, with the blocks in chunks."""
    tensors = network.state_dict() | {"mask_token": torch.zeros(1, 32)}
    chunked = {f"blocks.{n}.": f"blocks.{n}.{n}." for n in range(2)}
    return {chunked.get(key[:9], key[:9]) + key[9:]: tensor for key, tensor in tensors.items()}


@pytest.mark.parametrize(
    "options", [{}, {"model_type": "dinov2_with_registers", "use_swiglu_ffn": True}]
)
@pytest.mark.parametrize("names", ["in memory", "as published"])
def test_transformers_layout_is_imported_at_another_size(imports, tmp_path, options, names):
    model = transformers_dinov2(**options)
    model.save_pretrained(tmp_path / "saved")
    published = safetensors.torch.load_file("saved/model.safetensors")
    torch.save(under(dinov2=model if names == "in memory" else published), "saved.pt")
    expected = own_embeddings(lambda images: model(images).pooler_output, 56)
    report = imports("saved.pt", expected, *FLAGS, "--input-size", 56, "--pool", "cls")
    assert report["detected"]["backbone"].startswith("DINOv2 in transformers' layout")


@pytest.mark.parametrize(
    "options", [{}, {"reg_tokens": 4, "no_embed_class": True}, {"reg_tokens": 4}]
)
def test_timms_layout_is_imported_at_another_size(imports, options):
    model = randomised(
        VisionTransformer(98, init_values=1, dynamic_img_size=True, **SHAPE, **options)
    )
    torch.save(model.state_dict(), "saved.pt")
    imports("saved.pt", own_embeddings(model, 56), *FLAGS, "--input-size", 56, "--pool", "cls")


def test_metas_layout_drops_its_training_heads_and_scales_positions_its_own_way(imports):
    model = randomised(VisionTransformer(98, init_values=1, **SHAPE))
    heads = {
        "dino_head__mlp": projector(32),
        "dino_head__last_layer": {"weight_g": torch.ones(3, 1)},
    }
    torch.save({"teacher": under(backbone=as_meta_names(model), **heads)}, "saved.pth")

    grid = model.pos_embed[:, 1:].unflatten(1, (7, 7)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, scale_factor=4.1 / 7, mode="bicubic")
    positions = torch.cat([model.pos_embed[:, :1], grid.flatten(2).mT], dim=1)
    smaller = VisionTransformer(56, init_values=1, **SHAPE).eval()
    smaller.load_state_dict(model.state_dict() | {"pos_embed": positions})
    expected = own_embeddings(lambda images: smaller.forward_features(images)[:, 1:].mean(1), 56)
    report = imports("saved.pth", expected, *FLAGS, "--input-size", 56, "--pool", "avg")
    assert report["detected"]["prefix"] == "teacher.backbone"
    assert report["detected"]["dropped"] == "dino_head"


@pytest.mark.parametrize("decoder", ["decoder_", "decoder."])
def test_a_masked_autoencoders_decoder_is_dropped(imports, decoder):
    model, other = (randomised(VisionTransformer(56, **SHAPE)) for _ in range(2))
    tensors = {decoder + key: tensor for key, tensor in other.state_dict().items()}
    torch.save({"model": model.state_dict() | tensors}, "saved.pth")
    report = imports("saved.pth", own_embeddings(model, 56), *FLAGS, "--pool", "cls")
    assert "decoder" in report["detected"]["dropped"]


def test_compiled_blocks_are_imported_under_a_prefix_that_names_a_wrapper(imports):
    model = randomised(VisionTransformer(56, **SHAPE))
    expected = own_embeddings(model, 56)
    model.blocks = nn.Sequential(*(nn.ModuleDict({"_orig_mod": block}) for block in model.blocks))
    torch.save(under(_orig_mod=model), "saved.pth")
    imports("saved.pth", expected, *FLAGS, "--pool", "cls", "--prefix", "_orig_mod")


def transformers_vit():
    """Save a ViT classifier in the folder `saved`, and return it."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = transformers.ViTConfig(
        image_size=56, intermediate_size=48, initializer_range=0.2, **sizes
    )
    model = randomised(transformers.ViTForImageClassification(config))
    model.save_pretrained("saved")
    return model


@pytest.mark.parametrize("names", ["in memory", "as published"])
def test_transformers_vit_is_imported_from_its_state_dict(imports, names):
    model = transformers_vit()
    published = safetensors.torch.load_file("saved/model.safetensors")
    torch.save(model.state_dict() if names == "in memory" else published, "saved.pt")
    expected = own_embeddings(lambda images: model.vit(images).last_hidden_state[:, 0], 56)
    imports("saved.pt", expected, *FLAGS, "--pool", "cls")


def test_transformers_pooler_is_refused_as_a_head_since_its_tanh_would_be_lost(refuses):
    torch.save(transformers.ViTModel(transformers_vit().config).state_dict(), "saved.pt")
    assert "ends in a tanh" in refuses("saved.pt", *FLAGS, "--pool", "cls", "--head", "pooler")


def test_a_position_scaling_is_accepted_at_the_native_size(imports):
    model = randomised(VisionTransformer(56, **SHAPE))
    torch.save(model.state_dict(), "saved.pt")
    flags = [*FLAGS, "--pool", "cls", "--position-scaling", "plain"]
    imports("saved.pt", own_embeddings(model, 56), *flags)


def test_a_saved_folder_with_pickled_weights_gives_the_same_bundle(cli):
    transformers_vit()
    transformers.ViTImageProcessor(size={"height": 56, "width": 56}).save_pretrained("saved")
    identity = load_encoder("saved").identity
    torch.save(safetensors.torch.load_file("saved/model.safetensors"), "saved/pytorch_model.bin")
    Path("saved/model.safetensors").unlink()
    assert cli.json("import", "saved", "--out", "bundle")["identity"] == identity


def test_moco_v3s_small_vit_has_twelve_heads_and_missing_blocks_are_noticed(imports, refuses):
    model = randomised(
        VisionTransformer(32, 16, embed_dim=384, depth=1, num_heads=12, num_classes=0)
    )
    tensors = under(module__base_encoder=model, module__base_encoder__head=projector(384))
    torch.save({"state_dict": tensors}, "saved.pth")
    flags = ["--normalisation", "imagenet", "--pool", "cls"]
    assert "1 blocks where 12 are usual" in refuses("saved.pth", *flags)
    assert "missing weight" in refuses("saved.pth", *flags, "--depth", 12)
    imports("saved.pth", own_embeddings(model, 32), *flags, "--depth", 1)


def test_a_check_finds_the_projection_head_of_a_fine_tuned_dinov2(imports, refuses, tmp_path):
    model, head = transformers_dinov2(), projector(32)
    torch.save({"model": under(backbone=model, projection=head)}, "saved.pt")
    asked = refuses("saved.pt")
    for flag in ("head-activation", "pool", "attention-heads"):
        assert f"--{flag} (" in asked

    def forward(images):
        return nn.functional.normalize(head(model(images).pooler_output))

    expected = own_embeddings(forward, 56, resize=64)
    flags = ["--input-size", 56, *checking(tmp_path, expected)]
    report = imports("saved.pt", expected, *flags)
    found = {"--head projection", "--head-activation gelu", "--unit-length", "--resize 64"}
    assert found <= set(report["settled"])


def test_a_head_that_may_be_a_classifier_is_asked_about_and_tells_the_pooling(imports, refuses):
    model = transformers_dinov2()
    head = randomised(nn.Sequential(nn.Linear(64, 9), nn.ReLU(), nn.LayerNorm(9), nn.Linear(9, 5)))
    torch.save(under(dinov2=model, head=head), "saved.pt")
    assert "--head (head if the embedding goes through it" in refuses("saved.pt", *FLAGS)

    def forward(images):
        tokens = model(images).last_hidden_state
        return head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))

    expected = own_embeddings(forward, 98, resize=112)
    imports("saved.pt", expected, *FLAGS, "--head", "head", "--head-activation", "relu")


def test_a_bundle_or_a_saved_folder_takes_another_input_size(cli, refuses, bundle, tmp_path):
    cli.json("import", bundle, "--input-size", 40, "--out", "larger")
    model = randomised(timm.create_model("resnet10t", num_classes=0))
    timm.models._hub.save_for_hf(model, "saved", safe_serialization=True)
    cli.json("import", "saved", "--input-size", 40, "--out", "smaller")
    for folder, original in (("larger", bundle), ("smaller", "saved")):
        before, after = (load_encoder(each).spec.preprocessing for each in (original, folder))
        assert after.input_size == 40
        assert after.resize == 40
        assert after.mean == before.mean
    assert "does not run on 40×40" in refuses(vit_bundle(tmp_path / "fixed"), "--input-size", 40)


def test_a_saved_folder_gives_its_own_settings(imports, tmp_path):
    model, head = transformers_dinov2(), nn.Linear(32, 7)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 61}, crop_size=56)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "saved")
    with torch.no_grad():
        pooled = model(**processor(PHOTOS, return_tensors="pt")).pooler_output
        projected = head(pooled).numpy()
    imports = partial(imports, tolerance=1e-3)  # The processor scales by torch, and not by Pillow.
    assert imports("saved", pooled.numpy())["identity"] == load_encoder("saved").identity

    safetensors.torch.save_file(under(dinov2=model, proj=head), "saved/model.safetensors")
    assert imports("saved", projected, "--pool", "cls")["detected"]["head"] == "proj"
