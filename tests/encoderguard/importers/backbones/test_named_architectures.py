"""timm's models, imported by `--arch` or from the folder that timm saves."""

import re
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
from torchvision.transforms import Normalize

from encoderguard import load_encoder
from tests.harness.checkpoints import checking, own_embeddings, randomised, under

FLAGS = ["--normalisation", "imagenet", "--input-size", 64]
CLIP = "vit_xsmall_patch16_clip_224"


def small(architecture, **options):
    """Make a timm model for images of 64 pixels."""
    if timm.get_pretrained_cfg(architecture).fixed_input_size:
        options["img_size"] = 64
    return randomised(timm.create_model(architecture, **options))


def save_folder(model):
    timm.models._hub.save_for_hf(model, "saved", safe_serialization=True)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("architecture", "is_projected"),
    [
        slow(CLIP, True),
        slow("vitamin_small_224", True),
        slow("vit_pe_core_tiny_patch16_384", True),
        slow("vit_base_patch32_siglip_256", False),
        slow("vit_small_patch16_dinov3", False),
        slow("vit_wee_patch16_reg1_gap_256", False),
        slow("vit_relpos_small_patch16_224", False),
        slow("vit_tiny_r_s16_p8_224", False),
        slow("vit_tiny_patch16_224.augreg_in21k_ft_in1k", False),
        slow("resnetblur18", False),
        slow("xcit_nano_12_p16_224", False),
        ("test_efficientnet", False),
        ("test_nfnet", False),
        ("dla46_c", False),  # Its classifier is a convolution.
    ],
)
def test_each_timm_family_gives_timms_own_output(imports, architecture, is_projected):
    model = small(architecture)
    torch.save(model.state_dict(), "saved.pt")
    if not is_projected:
        model.reset_classifier(0)
    imports("saved.pt", own_embeddings(model, 64), *FLAGS, "--arch", architecture)


@pytest.mark.parametrize(("pooling", "flags"), [("avg", []), ("token", ["--pool", "cls"])])
def test_a_transformers_pooling_is_told_by_its_weights_or_given(imports, pooling, flags):
    model = randomised(timm.create_model("test_vit", num_classes=0, global_pool=pooling))
    torch.save(model.state_dict(), "saved.pt")
    flags = [*flags, "--normalisation", "imagenet", "--resize", 160, "--arch", "test_vit"]
    imports("saved.pt", own_embeddings(model, 160), *flags)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--arch", "test_vit", "--pool", "avg"], "--pool avg does not fit these weights"),
        (["--arch", "test_vit", "--pool", "cls+avg"], "--pool cls+avg does not fit"),
        (["--arch", "test_vit2"], "unexpected weight cls_token"),
        (["--arch", "test_resnet"], "in the place of --arch test_resnet"),
        (["--arch", "vit_tiny_patch16_224"], "vit_tiny_patch16_224 has 192 and 16"),
    ],
)
def test_flags_that_do_not_fit_the_weights_are_refused(refuses, flags, cause):
    torch.save(timm.create_model("test_vit").state_dict(), "saved.pt")
    assert cause in refuses("saved.pt", "--normalisation", "imagenet", *flags)


def test_weights_of_other_shapes_are_refused_with_the_flags_to_check(refuses):
    torch.save(small("test_convnext").state_dict(), "saved.pt")
    message = refuses("saved.pt", *FLAGS, "--arch", "test_convnext2")
    assert "the --arch and the --input-size that the model was made with" in message


@pytest.mark.slow
def test_a_clips_last_layer_of_an_unpublished_width_is_asked_about(imports, refuses):
    model = small(CLIP, num_classes=10)
    torch.save(under(visual=model), "saved.pt")
    assert "--head (visual.head if the embedding" in refuses("saved.pt", *FLAGS, "--arch", CLIP)
    imports("saved.pt", own_embeddings(model, 64), *FLAGS, "--arch", CLIP, "--head", "head")


@pytest.mark.slow
def test_a_saved_clip_keeps_its_projection_when_imported_and_its_identity_when_not(imports, caplog):
    model = small(CLIP)
    save_folder(model)
    direct = load_encoder("saved")
    assert "without its last layer" in caplog.text

    settings = model.pretrained_cfg
    normalise = Normalize(settings["mean"], settings["std"])
    embed = partial(own_embeddings, size=64, resize=71, normalise=normalise)
    assert imports("saved", embed(model))["detected"]["head"] == "head"
    model.reset_classifier(0)
    imports("saved", embed(model), "--head", "none")
    assert load_encoder("bundle").identity == direct.identity


def test_a_saved_folder_gives_its_architecture_when_flags_are_added(imports):
    model = small("test_convnext", num_classes=0)
    save_folder(model)
    imports("saved", own_embeddings(model, 64), *FLAGS)


@pytest.mark.parametrize(
    "content",
    [
        lambda model: {"model": model.state_dict()},
        lambda model: {"arch": "resnetblur18", "state_dict": under(module=model)},
    ],
    ids=["by its modules", "by its name"],
)
def test_a_resnet_whose_file_shows_a_blur_is_asked_about(refuses, content):
    torch.save(content(small("resnetblur18")), "saved.pt")
    assert re.search(r"--arch \(.*resnetblur18", refuses("saved.pt", *FLAGS))


def test_a_resnet_whose_weights_fit_two_architectures_says_so(cli):
    safetensors.torch.save_file(small("resnetblur18").state_dict(), "saved")
    report = cli.text("import", "saved", "--out", "bundle", *FLAGS)
    assert "taken for resnet18. The weights would also fit resnetblur18" in report


@pytest.mark.slow
def test_a_check_tells_a_blurred_resnet_from_a_plain_one(imports, tmp_path):
    model = small("resnetblur18", num_classes=0)
    safetensors.torch.save_file(model.state_dict(), "saved")
    expected = own_embeddings(model, 64)
    report = imports("saved", expected, *FLAGS, *checking(tmp_path, expected))
    assert "--arch resnetblur18" in report["settled"]
