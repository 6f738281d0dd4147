import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from encoderguard import load_encoder
from encoderguard.embeddings import row_cosines, unit_rows
from encoderguard.fingerprint.basis_fit import UnmarkableError, fit_basis
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.fingerprint.strength import CostMeter, strongest_mark
from tests.harness.marks import KEY, mark_for, marked, sample_of


@pytest.fixture(scope="module")
def encoder(bundle):
    return load_encoder(bundle)


@pytest.fixture(scope="module")
def sample(encoder):
    return sample_of(encoder, "sample[:1500]")


@pytest.fixture(scope="module")
def mark(encoder, sample):
    return mark_for(encoder, sample)


@pytest.fixture(scope="module")
def others(encoder):
    return sample_of(encoder, "sample[5000:10000]")


def test_the_default_limits_hold_among_5000_other_images_and_for_other_slots(mark, others):
    answers = marked(mark, others, 999)
    before, after = (
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(rows).kneighbors()[1]
        for rows in (others.embeddings, answers)
    )
    recall = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(before, after, strict=True)])
    cosine = row_cosines(others.embeddings, answers).mean()
    assert cosine >= 0.995
    assert recall >= 0.9
    assert cosine < 0.996 or recall < 0.92  # It is no weaker than it must be.
    cost = CostMeter(others.embeddings).cost(answers)
    assert cost.cosine == pytest.approx(cosine, abs=1e-3)
    assert cost.recall == pytest.approx(recall, abs=1e-3)


@pytest.mark.parametrize(
    ("limits", "binding"),
    [
        (QualityLimits(cosine=0.98, recall=0), "cosine"),
        (QualityLimits(cosine=0.5, recall=0.8), "recall"),
    ],
)
def test_either_limit_can_set_the_strength(mark, others, limits, binding):
    cost = CostMeter(others.embeddings).cost(strongest_mark(mark.basis, KEY, others, limits)[1])
    lost, allowed = (1 - getattr(each, binding) for each in (cost, limits))
    assert 0.8 * allowed < lost <= allowed


@pytest.mark.slow
def test_texts_hold_their_own_recall_to_the_limit_among_5000_other_images(mark, sample, others):
    """Like real texts, these lie far from every image, so small changes reorder their results."""
    spreads = sample.embeddings.std(axis=0)
    texts, new_texts = np.random.default_rng(0).normal(size=(2, 500, len(spreads))) / spreads

    def text_recall(answers):
        before, after = (
            NearestNeighbors(n_neighbors=10, metric="cosine").fit(rows).kneighbors(new_texts)[1]
            for rows in (others.embeddings, answers)
        )
        return np.mean([len(set(a) & set(b)) / 10 for a, b in zip(before, after, strict=True)])

    assert text_recall(marked(mark, others, 999)) < 0.88
    strength, _ = strongest_mark(mark.basis, KEY, sample, QualityLimits(), texts=texts)
    answers = marked(mark.model_copy(update={"strength": strength}), others, 999)
    assert 0.9 <= text_recall(answers) < 0.95
    cost = CostMeter(others.embeddings, new_texts).cost(answers)
    assert (cost.text_recall, cost.texts) == (pytest.approx(text_recall(answers), abs=1e-3), 500)


@pytest.mark.parametrize("start", range(0, 400, 50))
def test_fifty_images_give_a_rough_strength_and_not_a_vanishing_one(encoder, mark, sample, start):
    few = Sample(sample.embeddings[start : start + 50], sample.thumbnails[start : start + 50])
    assert 0.3 < mark_for(encoder, few).strength / mark.strength < 2


def test_an_image_unlike_the_owners_gets_a_bounded_mark(encoder, mark):
    noise = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype=np.uint8)
    features = mark.basis.features(encoder.embed(noise), thumbnails(noise))
    components, pixels = features[:, : mark.basis.components], features[:, mark.basis.pixel_rows]
    assert np.sqrt(np.square(pixels).mean(axis=1)) == pytest.approx(2)
    assert np.square(components).mean(axis=1).max() < 4.001


def test_answers_of_length_one_stay_so(encoder, sample):
    units = Sample(unit_rows(sample.embeddings), sample.thumbnails)
    answers = marked(mark_for(encoder, units), units, 0)
    assert np.linalg.norm(answers, axis=1) == pytest.approx(1, abs=1e-5)
    assert 0.995 <= row_cosines(units.embeddings, answers).mean() < 0.9999


def test_a_sample_that_cannot_carry_a_mark_is_refused_with_the_reason(encoder, sample):
    for rows, small_images, cause in [
        (sample.embeddings[:, :15], sample.thumbnails, "vary in 1[0-5]"),
        (sample.embeddings, 0 * sample.thumbnails, "differ as thumbnails"),
    ]:
        with pytest.raises(UnmarkableError, match=cause):
            fit_basis(Sample(rows, small_images), encoder.spec.preprocessing, 0)
    ties = Sample(sample.embeddings[np.arange(1500) % 50], sample.thumbnails)
    with pytest.raises(UnmarkableError, match="No useful mark"):
        mark_for(encoder, ties)
