"""The thieves of a classifier, through real HTTP."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch

from attacker_client.adaptive.probabilities import estimate_transition, inverted
from attacker_client.data_free.dfms import Dfms, diversity
from attacker_client.data_free.maze import Maze
from attacker_client.queries.answer_store import AnswerStore
from encoderguard import load_classifier, load_images
from service.ledger import open_ledger
from tests.harness.classifiers import to_the_next_class
from tests.harness.service import service_in_thread

CPU = torch.device("cpu")


@pytest.fixture
def market(classifier, tmp_path):
    """Starts a service, and gives its ledger and the start of a `steal` command."""
    with ExitStack() as stack:

        def start(allowance=None, **options):
            ledger, options = open_ledger(tmp_path), {"classifier": classifier} | options
            running = service_in_thread(classifier.encoder, ledger, batch_size=64, **options)
            url, key = stack.enter_context(running).url, ledger.create("thief", allowance)
            return ledger, ["steal", "--url", url, "--key", key, "--out", "copy", "--force"]

        yield start


def test_a_near_tie_stops_knockoff_nets_and_not_the_adaptive_thieves(cli, market, classifier):
    ledger, steal = market(transition=to_the_next_class(classifier, 0.49))
    steal += ["--queries", "sample[2000:]", "--budget", 500, "--epochs", 6, "--batch-size", 32]
    test, accuracies = load_images("sample[-400:]"), {}
    for attack in ("knockoff", "invert"):
        assert cli.json(*steal, "--attack", attack)["queries"] == 500
        accuracies[attack] = load_classifier("copy").accuracy(test)
    assert accuracies["invert"] > max(55, accuracies["knockoff"] + 10)
    assert ledger.account("thief").used == 500
    assert "do not mix" in cli.refusal(*steal, "--attack", "mse")


def test_the_top_label_thief_learns_only_the_label(cli, market, classifier):
    ledger, steal = market(defences=["reverse-sigmoid:0.5,1"])
    steal += ["--queries", "sample", "--budget", 40, "--epochs", 2]
    behind_the_defence = cli.json(*steal, "--attack", "top-label")["identity"]
    assert cli.json(*steal, "--attack", "knockoff")["identity"] != behind_the_defence
    ledger.exempt("thief")
    assert cli.json(*steal, "--attack", "top-label", "--out", "b")["identity"] == behind_the_defence


def test_a_matrix_is_recovered_from_its_answers_alone():
    random = np.random.default_rng(0)
    clean = np.concatenate([random.dirichlet([0.3] * 4, 200), np.eye(4)])
    matrix = 0.001 * np.eye(4) + 0.999 * np.kron(np.eye(2), np.full((2, 2), 0.5))
    answers = (clean @ matrix).astype(np.float32)
    np.testing.assert_allclose(estimate_transition(answers), matrix, atol=1e-6)
    np.testing.assert_allclose(inverted(answers), clean, atol=1e-3)
    labels = np.eye(4, dtype=np.float32)[[0, 2, 2]]
    np.testing.assert_allclose(inverted(labels), labels, atol=1e-6)


def test_maze_climbs_towards_disagreement_by_answers_alone():
    """The service is sure of bright images alone, and the copy of nothing."""
    maze, generator, brightness = Maze(12, CPU), torch.Generator().manual_seed(0), []
    for _ in range(40):
        images = maze.propose(64, generator)
        brightness.append(light := images.mean(dim=(1, 2, 3)))
        sure = light[:, None] * torch.eye(2)[torch.arange(128) % 2]
        maze.learn(images, sure + (1 - light[:, None]) / 2, lambda x: torch.zeros(len(x), 2))
    assert brightness[-1].mean() > brightness[0].mean() + 0.15


def test_dfms_is_drawn_to_the_class_that_its_images_lack():
    assert float(diversity(torch.eye(4) * 99)) == pytest.approx(np.log(4))

    def brightness_when_rare(sign):
        def copy(images):
            rare = 10 * sign * (images.mean(dim=(1, 2, 3)) - 0.5) - 6
            return torch.stack([rare, torch.zeros_like(rare)], dim=1)

        torch.manual_seed(0)
        dfms, generator = Dfms(8, CPU), torch.Generator().manual_seed(0)
        for _ in range(60):
            dfms.learn(images := dfms.propose(32, generator), None, copy)
        return images[32:].mean()

    assert brightness_when_rare(1) > brightness_when_rare(-1) + 0.03


@pytest.mark.parametrize("attack", ["maze", "dfms"])
def test_a_data_free_thief_keeps_to_both_budgets_and_pays_once(cli, market, attack, monkeypatch):
    monkeypatch.setattr("attacker_client.data_free.dfms._FIRST_STEPS", 2)
    ledger, steal = market(allowance=300)
    steal += ["--attack", attack, "--budget", 600, "--epochs", 1]
    fill = AnswerStore.fill

    def interrupted(*arguments):
        monkeypatch.setattr(AnswerStore, "fill", fill)
        raise KeyboardInterrupt

    monkeypatch.setattr(AnswerStore, "fill", interrupted)
    assert cli.run(*steal).status == 130
    first = cli.json(*steal, "--budget", 10**12)
    assert (first["queries"], first["cut_off"], ledger.account("thief").used) == (300, True, 300)
    ledger.top_up("thief", 1000)
    second = cli.json(*steal, "--seed", 1)
    assert 590 <= second["queries"] == ledger.account("thief").used <= 600
    assert (second["new_queries"], second["cut_off"]) == (second["queries"] - 300, False)
    assert load_classifier("copy").head.classes == tuple("0123456789")


def test_a_data_free_thief_starts_from_pretrained_weights(cli, market, bundle, classifier):
    steal = [*market()[1], "--attack", "maze", "--arch", bundle, "--budget", 512, "--epochs", 2]
    cli.text(*steal, "--learning-rate", 0.01)
    assert np.ptp(load_classifier("copy").classify(load_images("sample[:20]")), axis=0).max() > 0.01


def test_mistakes_are_refused_before_anything_is_paid(cli, market):
    ledger, steal = market()
    ledger.limit_route("thief", "classify")
    for options, cause in [
        (["--attack", "knockoff"], "Give --queries"),
        (["--attack", "maze", "--repeats", 2], "neither --views nor --repeats"),
        (["--attack", "dfms", "--epochs", 0], "and an epoch"),
        (["--attack", "invert", "--queries", "sample", "--whiten"], "Leave out"),
        (["--queries", "sample"], "may use /v1/classify alone. Choose an --attack"),
    ]:
        assert cause in cli.refusal(*steal, "--budget", 20, *options)
    assert ledger.account("thief").used == 0
    assert cli.json(*steal, "--budget", 20, "--attack", "maze", "--epochs", 1)["queries"] == 20


def test_a_service_without_a_classifier_is_named(cli, market):
    steal = [*market(classifier=None)[1], "--budget", 20, "--attack", "maze"]
    assert "the service has none" in cli.refusal(*steal)
    assert not Path("copy").exists()
