"""The `steal` command against a classifier, through real HTTP."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from attacker_client.queries.answer_store import AnswerStore
from encoderguard import load_classifier, load_images
from service.ledger import open_ledger
from tests.harness.classifiers import to_the_next_class
from tests.harness.service import service_in_thread


@pytest.fixture
def start_service(classifier, tmp_path):
    """Give a function that starts a service, and returns its ledger and a `steal` command."""
    with ExitStack() as stack:

        def start(allowance=None, **options):
            ledger, options = open_ledger(tmp_path), {"classifier": classifier} | options
            running = service_in_thread(classifier.encoder, ledger, batch_size=64, **options)
            url, key = stack.enter_context(running).url, ledger.create("thief", allowance)
            return ledger, ["steal", "--url", url, "--key", key, "--out", "copy", "--force"]

        yield start


@pytest.mark.slow
def test_a_near_tie_stops_knockoff_nets_and_not_the_adaptive_thieves(
    cli, start_service, classifier
):
    ledger, steal = start_service(transition=to_the_next_class(classifier, 0.49))
    steal += ["--queries", "sample[2000:]", "--budget", 500, "--epochs", 6, "--batch-size", 32]
    test, accuracies = load_images("sample[-400:]"), {}
    for attack in ("knockoff", "invert"):
        assert cli.json(*steal, "--attack", attack)["queries"] == 500
        accuracies[attack] = load_classifier("copy").accuracy(test)
    assert accuracies["invert"] > max(55, accuracies["knockoff"] + 10)
    assert ledger.account("thief").used == 500
    assert "do not mix" in cli.refusal(*steal, "--attack", "mse")


def test_the_top_label_thief_learns_only_the_label(cli, start_service, classifier):
    ledger, steal = start_service(defences=["reverse-sigmoid:0.5,1"])
    steal += ["--queries", "sample", "--budget", 40, "--epochs", 2]
    behind_the_defence = cli.json(*steal, "--attack", "top-label")["identity"]
    assert cli.json(*steal, "--attack", "knockoff")["identity"] != behind_the_defence
    ledger.exempt("thief")
    assert cli.json(*steal, "--attack", "top-label", "--out", "b")["identity"] == behind_the_defence


@pytest.mark.parametrize("attack", ["maze", "dfms"])
def test_a_data_free_thief_keeps_to_both_budgets_and_pays_once(
    cli, start_service, attack, monkeypatch
):
    monkeypatch.setattr("attacker_client.data_free.dfms._PRETRAINING_STEPS", 2)
    ledger, steal = start_service(allowance=300)
    steal += ["--attack", attack, "--budget", 600, "--epochs", 1]
    save_answers = AnswerStore.save_answers

    def interrupted(*arguments):
        monkeypatch.setattr(AnswerStore, "save_answers", save_answers)
        raise KeyboardInterrupt

    monkeypatch.setattr(AnswerStore, "save_answers", interrupted)
    assert cli.run(*steal).status == 130
    first = cli.json(*steal, "--budget", 10**12)
    assert first["queries"] == 300
    assert first["cut_off"] is True
    assert ledger.account("thief").used == 300
    ledger.top_up("thief", 1000)
    second = cli.json(*steal, "--seed", 1)
    assert 590 <= second["queries"] == ledger.account("thief").used <= 600
    assert second["new_queries"] == second["queries"] - 300
    assert second["cut_off"] is False
    assert load_classifier("copy").head.classes == tuple("0123456789")


def test_a_data_free_thief_starts_from_pretrained_weights(cli, start_service, bundle, classifier):
    steal = [
        *start_service()[1],
        "--attack",
        "maze",
        "--arch",
        bundle,
        "--budget",
        512,
        "--epochs",
        2,
    ]
    cli.text(*steal, "--learning-rate", 0.01)
    assert np.ptp(load_classifier("copy").classify(load_images("sample[:20]")), axis=0).max() > 0.01


def test_mistakes_are_refused_before_anything_is_paid(cli, start_service):
    ledger, steal = start_service()
    ledger.limit_route("thief", "classify")
    for options, cause in [
        (["--attack", "knockoff"], "Give --queries"),
        (["--attack", "maze", "--repeats", 2], "neither --views nor --repeats"),
        (["--attack", "dfms", "--epochs", 0], "and an epoch"),
        (["--attack", "invert", "--queries", "sample", "--whiten"], "Leave out"),
        (["--attack", "knockoff", "--regress-pixels", 0], "Leave out --regress-pixels"),
        (["--queries", "sample"], "may use /v1/classify alone. Choose an --attack"),
    ]:
        assert cause in cli.refusal(*steal, "--budget", 20, *options)
    assert ledger.account("thief").used == 0
    assert cli.json(*steal, "--budget", 20, "--attack", "maze", "--epochs", 1)["queries"] == 20


def test_a_service_without_a_classifier_is_named(cli, start_service):
    steal = [*start_service(classifier=None)[1], "--budget", 20, "--attack", "maze"]
    assert "the service has none" in cli.refusal(*steal)
    assert not Path("copy").exists()
