"""The rate of false accusations, as `reproduce false-accusations` measures it but smaller."""

import pytest
from scipy import stats

from arbitrator.dataset_inference.observation import observe
from arbitrator.dataset_inference.references import score_references
from arbitrator.dataset_inference.views import Views
from encoderguard import load_encoder, load_images
from encoderguard.progress import silent
from tests.harness.samples import linear_onnx_bundle
from workbench.reproduce.steps.false_accusations import LEVELS, Splits, with_near_duplicates

SPLITS = 150


@pytest.mark.parametrize("duplicated", [False, True], ids=["plain", "near duplicates"])
@pytest.mark.slow
def test_independent_encoders_are_accused_within_the_level(
    bundle, other_bundle, tmp_path, duplicated
):
    images = load_images("sample[:60]" if duplicated else "sample[:120]")
    drawn = Splits(with_near_duplicates(images, 0) if duplicated else images)
    views = Views(drawn.tested, 4, 0)
    references = score_references([load_encoder(other_bundle)], views, silent)
    # The trained suspect has seen the whole pool, which tells it nothing of a split.
    for name, folder in (("trained", bundle), ("linear", linear_onnx_bundle(tmp_path))):
        suspect = observe(load_encoder(folder), views, silent)
        counts = drawn.count_accusations(suspect, references, name, SPLITS)
        for test, accusations in counts.items():
            for count, level in zip(accusations, LEVELS, strict=True):
                assert stats.binom.sf(count - 1, SPLITS, level) > 0.001, (name, test, level)
        assert counts["consistency"][1] > 0
