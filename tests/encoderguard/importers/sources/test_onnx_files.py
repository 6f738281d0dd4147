from pathlib import Path

import pytest
import torch
from torch import nn

from encoderguard import load_encoder, load_images
from encoderguard.embeddings import row_cosines
from service.engines.selection import start_engine
from service.settings import EngineSettings
from tests.harness.checkpoints import checking, own_embeddings, randomised

FLAGS = ["--normalisation", "imagenet"]


class ChannelsLastModel(nn.Module):
    """A model that takes N×H×W×3, and gives both tokens and a feature map."""

    def __init__(self):
        super().__init__()
        self.patches = randomised(nn.Conv2d(3, 40, 8, stride=8))

    def forward(self, images):
        features = self.patches(images.permute(0, 3, 1, 2)).relu()
        return features.flatten(2).mT, features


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
    imports("mine.onnx", tokens[:, 1:].mean(1), *FLAGS, "--onnx-output", "tokens", "--pool", "avg")
    unit = nn.functional.normalize(torch.from_numpy(tokens.mean(1))).numpy()
    assert "--onnx-output map" in imports("mine.onnx", unit, *checking(tmp_path, unit))["settled"]

    Path("mine.onnx.data").unlink()
    encoder, images = load_encoder("bundle"), load_images("sample[:16]")
    prepared = encoder.spec.preprocessing.prepare_all(images)
    for calibration, min_cosine in ((None, 0.99999), (images, 0.99)):
        engine = start_engine(encoder, EngineSettings(tmp_path), calibration)
        assert row_cosines(engine.network(prepared), encoder.embed(images)).min() > min_cosine
