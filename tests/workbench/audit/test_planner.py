"""An audit's steps keep the file names that the release gave them, so that its audits resume."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from encoderguard import load_encoder
from encoderguard.classifiers.head import Head
from encoderguard.encoders.bundle import HEAD_FILE
from encoderguard.run_options import RunOptions
from tests.harness.arbitration import FIXTURES
from workbench.audit import planner
from workbench.audit.inputs import AuditInputs
from workbench.audit.plan import Plan

RELEASED = json.loads((FIXTURES / "audit-steps-1.json").read_text())


def unpack_encoder(folder):
    with tarfile.open(FIXTURES / "deployment-1.tar.xz") as archive:
        for name in ("encoder.json", "model.safetensors"):
            (folder / name).write_bytes(archive.extractfile(f"encoder/{name}").read())


def add_head(folder, classes):
    """Add a head of zeros, which has the same hash on every machine."""
    encoder = load_encoder(folder)
    weight, bias = np.zeros((encoder.spec.dimension, len(classes))), np.zeros(len(classes))
    head = Head(encoder_identity=encoder.identity, classes=classes, weight=weight, bias=bias)
    head.write(folder / HEAD_FILE)


@pytest.mark.parametrize("kind", ["encoder", "classifier"])
def test_steps_have_the_names_titles_and_order_of_the_release(kind, tmp_path, monkeypatch):
    released = RELEASED[kind]
    monkeypatch.setattr(planner, "version", lambda package: RELEASED["version"])
    unpack_encoder(tmp_path)
    if kind == "classifier":
        add_head(tmp_path, released["classes"])
    plan, run = Plan(**released["plan"]), RunOptions(device="cpu")
    inputs = AuditInputs(str(tmp_path), RELEASED["data"], plan, Path("audit"), run)
    steps = [f"{step.path} {step.title}" for step in planner.Planner(inputs).steps]
    assert steps == released["steps"]
