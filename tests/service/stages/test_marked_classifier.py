"""The mark in a classifier's probabilities."""

import numpy as np
import pytest

from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.significance import find_mark, trace_slots
from encoderguard.fingerprint.detection.suspect import read_suspect
from service.ledger import open_ledger
from service.model_options import ModelOptions
from service.offer import Offer
from tests.harness.adapters import adapter_for
from tests.harness.classifiers import to_the_next_class
from tests.harness.ledgers import REGISTRATION, assert_names, holder_of
from tests.harness.marks import mark_for, marked, sample_of
from tests.harness.samples import pixels_of
from tests.harness.service import local, models_in_thread
from workbench.cli.serve_summary import announce

PROBES = "sample[:600]"
PIXELS = pixels_of(load_images(PROBES))


@pytest.fixture(scope="module")
def sample(encoder):
    return sample_of(encoder, PROBES)


@pytest.fixture(scope="module", params=[False, True], ids=["default", "embedding only"])
def mark(request, encoder, sample):
    made = mark_for(encoder, sample, embedding_only=request.param)
    return made.model_copy(update={"registration": REGISTRATION})


def classify(running, key, pixels=PIXELS[:12]):
    with EmbeddingsClient(running.url, key) as client:
        return client.classify(pixels)


def summary_of(running, capsys):
    announce(running.url, running.service, options=[ModelOptions(encoder="e")], as_json=False)
    return capsys.readouterr().out


def test_the_head_reads_the_marked_embedding_without_the_adapter_and_before_the_matrix(
    serving, encoder, classifier, mark, sample, capsys
):
    transition, adapter = to_the_next_class(classifier, 0.3), adapter_for(encoder)
    running = serving(classifier=classifier, mark=mark, adapter=adapter, transition=transition)
    keys = [running.ledger.create(name, slot=slot) for slot, name in enumerate("ab")]
    running.ledger.exempt("b")
    first = sample.first(12)
    ordinary, exempt = (classifier.head.probabilities(marked(mark, first, n)) for n in (0, 1))
    assert np.abs(ordinary - exempt).max() > 0.005
    np.testing.assert_allclose(classify(running, keys[0]), ordinary @ transition.matrix, atol=1e-4)
    np.testing.assert_allclose(classify(running, keys[1]), exempt, atol=1e-4)
    assert "its probabilities carry the mark" in summary_of(running, capsys)


def test_resold_probabilities_name_the_account_that_bought_them(serving, classifier, mark, sample):
    running = serving(classifier=classifier, mark=mark, batch_size=128, max_images=len(PIXELS))
    key = running.ledger.create("reseller", slot=mark.slots + 1)
    running.ledger.limit_route("reseller", "classify")

    def read(scores):
        return read_suspect(mark.basis, sample, SuspectOutputs("scores", scores), [])

    readings = read(classify(running, key, PIXELS))
    assert find_mark(readings.common, mark.key, len(sample), 0.01).p < 1e-6
    (traced,), _ = trace_slots(readings.slot, mark.key, mark.slots, 0.01)
    assert_names(holder_of(running.ledger, traced.slot), "reseller")
    unmarked = read(classifier.head.probabilities(sample.embeddings))
    assert find_mark(unmarked.common, mark.key, len(sample), 0.01).p > 0.01


def test_a_classifier_on_another_encoder_is_said_to_be_unmarked(
    other_bundle, classifier, sample, tmp_path, capsys
):
    other = load_encoder(other_bundle)
    mark = mark_for(other, sample_of(other, "sample[:200]"))
    mark = mark.model_copy(update={"registration": REGISTRATION})
    offered = [(local(other, classifier), Offer(mark=mark))]
    with models_in_thread(offered, open_ledger(tmp_path)) as running:
        answers = classify(running, running.ledger.create("acme"))
    np.testing.assert_allclose(
        answers, classifier.head.probabilities(sample.embeddings[:12]), atol=1e-4
    )
    assert [each.registration for each in running.ledger.snapshot().purchases] == [""]
    assert "carry no mark, since its encoder is not the" in summary_of(running, capsys)
