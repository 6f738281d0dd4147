"""Steps keep the folders and seeds that the release gave them.

A changed folder would lose a user's finished steps, and a changed seed would change every table.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness.arbitration import FIXTURES
from tests.workbench.reproduce.test_experiments import FullSizeDatasets
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.runner import declare
from workbench.reproduce.steps.base import StepContext, in_dependency_order

SCALES = PRESETS | {"trial": replace(PRESETS["cpu"], fraction=0.01)}
# These measure a mark or tests that the release lacks, so its steps must not stand in for theirs.
REDESIGNED = {"fingerprint", "innocents", "false-accusations"}


def describe_steps(experiment, preset):
    """Return the number of an experiment's steps, and a hash of their folders and seeds."""
    context = StepContext(Path("/out"), 0, "cpu", None)
    steps = in_dependency_order(
        declare(experiment, ExperimentSetup(preset, FullSizeDatasets(TITLES))).steps()
    )
    lines = [f"{s.folder(context)} {s.locked_folder_name} {s.own_seed(context)}" for s in steps]
    return f"{len(steps)} steps, {hashlib.sha256(' '.join(lines).encode()).hexdigest()[:16]}"


@pytest.mark.parametrize("scale", SCALES)
def test_every_step_keeps_its_folder_and_its_seed(scale):
    released = json.loads((FIXTURES / "reproduce-steps-1.json").read_text())[scale]
    assert released.keys() <= EXPERIMENTS.keys()
    changed = {name for name in released if describe_steps(name, SCALES[scale]) != released[name]}
    assert changed == REDESIGNED
