"""Reading what a reseller or a copy shows: bits, shortened vectors, class scores and rankings."""

import itertools
import math
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from encoderguard import load_encoder, load_images
from encoderguard.embeddings import unit_rows
from encoderguard.fingerprint.detection.evidence import centred_features
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.ranking_reading import _Posterior
from encoderguard.fingerprint.detection.rankings import RankingModel
from encoderguard.fingerprint.detection.readings import Readings
from encoderguard.fingerprint.detection.shadows import shadow_answers
from encoderguard.fingerprint.detection.significance import (
    evaluate_statistics,
    find_mark,
    trace_slots,
)
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.signs import common_signs, decoy_key
from tests.harness.marks import KEY, mark_for, marked, sample_of

DATA = "sample[:1000]"


@pytest.fixture(scope="module")
def sample(bundle):
    return sample_of(load_encoder(bundle), DATA)


@pytest.fixture(scope="module", params=[False, True], ids=["default", "embedding only"])
def mark(request, bundle, sample):
    return mark_for(load_encoder(bundle), sample, embedding_only=request.param)


def read(mark, sample, kind, values, **options):
    names = DetectionSettings.for_basis(mark.basis).readings
    return read_suspect(mark.basis, sample, SuspectOutputs(kind, values), names, **options)


def judge(readings):
    traced, _ = trace_slots(readings.slot, KEY, 1000, 0.01)
    return find_mark(readings.common, KEY, 1000, 0.01).p, [each.slot for each in traced]


def search(rows, metric="cosine", searches=300):
    distances = -rows @ rows.T if metric == "dot" else cdist(rows, rows, metric)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances[:searches], axis=1)[:, :10]


def with_short_lists(rankings):
    return np.where(np.arange(10) <= np.arange(len(rankings))[:, None] % 10, rankings, -1)


def classifier(rows):
    standardised = (rows - rows.mean(axis=0)) / rows.std()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=0.1, max_iter=30).fit(standardised, load_images(DATA).labels)
    return fitted.predict_proba(standardised)


PRODUCTS = {
    "search by cosine": ("rankings", search),
    "search by distance": ("rankings", lambda rows: search(rows, "euclidean")),
    "search with short lists": ("rankings", lambda rows: with_short_lists(search(rows))),
    "bits about the median": ("bits", lambda rows: rows > np.median(rows, axis=0)),
    "flipped bits in reverse": ("bits", lambda rows: (rows < rows.mean(axis=0))[:, ::-1]),
    "int8 by rows": (
        "embeddings",
        lambda rows: np.round(127 * rows / np.abs(rows).max(axis=1, keepdims=True)),
    ),
    "a quarter, of 100 images": ("embeddings", lambda rows: unit_rows(rows[:100, :32])),
    "probabilities": ("scores", classifier),
    "rounded probabilities": ("scores", lambda rows: classifier(rows).round(3)),
    "percentages": ("scores", lambda rows: 100 * classifier(rows)),
    "logits": ("scores", lambda rows: np.log(classifier(rows)) + rows[:, :1]),
}


@pytest.mark.parametrize(("kind", "product"), PRODUCTS.values(), ids=PRODUCTS)
def test_a_product_names_the_account_whose_answers_it_runs_on(mark, sample, kind, product):
    p, slots = judge(read(mark, sample, kind, product(marked(mark, sample, 617))))
    assert p < 1e-6
    assert slots == [617]


@pytest.mark.parametrize("name", ["search by cosine", "bits about the median", "probabilities"])
def test_a_product_on_unmarked_answers_is_accused_by_few_keys(mark, sample, name):
    kind, product = PRODUCTS[name]
    common = read(mark, sample, kind, product(sample.embeddings)).common
    found = evaluate_statistics(common, lambda n, size: common_signs(decoy_key(KEY, n), size), 2000)
    for reading, statistics in found.items():
        assert statistics.var() == pytest.approx(1, abs=0.2)
        assert np.mean(common[reading].log10_p(statistics) <= math.log10(0.05)) <= 0.05


def test_a_shadow_finds_a_copy_s_mark_in_its_rankings_where_the_clean_answers_do_not(mark, sample):
    projection = np.random.default_rng(0).normal(size=(128, 24))
    backbone = np.tanh(unit_rows(sample.embeddings - sample.embeddings.mean(axis=0)) @ projection)
    copy = Ridge(1e-3).fit(backbone, marked(mark, sample, 617)).predict(backbone)
    readings = read(mark, sample, "rankings", search(copy, searches=1000), backbones=[backbone])
    scores = find_mark(readings.common, KEY, 1000, 0.01).readings
    assert scores["rankings, shadow 1"].p < 1e-4
    assert scores["rankings, shadow 1"].statistic > 2 * scores["rankings"].statistic


def test_a_shadow_predicts_each_row_from_the_others():
    generator = np.random.default_rng(0)
    backbone, unrelated = generator.normal(size=(60, 40)), generator.normal(size=(60, 30))
    assert np.mean(shadow_answers(backbone, unrelated) * unrelated) < 0.05
    related = backbone @ generator.normal(size=(40, 30))
    assert shadow_answers(backbone, related) == pytest.approx(related, abs=0.1)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot"])
def test_the_gradient_of_rankings_points_towards_the_answers_that_gave_them(metric):
    generator = np.random.default_rng(0)
    clean, change = generator.normal(size=(2, 200, 8))
    gradients = RankingModel.fit(clean, search(clean + 0.03 * change, metric, 200)).gradients()
    assert np.corrcoef(gradients.ravel(), change.ravel())[0, 1] > 0.4


@pytest.mark.parametrize("metric", ["cosine", "dot product", "distance"])
def test_the_fit_of_a_mark_follows_the_slope_of_its_loss(mark, sample, metric):
    rankings = with_short_lists(search(marked(mark, sample, 617), searches=100))
    model = replace(RankingModel.fit(sample.embeddings, rankings), metric=metric, noise=0.01)
    posterior = _Posterior(mark.basis, centred_features(mark.basis, sample), model)
    signs = np.random.default_rng(0).normal(size=len(posterior.amplitudes))
    slope = posterior.loss(signs)[1] - signs  # Without the prior's part, which would hide a fault.
    step = 0.1 * unit_rows(slope[None])[0]
    rise = posterior.loss(signs + step)[0] - posterior.loss(signs - step)[0] - 2 * step @ signs
    assert rise == pytest.approx(2 * step @ slope, rel=0.01)


def test_fitting_a_mark_to_many_searches_shows_more_than_the_first_gradient(mark, sample):
    rankings = search(marked(mark, sample, 617), searches=1000)
    gradients = RankingModel.fit(sample.embeddings, rankings).gradients()
    matrix = centred_features(mark.basis, sample).T @ gradients @ mark.basis.directions.T
    unfitted, fitted = (
        find_mark(each.common, KEY, 1000, 0.01).statistic
        for each in (
            Readings.linear(mark.basis, {"": matrix}),
            read(mark, sample, "rankings", rankings),
        )
    )
    assert fitted > 1.3 * unfitted


def test_an_answer_of_zero_does_not_hide_the_mark_in_the_other_rankings(mark, sample):
    rankings, embeddings = search(marked(mark, sample, 617)), sample.embeddings.copy()
    embeddings[5] = 0
    p, _ = judge(read(mark, replace(sample, embeddings=embeddings), "rankings", rankings))
    assert p < 1e-6


ODD = {
    "one result each": ("rankings", lambda rows: search(rows)[:, :1]),
    "every image as a result": (
        "rankings",
        lambda rows: np.array([np.roll(np.arange(20), -n)[1:] for n in range(20)]),
    ),
    "one bit": ("bits", lambda rows: rows[:, :1] > np.median(rows[:, 0])),
    "constant bits": ("bits", lambda rows: np.ones_like(rows, bool)),
    "labels": ("scores", lambda rows: np.eye(128)[rows.argmax(axis=1)]),
    "huge logits": ("scores", lambda rows: rows[:, :5] * 1e30),
    "twenty rows": ("scores", lambda rows: rows[:20]),
}


@pytest.mark.parametrize(("kind", "product"), ODD.values(), ids=ODD)
def test_an_odd_product_on_unmarked_answers_is_read_and_not_accused(mark, sample, kind, product):
    backbones = [np.ones((1000, 3)), sample.embeddings[:, :4]]
    p, slots = judge(read(mark, sample, kind, product(sample.embeddings), backbones=backbones))
    assert p > 0.01
    assert slots == []


@pytest.mark.slow
def test_an_overflowing_basis_is_read_for_every_kind(mark, sample):
    parts = ["embedding_whitening", "frequencies", "directions"]
    for part, name in itertools.product(
        parts, ["search by cosine", "flipped bits in reverse", "logits"]
    ):
        huge = getattr(mark.basis, part) / np.abs(getattr(mark.basis, part)).max() * 1e37
        odd = mark.model_copy(update={"basis": mark.basis.model_copy(update={part: huge})})
        kind, product = PRODUCTS[name]
        readings = read(
            odd, sample, kind, product(sample.embeddings), backbones=[sample.embeddings]
        )
        assert judge(readings)[0] > 0.01
