"""Files that must be refused, and ONNX."""

import collections
import subprocess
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


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "trap",
    [Trap(subprocess.call, (["touch", "sprung"],)), Trap(exec, ("open('sprung', 'w')",))],
    ids=["subprocess", "exec"],
)
def test_code_in_a_checkpoint_is_never_run(refuses, trap):
    torch.save({"weight": torch.ones(1), "settings": trap}, "saved.pth")
    message = refuses("saved.pth", *FLAGS)
    assert "could run code" in message
    assert "weights_only" not in message
    assert not Path("sprung").exists()


def test_other_files_are_refused_with_the_cause(refuses):
    torch.save(nn.Linear(2, 2), "whole.pt")
    torch.save([torch.ones(1)], "list.pt")
    torch.save({"history": collections.defaultdict(list, a=[1])}, "empty.pt")
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(1),)), "program.pt2")
    Path("cut.pt").write_bytes(Path("list.pt").read_bytes()[:300])
    Path("pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("text.onnx").write_text("Not found")
    Path("folder").mkdir()
    causes = {
        "whole.pt": "save model.state_dict() alone",
        "list.pt": "holds no named tensors",
        "empty.pt": "holds no named tensors",
        "program.pt2": "holds code",
        "cut.pt": "is damaged",
        "pointer.pt": "git lfs pull",
        "text.onnx": "as ONNX",
        "folder": "Name the file in it",
        "absent.pt": "no checkpoint at",
    }
    for name, cause in causes.items():
        assert cause in refuses(name, *FLAGS)
    assert "go together" in refuses("list.pt", "--check", "sample")


class Keraslike(nn.Module):
    """Takes N×H×W×3, and gives both tokens and a feature map."""

    def __init__(self):
        super().__init__()
        self.patches = randomised(nn.Conv2d(3, 40, 8, stride=8))

    def forward(self, images):
        features = self.patches(images.permute(0, 3, 1, 2)).relu()
        return features.flatten(2).mT, features


def test_any_other_model_through_onnx(imports, refuses, tmp_path):
    model, names = Keraslike().eval(), ["tokens", "map"]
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
    for calibration, least in ((None, 0.99999), (images, 0.99)):
        engine = start_engine(encoder, EngineSettings(tmp_path), calibration)
        assert row_cosines(engine.network(prepared), encoder.embed(images)).min() > least
