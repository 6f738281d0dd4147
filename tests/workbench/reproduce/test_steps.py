"""A few steps of the `paper` preset, and those kinds of step that the command's test leaves out."""

import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy.io import savemat
from torchvision.datasets import SVHN

from encoderguard import EncoderGuardError, load_encoder, load_images
from encoderguard.progress import silent
from tests.harness.samples import pixels_of
from workbench.reproduce.datasets import DatasetLoader, download
from workbench.reproduce.experiments.markets import Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.products import Product
from workbench.reproduce.runner import RunSettings, run_for_each_seed
from workbench.reproduce.steps.arbitration import DefaultRegisterStep
from workbench.reproduce.steps.base import in_dependency_order
from workbench.reproduce.steps.checks import AccuracyStep, CheckStep, FileClaimStep, RecallStep
from workbench.reproduce.steps.innocents import FreshKeysStep
from workbench.reproduce.steps.mixture import SmallMixtureStep
from workbench.reproduce.steps.models import ClassifierStep, EmmaStep, EvaluateStep, TrainStep
from workbench.reproduce.steps.purchases import CustomerCostStep, StealStep
from workbench.reproduce.steps.rivals import CleanedStep, ProbabilitiesStep, TrainedCopyStep
from workbench.reproduce.steps.vectors import EmbedStep
from workbench.reproduce.steps.victims import VariedVictimStep


@pytest.fixture
def svhn_mirror(tmp_path, monkeypatch):
    """torchvision's SVHN, pointed at small files on a local server."""
    (folder := tmp_path / "mirror").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as mirror:
        splits = {}
        for split, data in (("train", "sample[:220]"), ("test", "sample[-20:]")):
            images, file = load_images(data), folder / f"{split}_32x32.mat"
            pixels = pixels_of(images)[:, 2::3, 2::3].transpose(1, 2, 3, 0)
            savemat(file, {"X": pixels, "y": images.labels[:, None] + 1})
            url = f"http://127.0.0.1:{mirror.server_port}/{file.name}"
            splits[split] = [url, file.name, hashlib.md5(file.read_bytes()).hexdigest()]
        monkeypatch.setattr(SVHN, "split_list", splits)
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        yield folder
        mirror.shutdown()


@pytest.fixture
def run(cli, tmp_path):
    """Return a function that runs steps with seed 0, and returns their context."""

    def perform(*steps):
        settings = RunSettings(tmp_path / "out", range(1), "auto")
        with settings.open_contexts(tmp_path, threads=1) as contexts:
            run_for_each_seed(in_dependency_order(steps), contexts, silent)
        return contexts[0]

    return perform


@pytest.mark.slow
def test_the_paper_preset_downloads_enrols_trains_a_resnet_and_steals_it(
    svhn_mirror, run, tmp_path
):
    datasets = DatasetLoader({}, tmp_path / "data", may_download=True)
    setup = ExperimentSetup(replace(PRESETS["paper"], fraction=0.001), datasets)
    victim = setup.victim("svhn")
    copy = replace(setup.copy("svhn", "svhn"), served=victim)  # A registration would take a minute.
    context = run(probe := setup.linear_probe(copy, "svhn"))
    members = load_images(victim.images.training_set(context))
    assert len(load_images(victim.folder(context) / "images.zip")) == len(members) + 20
    for model in (victim, copy):
        spec = load_encoder(model.bundle(context)).spec
        assert spec.architecture == "resnet34-cifar"
        assert spec.dimension == 512
    assert len(probe.test) == 20
    assert probe.result(context).figures["linear_probe"] > 20


def test_a_failed_download_names_the_way_round_it(svhn_mirror, tmp_path):
    (svhn_mirror / "test_32x32.mat").unlink()
    with pytest.raises(EncoderGuardError, match=r"Cannot download SVHN: .*404.*--data svhn=DATA"):
        download(tmp_path / "data", "svhn")


@pytest.fixture
def setup(tmp_path):
    return ExperimentSetup(
        replace(PRESETS["cpu"], fraction=0.05), DatasetLoader({"cifar10": "sample"}, tmp_path)
    )


@pytest.mark.slow
def test_the_steps_of_the_fingerprint_experiments_give_what_the_commands_give(run, setup):
    owned, queries = setup.beyond_pool("cifar10", 8_000), setup.thief_images(400)
    victim, backbone = (TrainStep(owned, setup.train_options(epochs)) for epochs in (100, 0))
    market = Market(setup, DefaultRegisterStep(victim, owned, shadows=(backbone,)), owned, queries)
    served, bought = market.registration, market.bought(queries)

    frozen = market.frozen_copy(backbone, bought)
    stolen = StealStep(served, queries, {"epochs": 0}, backbone=backbone)
    trained = TrainedCopyStep(market.compared(queries, "average"), {"epochs": 10, "attack": "mse"})
    whitened = market.projected(trained, owned)
    tenth = CleanedStep(bought, {"stolen_share": 0.1}, EmbedStep(backbone, queries))
    spread = CheckStep(market.reading(market.bought(owned, (1, 1, 1))), 3)
    one_too_few = CheckStep(spread.reading, 2)
    search = market.reading(market.bought(owned), Product("search"), panel=[backbone])
    checked, claimed = CheckStep(search), FileClaimStep(search)
    classifier = ProbabilitiesStep(market.bought(owned), bought, "logistic regression")
    accuracy, cost = AccuracyStep.of(classifier, "labels"), CustomerCostStep(bought)
    recall = RecallStep(bought.clean, bought, bought)
    fresh_keys = FreshKeysStep((spread.reading, search), 2_000, 10)
    context = run(
        *(frozen, stolen, whitened, tenth, spread, one_too_few, checked, claimed),
        *(accuracy, cost, recall, fresh_keys),
    )

    def figures(step):
        return step.result(context).figures

    of_bundle = load_encoder(stolen.bundle(context)).embed(owned.load())
    assert np.abs(frozen.vectors(context) - of_bundle).max() < 1e-2 * of_bundle.std()
    covariance = np.cov(whitened.vectors(context).T)
    assert covariance == pytest.approx(np.eye(len(covariance)), abs=0.05)
    is_bought = np.isclose(tenth.vectors(context), bought.vectors(context)).all(axis=1)
    assert np.flatnonzero(is_bought).tolist() == list(range(40))
    assert (figures(spread)["named"], figures(spread)["innocents named"]) == (3, 0)
    assert (figures(one_too_few)["named"], figures(one_too_few)["innocents named"]) == (2, 1)
    assert figures(checked)["p"] < -2
    assert figures(checked) == pytest.approx(figures(claimed), rel=0.01)
    assert figures(accuracy)["accuracy"] > 50
    assert 0.99 < figures(cost)["cosine"] < 0.9999
    assert figures(recall)["recall"] == pytest.approx(figures(cost)["recall"], abs=0.001)
    counts = figures(fresh_keys)
    assert all(count <= 2_000 * float(name.split()[-1]) for name, count in counts.items())
    assert min(count for name, count in counts.items() if name.endswith("0.05")) > 0


@pytest.mark.slow
def test_a_classifier_is_stolen_without_data_from_behind_its_matrix(run, setup):
    images, others = setup.last_images("cifar10", 400), setup.beyond_pool("cifar10", 4_000)
    victim = ClassifierStep(TrainStep(images, setup.train_options(0)), images)
    served = EmmaStep(victim, others, {"effort": 0.01})
    copy = StealStep(served, 100, {"attack": "dfms", "epochs": 1})
    tests = [EvaluateStep(each, None, others) for each in (victim, copy)]
    context = run(*tests)
    victim_accuracy, copy_accuracy = (each.result(context).figures["accuracy"] for each in tests)
    assert victim_accuracy > copy_accuracy + 20


def test_a_failing_step_names_itself_and_its_log(run, setup):
    step = TrainStep(setup.last_images("cifar10", 20), setup.train_options(1, "abacus"))
    with pytest.raises(EncoderGuardError, match=r'"training an encoder on .*abacus.*step\.log'):
        run(step)


@pytest.mark.slow
def test_a_varied_victim_trains_on_its_members_alone_with_its_own_settings(run, tmp_path):
    datasets = DatasetLoader({"cifar10": "sample[:200]"}, tmp_path / "data")
    setup = ExperimentSetup(replace(PRESETS["cpu"], fraction=0.01), datasets)
    supervised = VariedVictimStep(
        setup.enrolment("cifar10"), setup.train_options(6_000), "supervised", dimension=24
    )
    simclr = VariedVictimStep(supervised.enrolment, setup.train_options(1), temperature=0.5)
    context = run(mixture := SmallMixtureStep(supervised), simclr)
    pool, is_member = supervised.pool_and_members(context)
    allowed = load_images(supervised.enrolment.training_set(context))
    assert pool.select(np.flatnonzero(is_member)).hashes() == allowed.hashes()
    assert load_encoder(supervised.bundle(context)).spec.dimension == 24
    assert load_encoder(simclr.bundle(context)).spec.dimension == 128
    assert mixture.figure("statistic", context) > 2
