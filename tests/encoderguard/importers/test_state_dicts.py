"""What `import` reads from a checkpoint's file, what it skips, and what it refuses."""

import argparse
import collections
import contextlib
import datetime
import functools
import os
import subprocess
import sys
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms

from encoderguard.errors import EncoderError
from encoderguard.importers.state_dicts import read_checkpoint

FLAGS = ["--normalisation", "imagenet"]


class CodeOnLoad:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Settings(dict):
    class Nested:
        pass


@pytest.fixture(params=[True, False], ids=["zip", "older format"])
def saved(request, tmp_path, monkeypatch):
    """Return a function that saves its argument in one of torch's formats, and returns the path."""
    monkeypatch.chdir(tmp_path)

    def save(content):
        torch.save(content, "saved.pth", _use_new_zipfile_serialization=request.param)
        return Path("saved.pth")

    return save


@pytest.mark.parametrize(
    "payload",
    [
        CodeOnLoad(subprocess.call, (["touch", "ran"],)),
        CodeOnLoad(exec, ("open('ran', 'w')",)),
        CodeOnLoad(Path("ran").touch, ()),
    ],
    ids=["subprocess", "exec", "method"],
)
def test_code_in_a_checkpoint_is_never_run(saved, payload):
    with contextlib.suppress(EncoderError):
        read_checkpoint(saved({"weight": torch.ones(1), "settings": payload}))
    assert not Path("ran").exists()


def test_a_call_to_the_operating_system_is_refused_and_never_run(saved, refuses):
    path = saved({"weight": torch.ones(1), "settings": CodeOnLoad(os.system, ("touch ran",))})
    message = refuses(path, *FLAGS)
    assert "could run code" in message
    assert "weights_only" not in message
    assert not Path("ran").exists()


def test_a_module_that_a_checkpoint_names_is_never_imported(saved, monkeypatch, tmp_path):
    Path("my_training.py").write_text("class Schedule: pass")
    monkeypatch.syspath_prepend(tmp_path)
    path = saved({"weight": torch.ones(1), "schedule": __import__("my_training").Schedule()})
    del sys.modules["my_training"]
    read_checkpoint(path)
    assert "my_training" not in sys.modules


def test_settings_of_any_class_are_skipped(saved):
    settings = [
        torch.__version__,
        argparse.Namespace(filter=transforms.InterpolationMode.BICUBIC, steps=range(3)),
        {transforms.InterpolationMode.NEAREST: functools.partial(torch.optim.SGD, lr=0.1)},
        torch.optim.SGD([nn.Parameter(torch.ones(1))]),
        collections.deque([1, 2]),
        collections.defaultdict(list, losses=[0.5]),
        datetime.datetime.now(zoneinfo.ZoneInfo("UTC")),
        np.random.default_rng(0),
        np.arange(3),
        Settings.Nested(),
    ]
    content = {"settings": settings, "model": Settings(weight=torch.ones(1))}
    assert read_checkpoint(saved(content)).dictionaries == {"model.": {"weight": torch.ones(1)}}


def test_layers_without_weights_are_skipped(tmp_path):
    steps = transforms.Compose([transforms.Resize(8), transforms.Normalize(0, 1)])
    content = {"weight": torch.ones(1), "steps": steps, "loss": nn.CrossEntropyLoss()}
    torch.save(content, tmp_path / "saved.pth")
    assert read_checkpoint(tmp_path / "saved.pth").dictionaries == {"": {"weight": torch.ones(1)}}


def test_a_pickled_layer_is_refused_and_not_skipped(saved):
    path = saved({"backbone": {"weight": torch.ones(1)}, "head": nn.Linear(2, 2)})
    with pytest.raises(EncoderError, match=r"pickled model.*could run code"):
        read_checkpoint(path)


def test_wrappers_are_taken_out_of_the_names(saved):
    name = "_orig_mod.a._fsdp_wrapped_module.0._checkpoint_wrapped_module.my_orig_mod.weight"
    tensors = read_checkpoint(saved({name: torch.ones(1)})).dictionaries[""]
    assert list(tensors) == ["a.0.my_orig_mod.weight"]


def test_a_file_that_is_no_usable_checkpoint_is_refused_with_the_cause(refuses):
    torch.save(nn.Linear(2, 2), "whole.pt")
    torch.save([torch.ones(1)], "list.pt")
    torch.save({"history": collections.defaultdict(list, a=[1])}, "empty.pt")
    torch.save({"weight": torch.ones(1)}, "framed.pt", pickle_protocol=4)
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(1),)), "program.pt2")
    Path("cut.pt").write_bytes(Path("list.pt").read_bytes()[:300])
    Path("pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("text.onnx").write_text("Not found")
    Path("folder").mkdir()
    causes = {
        "whole.pt": "save model.state_dict() alone",
        "list.pt": "holds no named tensors",
        "empty.pt": "holds no named tensors",
        "framed.pt": "pickle_protocol of 4 or 5",
        "program.pt2": "holds code",
        "cut.pt": "is damaged",
        "pointer.pt": "git lfs pull",
        "text.onnx": "as ONNX",
        "folder": "Name the file in it",
        "absent.pt": "no checkpoint at",
        "~no-such-user/saved.pt": "no checkpoint at",
    }
    for name, cause in causes.items():
        assert cause in refuses(name, *FLAGS)
    assert "go together" in refuses("list.pt", "--check", "sample")
