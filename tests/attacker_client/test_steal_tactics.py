"""What a copy is trained on under each tactic, against a service that marks its answers."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from attacker_client.adaptive import collusion
from attacker_client.attacks import copies
from attacker_client.queries.answer_store import AnswerStore
from encoderguard import load_encoder, load_images
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.progress import silent
from encoderguard.training.checkpoint import Checkpoint
from service.ledger import open_ledger
from tests.harness.arbitration import FIXTURES
from tests.harness.samples import pixels_of
from tests.harness.service import service_in_thread

IMAGES = pixels_of(load_images("sample[1000:1400]"))


@pytest.fixture(scope="module")
def service(bundle, tmp_path_factory):
    encoder, ledger = load_encoder(bundle), open_ledger(tmp_path_factory.mktemp("state"))
    draft = FingerprintDraft.fit(encoder, load_images("sample[:300]"), QualityLimits(), 0, silent)
    mark = draft.mark("ab" * 32, encoder.identity)[0]
    with service_in_thread(encoder, ledger, batch_size=64, mark=mark, max_images=20) as running:
        yield running


class Thief:
    """A thief with two accounts, which records what its last copy was trained on."""

    def __init__(self, cli, service, name):
        self.cli, self.service, self.names = cli, service, [f"{name} {n}" for n in (1, 2)]
        self.keys = [service.ledger.create(each, 1000) for each in self.names]
        self.both = ["--other-key", self.keys[1]]

    def command(self, *options, budget=40):
        target = ["--url", self.service.url, "--key", self.keys[0], "--out", "copy"]
        effort = ["--queries", "sample[1000:1400]", "--budget", budget, "--epochs", 1]
        return ["steal", *target, *effort, *options]

    def steal(self, *options, budget=40):
        return self.cli.json(*self.command("--force", *options, budget=budget))

    def ask(self, account, pixels):
        with EmbeddingsClient(self.service.url, self.keys[account]) as client:
            return client.embed(pixels)

    @property
    def paid(self):
        return [self.service.ledger.account(name).used for name in self.names]


@pytest.fixture
def thief(cli, service, request, monkeypatch):
    thief, train = Thief(cli, service, request.node.name[-90:]), copies.train

    def recording(start, images, answers, attack, schedule, **options):
        thief.images, thief.answers, thief.schedule = pixels_of(images), answers, schedule
        return train(start, images, answers, attack, schedule, **options)

    monkeypatch.setattr(copies, "train", recording)
    return thief


def test_an_image_gets_the_mean_answer_to_its_views(thief):
    thief.steal("--views", 4)
    apart = thief.answers
    assert thief.steal("--views", 4, "--average-views")["new_queries"] == 0
    np.testing.assert_array_equal(thief.images, IMAGES[:10])
    np.testing.assert_allclose(thief.answers, apart.reshape(10, 4, -1).mean(axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "merge"),
    [
        (["average"], lambda both: both.mean(axis=0)),
        (["drop", "--max-differences", 2], lambda both: collusion.without_differences(both, 2)),
        (
            ["regress", "--max-differences", 2],
            lambda both: collusion.without_shared_features(both, 2),
        ),
    ],
    ids=["average", "drop", "regress"],
)
def test_accounts_buy_the_same_images_within_one_budget(thief, options, merge):
    result = thief.steal(*thief.both, "--compare-accounts", *options, budget=41)
    assert (result["queries"], result["distinct_images"]) == (40, 20)
    assert thief.paid == [20, 20]
    both = np.stack([thief.ask(account, IMAGES[:20]) for account in (0, 1)])
    assert not collusion.are_same(both)
    np.testing.assert_allclose(thief.answers, merge(both), atol=1e-3)


def test_accounts_that_shared_the_images_buy_only_each_others(thief):
    thief.steal(*thief.both, budget=20)
    assert thief.steal(*thief.both, "--compare-accounts", "average")["new_queries"] == 20
    assert thief.paid == [20, 20]
    mean = (thief.ask(0, IMAGES[:20]) + thief.ask(1, IMAGES[:20])) / 2
    np.testing.assert_allclose(thief.answers, mean, atol=1e-4)


def test_answers_of_an_unknown_account_are_kept_and_bought_again_to_compare(thief):
    thief.steal(*thief.both, budget=20)
    for path in Path("copy/answers").glob("*.npz"):  # The first release wrote no account.
        with np.load(path) as batch:
            kept = {name: batch[name] for name in ("hashes", "answers")}
        np.savez(path, **kept)
    options = [*thief.both, "--compare-accounts", "average"]
    assert (
        "which account bought 20 stored" in thief.cli.run(*thief.command("--force", *options)).err
    )
    mean = (thief.ask(0, IMAGES[:20]) + thief.ask(1, IMAGES[:20])) / 2
    np.testing.assert_allclose(thief.answers, mean, atol=1e-4)
    assert thief.steal(*options)["new_queries"] == 0
    assert thief.steal(*thief.both, budget=20)["new_queries"] == 0


def test_a_store_has_version_5_from_a_second_accounts_first_request_on(tmp_path):
    versions = []
    for number, account in enumerate([0, 1, 0]):
        store = AnswerStore(tmp_path, SimpleNamespace(revision="r1"))
        store.save_answers(store.note_request([f"query {number}"], account), np.ones((1, 2)))
        versions.append(json.loads((tmp_path / "store.json").read_text())["format_version"])
    assert versions == [1, 5, 5]


def test_only_images_that_every_account_bought_are_compared(thief, service):
    poor = ["--other-key", service.ledger.create("poor", 7)]
    result = thief.steal(*poor, *thief.both, "--compare-accounts", "average", budget=60)
    assert result["cut_off"] is True
    assert result["queries"] == 20 + 7 + 7
    np.testing.assert_array_equal(thief.images, IMAGES[:7])


def test_a_second_accounts_lost_answers_are_collected_for_free(thief, monkeypatch):
    save = AnswerStore.save_answers

    def interrupted(store, request, answers):
        if request.account:
            monkeypatch.setattr(AnswerStore, "save_answers", save)
            raise KeyboardInterrupt
        save(store, request, answers)

    monkeypatch.setattr(AnswerStore, "save_answers", interrupted)
    options = [*thief.both, "--compare-accounts", "average", "--repeats", 2]
    assert thief.cli.run(*thief.command(*options)).status != 0
    assert thief.paid == [20, 20]
    assert thief.steal(*options)["queries"] == 40
    assert thief.paid == [20, 20]


def test_answers_are_kept_when_their_differences_are_too_many(thief):
    options = [*thief.both, "--compare-accounts", "regress"]
    assert "--max-differences" in thief.cli.refusal(*thief.command(*options))
    assert thief.steal(*options, "--max-differences", 2)["new_queries"] == 0


def test_fine_tuning_trains_the_later_layers_and_keeps_the_statistics(thief, bundle):
    thief.steal("--arch", bundle, "--fine-tune")
    before, after = (dict(load_encoder(each).stored_tensors()) for each in (bundle, "copy"))
    changed = {key for key, weights in before.items() if not weights.equal(after[key])}
    assert "backbone.15.weight" in changed
    assert "backbone.0.weight" not in changed
    assert not any("running" in key for key in changed)


def test_the_teacher_labels_nine_images_for_each_that_is_bought(thief, bundle):
    result = thief.steal("--teacher", bundle, "--stolen-share", 0.1, budget=20)
    assert result["queries"] == 20
    assert thief.paid == [20, 0]
    assert thief.schedule.epochs == 1
    np.testing.assert_array_equal(thief.images, IMAGES[:200])
    np.testing.assert_allclose(thief.answers[:20], thief.ask(0, IMAGES[:20]), atol=1e-4)
    truth = load_encoder(bundle).embed(IMAGES[20:200])
    assert np.var(thief.answers[20:] - truth) < 0.3 * truth.var(axis=0).mean()


@pytest.mark.slow
def test_each_tactic_reuses_the_answers_and_is_another_run_to_a_checkpoint(
    thief, bundle, monkeypatch, tmp_path
):
    monkeypatch.setattr(Checkpoint, "discard", lambda _: None)
    thief.steal("--arch", bundle, budget=340)
    (tmp_path / "copy/encoder.json").unlink()
    (tmp_path / "copy/model.safetensors").unlink()
    for options in [
        ["--fine-tune", "--learning-rate", 0.0003],
        ["--regress-pixels", 0],
        ["--regress-curves", 4],
        ["--teacher", bundle, "--cse", 4],
        ["--teacher", bundle, "--teacher-share", 0.5],
        ["--teacher", bundle, "--teacher-share", 0.5, "--align", "regression"],
        ["--teacher", bundle, "--stolen-share", 0.9],
    ]:
        command = thief.command("--arch", bundle, *options, budget=340)
        assert "other data or settings" in thief.cli.refusal(*command)
    assert thief.cli.json(*command, "--force")["new_queries"] == 0
    assert thief.paid == [340, 0]


@pytest.mark.slow
def test_options_that_conflict_are_refused_before_anything_is_paid(thief, bundle):
    teacher = ["--teacher", bundle]
    for options, cause in [
        (["--average-views"], "Add --views"),
        (["--compare-accounts", "drop"], "Add --other-key"),
        (["--compare-accounts", "drop", "--other-key", thief.keys[0]], "given twice"),
        (["--compare-accounts", "average", "--max-differences", 3], "drop or regress"),
        (["--cse", 3], "Add --teacher"),
        (["--teacher-share", 0.5], "Add --teacher"),
        (["--stolen-share", 0.5], "Add --teacher"),
        (teacher, "Add --cse"),
        ([*teacher, "--cse", 3, "--align", "rotation"], "Add --teacher-share"),
        ([*teacher, "--cse", 39], "leaves nothing"),
        ([*teacher, "--teacher-share", "nan"], "from 0 to 1"),
        ([*teacher, "--stolen-share", 0], "above 0"),
        ([*teacher, "--stolen-share", 0.05], "needs 760 images"),
        (["--teacher", "missing", "--cse", 3], "missing"),
        (["--regress-pixels", 0], "Buy more images"),
        (["--regress-curves", 200], "spares all"),
        (["--fine-tune"], "needs pretrained weights"),
        (["--fine-tune", "--arch", bundle, "--epochs", 0], "needs an epoch"),
    ]:
        assert cause in thief.cli.refusal(*thief.command(*options))
    assert thief.paid == [0, 0]


def test_a_frozen_store_knows_which_account_bought_each_answer(tmp_path):
    folder = shutil.copytree(FIXTURES / "answer-store-5", tmp_path / "answers")
    store = AnswerStore(folder, SimpleNamespace(revision="r1"))
    names = [store.name_for("first", 0), store.name_for("second", 1), store.name_for("first", 1)]
    assert store.answers(names).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert store.name_for("second", 0) not in store
