import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from tests.harness.checkpoints import checking, own_embeddings, projector, randomised, resnet, under

FLAGS = ["--normalisation", "imagenet", "--input-size", 32]


def zeroed(module):
    return {key: torch.zeros(1) for key in module.state_dict()}


def shortcuts(module):
    return {key.replace("downsample", "shortcut"): t for key, t in module.state_dict().items()}


def numbered(net, *skipped):
    kept = [layer for name, layer in net.named_children() if name not in (*skipped, "fc")]
    return nn.Sequential(*kept)


# For each training library: the padding of a 3×3 stem or None, and what it saves for a ResNet.
LIBRARIES = {
    "SimCLR": (None, lambda n: {"state_dict": under(backbone=n, backbone__fc=projector(512))}),
    "dataset inference": (1, lambda n: {"state_dict": under(module__backbone=shortcuts(n))}),
    "SimSiam": (
        None,
        lambda n: {
            "epoch": 3,
            "state_dict": under(
                module__encoder=n,
                module__encoder__fc=projector(512),
                module__predictor=projector(12),
            ),
            "optimizer": torch.optim.SGD(n.parameters()).state_dict(),
        },
    ),
    "MoCo v2": (
        None,
        lambda n: {
            "state_dict": under(
                module={"queue": torch.ones(8, 9)}, module__encoder_k=zeroed(n), module__encoder_q=n
            )
        },
    ),
    "MoCo v3": (
        None,
        lambda n: {"state_dict": under(module__base_encoder=n, module__momentum_encoder=zeroed(n))},
    ),
    "DINO": (
        None,
        lambda n: {
            "student": under(module__backbone=zeroed(n)),
            "teacher": under(backbone=n, head__mlp=projector(512)),
            "args": argparse.Namespace(arch="resnet18", rate=np.float64(0.1), data=Path("images")),
        },
    ),
    "solo-learn": (
        2,
        lambda n: {
            "state_dict": under(
                backbone=n, momentum_backbone=zeroed(n), classifier=nn.Linear(512, 9)
            )
        },
    ),
    "lightly": (
        None,
        lambda n: under(model__backbone=numbered(n), model__projection_head=projector(512)),
    ),
    "lightly, no max-pool": (
        1,
        lambda n: {"resnet18_parameters": numbered(n, "maxpool").state_dict()},
    ),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_librarys_resnet_gives_its_original_embeddings(imports, library):
    padding, content = LIBRARIES[library]
    network = resnet(padding)
    torch.save(content(network), "saved.pth", _use_new_zipfile_serialization=library != "MoCo v2")
    stem = [] if padding is None else ["--stem-padding", padding]
    report = imports("saved.pth", own_embeddings(network, 32), *FLAGS, *stem)
    assert report["detected"]["backbone"] == f"resnet18 with a {'3×3' if padding else '7×7'} stem"
    version = json.loads(Path("bundle/encoder.json").read_text())["format_version"]
    assert version == (2 if padding == 2 else 1)


def test_lightlys_own_resnet_has_no_relu_in_its_sequential(imports):
    network = numbered(resnet(1), "relu", "maxpool")
    safetensors.torch.save_file(under(backbone=shortcuts(network)), "saved")
    expected = own_embeddings(lambda images: network(images).flatten(1), 32)
    imports("saved", expected, *FLAGS, "--stem-padding", 1)


@pytest.mark.slow
def test_import_asks_for_what_the_file_cannot_tell_and_a_check_finds_it(imports, refuses, tmp_path):
    network = resnet(2)
    torch.save(under(backbone=network, projector=projector(512)), "saved.ckpt")
    asked = refuses("saved.ckpt")
    for words in ("3×3 stem", "--stem-padding", "--normalisation", "--check"):
        assert words in asked

    expected = own_embeddings(network, 32, normalise=nn.Identity(), interpolation="bilinear")
    report = imports("saved.ckpt", expected, *checking(tmp_path, expected), "--input-size", 32)
    assert {"--stem-padding 2", "--normalisation none"} <= set(report["settled"])
    assert report["detected"]["dropped"] == "projector"
    assert report["check"]["least_cosine"] > 0.9999

    right = ["--normalisation", "none", "--input-size", 32, "--no-max-pool", "--head", "none"]
    assert "does not match --expect" in refuses(
        "saved.ckpt", *checking(tmp_path, expected), *right, "--stem-padding", 1
    )
    assert "2 rows, and --check 3" in refuses("saved.ckpt", *checking(tmp_path, expected[:2]))


@pytest.mark.parametrize("lost", ["conv1.weight", "layer2.0.downsample.1.running_var", "layer4.1."])
def test_a_missing_weight_is_refused_though_the_momentum_copy_has_it(refuses, lost):
    whole = resnet().state_dict()
    damaged = {key: tensor for key, tensor in whole.items() if not key.startswith(lost)}
    torch.save(under(encoder_q=damaged, encoder_k=whole), "saved.pth")
    message = refuses("saved.pth", *FLAGS)
    assert "missing weight" in message
    assert lost in message


def test_a_layer_that_the_architecture_lacks_is_refused(refuses):
    for extra in ("layer1.0.se.fc1.weight", "layer5.0.conv.weight"):
        torch.save(resnet().state_dict() | {extra: torch.ones(2, 2, 1, 1)}, "saved.pth")
        message = refuses("saved.pth", *FLAGS)
        assert "unexpected weight" in message
        assert extra in message


def test_two_equally_likely_backbones_need_a_prefix(imports, refuses):
    network = resnet()
    torch.save(under(left=zeroed(network), right=network), "saved.pth")
    assert "under left, right. Name one with --prefix" in refuses("saved.pth", *FLAGS)
    imports("saved.pth", own_embeddings(network, 32), *FLAGS, "--prefix", "right")
    assert "does not apply" in refuses("saved.pth", *FLAGS, "--prefix", "right", "--depth", 3)


def test_any_timm_architecture_is_imported_by_its_name(imports, refuses):
    network = randomised(timm.create_model("test_convnext", num_classes=5))
    torch.save({"model": under(_orig_mod=network)}, "saved.pth")
    assert "name its architecture with --arch" in refuses("saved.pth", *FLAGS)
    network.reset_classifier(0)
    imports("saved.pth", own_embeddings(network, 32), *FLAGS, "--arch", "test_convnext")
