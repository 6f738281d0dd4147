from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from encoderguard import load_encoder, load_images
from encoderguard.embeddings import row_cosines
from encoderguard.encoders.trials import one_by_one
from service.engines.selection import start_engine
from service.settings import EngineSettings
from tests.harness.checkpoints import checking, own_embeddings, randomised
from tests.harness.onnx_models import export
from tests.harness.samples import random_images

FLAGS = ["--normalisation", "imagenet"]


class ChannelsLastModel(nn.Module):
    """A model that takes N×H×W×3, and gives both tokens and a feature map."""

    def __init__(self):
        super().__init__()
        self.patches = randomised(nn.Conv2d(3, 40, 8, stride=8))

    def forward(self, images):
        features = self.patches(images.permute(0, 3, 1, 2)).relu()
        return features.flatten(2).mT, features.square()


@pytest.mark.slow
def test_an_onnx_model_is_imported_with_any_output_and_pooling_and_can_be_served(
    imports, refuses, tmp_path
):
    model, names = ChannelsLastModel().eval(), ["tokens", "map"]
    example = (torch.zeros(1, 32, 32, 3),)
    torch.onnx.export(model, example, "mine.onnx", output_names=names, verbose=False)
    assert Path("mine.onnx.data").stat().st_size
    assert "--onnx-output (tokens, map); --pool (" in refuses("mine.onnx", *FLAGS)
    assert "not one of imagenet" in refuses(
        "mine.onnx", "--onnx-output", "map", "--normalisation", "x"
    )

    tokens = own_embeddings(lambda images: model(images.permute(0, 2, 3, 1))[0], 32)
    imports("mine.onnx", tokens[:, 0], *FLAGS, "--onnx-output", "tokens", "--pool", "cls")
    imports("mine.onnx", tokens.mean(1), *FLAGS, "--onnx-output", "tokens", "--pool", "avg")
    unit = nn.functional.normalize(torch.from_numpy((tokens**2).mean(1))).numpy()
    assert "--onnx-output map" in imports("mine.onnx", unit, *checking(tmp_path, unit))["settled"]

    Path("mine.onnx.data").unlink()
    encoder, images = load_encoder("bundle"), load_images("sample[:16]")
    prepared = encoder.spec.preprocessing.prepare_all(images)
    for calibration, min_cosine in ((None, 0.99999), (images, 0.99)):
        engine = start_engine(encoder, EngineSettings(tmp_path), calibration)
        assert row_cosines(engine.network(prepared), encoder.embed(images)).min() > min_cosine


@pytest.fixture
def patches():
    """A layer that turns a 32×32 image into a 4×4 map of 24 features."""
    return randomised(nn.Sequential(nn.Conv2d(3, 24, 8, stride=8), nn.ReLU())).requires_grad_(False)


def averaged(patches):
    return lambda images: patches(images).mean((2, 3))


def as_tokens(patches, before=0, after=0):
    """Return a function to N×T×24 tokens, with learned tokens before or after the 16 patches."""
    learned = torch.randn(1, before + after, 24)

    def forward(images):
        extra, tokens = (
            learned.expand(images.shape[0], -1, -1),
            patches(images).flatten(2).transpose(1, 2),
        )
        return (
            torch.cat([extra, tokens] if before else [tokens, extra], 1)
            if before + after
            else tokens
        )

    return forward


def from_0_to_1(forward):
    return own_embeddings(forward, 32, normalise=lambda images: images)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float32, torch.float64])
@pytest.mark.parametrize("flags", [[], ["--normalisation", "none"]])
def test_a_graph_that_scales_its_own_pixels_gets_0_to_255(imports, patches, dtype, flags):
    def forward(images):
        return averaged(patches)(images.permute(0, 3, 1, 2).float() / 255)

    model = export(forward, (1, 32, 32, 3), dtype)
    imports(model, from_0_to_1(averaged(patches)), *flags)


MOVES = {
    "resized": lambda images: nn.functional.interpolate(images, size=(16, 16)),
    "cropped": lambda images: images[:, :, 8:, 8:],
    "padded": lambda images: nn.functional.pad(images, (4, 4, 4, 4)),
    "as BGR": lambda images: images[:, [2, 1, 0]],
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_graph_that_moves_its_pixels_before_dividing_them_gets_0_to_255(imports, patches, move):
    model = export(lambda images: averaged(patches)(move(images) / 255))
    expected = from_0_to_1(lambda images: averaged(patches)(move(images)))
    imports(model, expected, "--normalisation", "none")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_normalisation_that_would_blacken_the_image_is_refused(imports, refuses, patches, dtype):
    model = export(lambda images: averaged(patches)(images.float() * (1 / 255)), dtype=dtype)
    assert "Give --normalisation 0-255." in refuses(model, *FLAGS)
    expected = from_0_to_1(averaged(patches))
    imports(model, expected, "--normalisation", "0-255")
    imports(model, expected, "--normalisation", "0/0.00392156862745098")


def test_a_range_that_the_graph_hides_is_asked_for_or_found(imports, refuses, patches, tmp_path):
    expected = from_0_to_1(averaged(patches))
    patches[0].weight /= 255
    model = export(averaged(patches))
    assert "0-255, or MEAN/STD; none gives pixels from 0 to 1" in refuses(model)
    found = imports(model, expected, *checking(tmp_path, expected))["settled"]
    assert "--normalisation 0-255" in found
    model = export(lambda images: averaged(patches)(images.float()), dtype=torch.uint8)
    assert "the input is uint8, so 0-255 is usual" in refuses(model)


def test_an_int8_input_is_asked_about_with_an_answer_that_works(imports, refuses, patches):
    model = export(lambda images: averaged(patches)((images.float() + 128) / 255), dtype=torch.int8)
    advised = refuses(model).partition("int8, and ")[2].split()[0]
    imports(model, from_0_to_1(averaged(patches)), "--normalisation", advised)


def test_a_float16_graph_is_imported(imports, patches):
    model = export(lambda images: averaged(patches)(images.float()).half(), dtype=torch.float16)
    imports(model, own_embeddings(averaged(patches), 32), *FLAGS, tolerance=2e-3)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_an_input_with_no_fixed_axis_is_tried_both_ways(imports, patches, order):
    shape = (1, 3, 32, 32) if order[1] == 1 else (1, 32, 32, 3)
    model = export(lambda x: averaged(patches)(x.permute(order)), shape, free_axes=range(4))
    imports(model, own_embeddings(averaged(patches), 32), *FLAGS, "--input-size", 32)


OUTPUTS = {
    "squeezed": (lambda features: features.mean((2, 3), keepdim=True).squeeze(), []),
    "N×d×1×1": (lambda features: features.mean((2, 3), keepdim=True), []),
    "N×1×d": (lambda features: features.mean((2, 3))[:, None], []),
    "N×d×H×W": (lambda features: features, []),
    "N×H×W×d": (lambda features: features.permute(0, 2, 3, 1), []),
    "N×d×T": (lambda features: features.flatten(2), ["--pool", "avg"]),
    "N×T×d": (lambda features: features.flatten(2).transpose(1, 2), ["--pool", "avg"]),
}
ONE_IMAGE_OUTPUTS = {
    "T×N×d": (lambda features: features.flatten(2).permute(2, 0, 1), ["--pool", "avg"]),
    "flattened": (lambda features: features.mean((2, 3)).flatten(), []),
    "traced batch": (lambda features: features.mean((2, 3)).reshape(1, 24), []),
}


@pytest.mark.parametrize(
    ("output", "batch"),
    [
        *((output, batch) for output in OUTPUTS for batch in (None, 1, 2)),
        *((output, batch) for output in ONE_IMAGE_OUTPUTS for batch in (None, 1)),
    ],
)
def test_each_layout_of_output_gives_the_mean_of_the_patches(imports, patches, output, batch):
    arrange, flags = (OUTPUTS | ONE_IMAGE_OUTPUTS)[output]
    shape, free_axes = (batch or 1, 3, 32, 32), [] if batch else [0]
    if (output, batch) == ("squeezed", None):
        shape = (2, 3, 32, 32)
    model = export(lambda images: arrange(patches(images)), shape, free_axes=free_axes)
    expected = own_embeddings(averaged(patches), 32)
    imports(model, expected, *FLAGS, *flags)
    assert load_encoder("bundle").embed(random_images(1)).shape == (1, 24)


@pytest.mark.parametrize(
    "arrange", [lambda x: x.flatten(2), lambda x: x[:, :4].permute(0, 2, 3, 1)]
)
def test_axes_that_look_alike_are_asked_about_or_found(imports, refuses, tmp_path, arrange):
    layer = nn.Conv2d(3, 16, 8, stride=8).requires_grad_(False)
    model = export(lambda images: arrange(layer(images)))
    assert "--feature-axis (the output is N×" in refuses(model, *FLAGS, "--pool", "avg")
    is_map = arrange(torch.zeros(1, 16, 4, 4)).ndim == 4
    expected = own_embeddings(averaged(layer), 32)[:, : 4 if is_map else 16]
    flag = f"--feature-axis {'last' if is_map else 'first'}"
    imports(model, expected, *FLAGS, "--pool", "avg", *flag.split())
    assert flag in imports(model, expected, *checking(tmp_path, expected))["settled"]


@pytest.mark.parametrize("opset", [9, 17])
def test_avg_leaves_out_a_class_token_that_the_graph_shows(imports, patches, opset):
    tokens = as_tokens(patches, before=1)
    model = export(lambda x: tokens(x) + patches(x).mean((2, 3))[:, None], opset=opset)
    mean = own_embeddings(averaged(patches), 32)
    report = imports(model, 2 * mean, *FLAGS, "--pool", "avg")
    assert report["detected"]["shape"].endswith(
        "17 tokens of 24 features, of which 16 are averaged"
    )
    imports(model, own_embeddings(tokens, 32)[:, 0] + mean, *FLAGS, "--pool", "cls")


@pytest.mark.parametrize(("before", "after"), [(5, 0), (0, 1)])
def test_other_extra_tokens_are_asked_about_or_found(
    imports, refuses, patches, tmp_path, before, after
):
    forward = as_tokens(patches, before, after)
    model, expected = export(forward), own_embeddings(forward, 32)[:, before:].mean(1)
    assert "add --leading-tokens (how many" in refuses(model, *FLAGS, "--pool", "avg")
    assert "must be less than" in refuses(model, *FLAGS, "--pool", "avg", "--leading-tokens", 21)
    imports(model, expected, *FLAGS, "--pool", "avg", "--leading-tokens", before)
    found = imports(model, expected, *checking(tmp_path, expected))["settled"]
    assert f"--leading-tokens {before}" in found


def test_a_graph_that_is_no_image_encoder_is_refused_with_its_true_shape(refuses, patches):
    assert "has the shape () for a batch of 1" in refuses(export(lambda x: patches(x).sum()))
    assert "takes any×1×32×32" in refuses(export(lambda x: x.flatten(1), (1, 1, 32, 32)))
    assert "takes only 32×32" in refuses(export(averaged(patches)), "--input-size", 64)


@pytest.mark.parametrize("batch", [None, 2])
def test_a_graph_whose_answers_depend_on_their_batch_runs_each_image_alone(
    cli, patches, caplog, batch
):
    shape, free_axes = (batch or 1, 3, 32, 32), [] if batch else [0]
    layers = nn.Sequential(patches, nn.Conv2d(24, 8, 4), nn.Flatten())
    model = export(layers, shape, free_axes=free_axes)
    quantize_dynamic(onnx.load(model), model, weight_type=QuantType.QUInt8)
    assert "run alone" in cli.json("import", model, "--out", "bundle", *FLAGS)["detected"]["batch"]
    encoder, images = load_encoder("bundle"), random_images(3, 32, 32)
    images[0] //= 8
    np.testing.assert_array_equal(encoder.embed(images), one_by_one(encoder.embed, images))
    assert "depend on their batch" not in caplog.text


@pytest.mark.parametrize(
    "flag",
    [
        "--arch resnet18",
        "--prefix student",
        "--position-scaling plain",
        "--head-activation relu",
        "--feature-axis last",
        "--leading-tokens 1",
    ],
)
def test_a_flag_without_effect_is_refused(refuses, patches, flag):
    assert f"{flag} does not apply" in refuses(export(averaged(patches)), *FLAGS, *flag.split())
