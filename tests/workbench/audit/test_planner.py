"""An audit resumes from any folder, and from the steps that the release named and stored."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from encoderguard import load_encoder
from encoderguard.classifiers.head import Head
from encoderguard.defences.emma.adapter import ADAPTER_FILE
from encoderguard.encoders.bundle import HEAD_FILE
from encoderguard.run_options import RunOptions
from tests.harness.adapters import adapter_for
from tests.harness.arbitration import FIXTURES
from workbench.audit import planner
from workbench.audit.inputs import AuditInputs
from workbench.audit.plan import Plan, PlanOptions
from workbench.runtime.steps import run_steps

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


def steps_of(bundle, out, defence):
    plan = PlanOptions(defences=[defence], budgets=[40], effort=0.01).plan(0, is_classifier=False)
    data = ["sample[:40]", "sample[100:200]", "sample[-50:]"]
    inputs = AuditInputs(str(bundle), data, plan, Path(out), RunOptions(device="cpu"))
    return planner.Planner(inputs).steps


def run_titled(steps, *words):
    run_steps([step for step in steps if any(word in step.title for word in words)], lambda _: None)


@pytest.mark.parametrize("defence", ["coverage", pytest.param("emma", marks=pytest.mark.slow)])
def test_a_fitted_defence_is_found_after_the_audit_is_moved(bundle, tmp_path, monkeypatch, defence):
    monkeypatch.chdir(tmp_path)
    run_titled(steps_of(bundle, "audit", defence), "fingerprint", "fitting")
    Path("audit").rename("moved")
    monkeypatch.chdir("moved")
    steps = steps_of(bundle, ".", defence)
    run_titled(steps, f"{defence}, customers")
    assert sum(step.is_done for step in steps) == 3


def test_a_given_file_keeps_its_steps_under_another_path(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adapter_for(load_encoder(bundle)).write(Path("mine", ADAPTER_FILE))
    run_titled(before := steps_of(bundle, "audit", "emma:mine"), "fingerprint", "fitting")
    monkeypatch.chdir("audit")
    after = steps_of(bundle, ".", "emma:../mine")
    assert [step.path.name for step in after] == [step.path.name for step in before]
    run_titled(after, "mine, customers")
    assert sum(step.is_done for step in after) == 3

    adapter_for(load_encoder(bundle), seed=1).write(Path("../mine", ADAPTER_FILE))
    assert sum(step.is_done for step in steps_of(bundle, ".", "emma:../mine")) == 1
