"""The text from which a step's folder and seeds are hashed."""

from dataclasses import fields
from pathlib import Path

import pytest

from tests.workbench.reproduce.test_experiments import FullSizeDatasets
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.runner import declare
from workbench.reproduce.steps.base import in_dependency_order
from workbench.reproduce.steps.models import ImportStep, LaunderStep


def test_a_description_nests_its_needs_and_spells_options_as_flags():
    step = LaunderStep(ImportStep("hf:a/b", 32), {"shuffle": True, "linear_map": 64})
    assert step.description == (
        "Laundered(copy=Published(checkpoint='hf:a/b', input_size=32), "
        "options=('--shuffle', '--linear-map', 64), tuned_on=None)"
    )


def test_every_field_of_every_step_is_in_its_description():
    """Steps that differed only in a forgotten field would share one result."""
    setup = ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))
    steps = in_dependency_order(s for name in EXPERIMENTS for s in declare(name, setup).steps())
    for kind in set(map(type, steps)):
        for field in fields(kind):
            assert f"{{{field.name}}}" in kind.description_format


def test_a_value_without_a_stored_spelling_is_refused():
    with pytest.raises(TypeError, match="no stored description"):
        _ = ImportStep(Path("checkpoint.pt"), 32).description
