import numpy as np
import pytest
import torch

from encoderguard import load_encoder
from tests.harness.checkpoints import PHOTOS


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def imports(cli):
    """Return a function that imports a file, checks its embeddings and returns the JSON report."""

    def run(checkpoint, expected, *flags, tolerance=1e-4):
        report = cli.json("import", checkpoint, "--out", "bundle", "--force", *flags)
        found = load_encoder("bundle").embed([np.asarray(photo) for photo in PHOTOS])
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
        return report

    return run


@pytest.fixture
def refuses(cli, tmp_path):
    """Return a function that requires an import to be refused, and returns the message."""

    def run(checkpoint, *flags):
        message = cli.refusal("import", checkpoint, "--out", "refused", *flags)
        assert not (tmp_path / "refused").exists()
        return message

    return run
