"""What `import --check` finds, and how much work it spends on the search."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

from encoderguard import load_encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from tests.harness.checkpoints import PHOTOS, checking, own_embeddings, randomised, resnet
from tests.harness.onnx_models import export

HALF = transforms.Normalize(0.5, 0.5)


def recorded(monkeypatch, owner, method):
    """Return a list that gets the arguments of each call of a method, which still runs."""
    calls, original = [], getattr(owner, method)

    def record(self, *arguments, **options):
        calls.append(arguments)
        return original(self, *arguments, **options)

    monkeypatch.setattr(owner, method, record)
    return calls


def test_an_onnx_search_loads_the_weights_twice_and_runs_few_images(cli, tmp_path, monkeypatch):
    layer = randomised(nn.Conv2d(3, 24, 8, stride=8)).requires_grad_(False)

    def forward(images):
        return layer(images).amax((2, 3)), layer(images).relu().flatten(2).transpose(1, 2)

    model = export(forward)
    expected = own_embeddings(lambda x: forward(x)[1].mean(1), 32, 36, HALF, "bilinear")
    sessions = recorded(monkeypatch, onnxruntime.InferenceSession, "__init__")
    runs = recorded(monkeypatch, onnxruntime.InferenceSession, "run")
    report = cli.json("import", model, "--out", "bundle", *checking(tmp_path, expected))
    assert report["check"]["least_cosine"] == pytest.approx(1, abs=1e-9)
    assert sum(len(content) > layer.weight.nbytes for content, *_ in sessions) == 2
    assert sum(len(feed.get("eg_images", ())) for _, feed in runs) < 50


@pytest.mark.slow
def test_a_checkpoint_search_runs_few_images(cli, tmp_path, monkeypatch):
    network = resnet(stem_padding=1)
    torch.save(network.state_dict(), "saved.pt")
    expected = own_embeddings(lambda x: nn.functional.normalize(network(x)), 32, 36, HALF)
    flags = ["--input-size", 32, "--stem-padding", 1, "--no-max-pool"]
    runs = recorded(monkeypatch, TorchEncoder, "_forward")
    report = cli.json(
        "import", "saved.pt", "--out", "bundle", *flags, *checking(tmp_path, expected)
    )
    assert report["check"]["least_cosine"] == pytest.approx(1, abs=1e-9)
    assert sum(len(pixels) for (pixels,) in runs) < 40


def test_a_setting_that_the_first_image_cannot_show_is_found_from_the_others(cli, tmp_path):
    layer = randomised(nn.Conv2d(3, 24, 8, stride=8)).requires_grad_(False)
    model = export(lambda images: layer(images).relu().flatten(1))
    flags = checking(tmp_path, [])
    # The square photo becomes the first, and squashing leaves it as it is.
    squashed = [photo.resize((32, 32)) for photo in (PHOTOS[2], *PHOTOS[:2])]
    (tmp_path / "photos/2.png").rename(tmp_path / "photos/0-square.png")
    images = torch.stack([HALF(transforms.ToTensor()(photo)) for photo in squashed])
    np.save(tmp_path / "expected.npy", layer(images).relu().flatten(1))
    assert "--squash" in cli.json("import", model, "--out", "bundle", *flags)["settled"]


@pytest.mark.parametrize("mode", ["bicubic", "bilinear"])
def test_images_that_torchvision_scaled_as_tensors_are_matched_exactly(cli, tmp_path, mode):
    layer = randomised(nn.Conv2d(3, 24, 1)).requires_grad_(False)
    model = export(lambda images: layer(images).sin().flatten(1)[:, ::7])
    scale = v2.Resize((32, 32), v2.InterpolationMode(mode))
    images = HALF(torch.stack([scale(v2.functional.to_image(photo)) for photo in PHOTOS]) / 255)
    expected = layer(images).sin().flatten(1)[:, ::7]
    flags = ["--interpolation", f"torch-{mode}"] * (mode == "bilinear")
    report = cli.json("import", model, "--out", "bundle", *flags, *checking(tmp_path, expected))
    spec = load_encoder("bundle").spec
    assert report["check"]["least_cosine"] == pytest.approx(1, abs=1e-9)
    assert (spec.preprocessing.interpolation, spec.format_version) == (f"torch-{mode}", 4)


def test_a_flag_that_cannot_affect_a_checkpoint_is_never_ignored_silently(cli):
    torch.save(resnet().state_dict(), "saved.pt")
    command = ["import", "saved.pt", "--normalisation", "none", "--out", "out"]
    assert "plain does not apply" in cli.refusal(*command, "--position-scaling", "plain")
    finished = cli.run(*command, "--head-activation", "relu")
    assert finished.status == 0
    assert "--head-activation has no effect" in finished.err
