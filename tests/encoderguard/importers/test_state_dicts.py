"""Files that `import` must refuse to read."""

import collections
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

FLAGS = ["--normalisation", "imagenet"]


class CodeOnLoad:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "payload",
    [CodeOnLoad(subprocess.call, (["touch", "ran"],)), CodeOnLoad(exec, ("open('ran', 'w')",))],
    ids=["subprocess", "exec"],
)
def test_code_in_a_checkpoint_is_never_run(refuses, payload):
    torch.save({"weight": torch.ones(1), "settings": payload}, "saved.pth")
    message = refuses("saved.pth", *FLAGS)
    assert "could run code" in message
    assert "weights_only" not in message
    assert not Path("ran").exists()


def test_a_file_that_is_no_usable_checkpoint_is_refused_with_the_cause(refuses):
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
