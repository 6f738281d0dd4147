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

from encoderguard import EncoderGuardError, Schedule, load_encoder, load_images
from encoderguard.progress import silent
from tests.harness.samples import pixels_of
from workbench.reproduce.datasets import DatasetLoader, download
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.runner import RunSettings, run_for_each_seed
from workbench.reproduce.steps.arbitration import ClaimStep, RegisterStep
from workbench.reproduce.steps.base import in_dependency_order
from workbench.reproduce.steps.informed_thieves import InformedStealStep, ProjectionStep
from workbench.reproduce.steps.innocents import FreshKeysStep
from workbench.reproduce.steps.models import ClassifierStep, EmmaStep, EvaluateStep, TrainStep
from workbench.reproduce.steps.purchases import CustomerCostStep, StealStep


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
def test_the_steps_of_the_fingerprint_experiments_give_their_figures(run, setup, monkeypatch):
    # At 0.05 about one key in 200 accuses. Only a loose level is sure to count some.
    monkeypatch.setattr("workbench.reproduce.steps.innocents.LEVELS", (0.01, 0.05, 0.5))
    owned, queries = setup.beyond_pool("cifar10", 8_000), setup.last_images("cifar10", 400)
    victim = TrainStep(owned, setup.train_options(100))
    served = RegisterStep(victim, owned)
    copy = InformedStealStep(
        served, queries, "comparing two accounts", "tiny", Schedule(20, 32, 0.01)
    )
    claim, whitened = ClaimStep(served, copy, 2), ProjectionStep(copy, queries)
    cost, fresh_keys = (
        CustomerCostStep(served, victim, queries),
        FreshKeysStep(victim, owned, (victim, copy), 300),
    )
    context = run(claim, whitened, cost, fresh_keys)
    found = claim.result(context).figures
    assert found["verdict"] < -2
    assert found["named"] == 0
    assert found["innocents named"] == 0
    assert 0.99 < cost.result(context).figures["cosine"] < 0.9999
    spread = np.cov(load_encoder(whitened.bundle(context)).embed(queries.load()).T)
    assert spread == pytest.approx(np.eye(len(spread)), abs=0.05)
    counts = fresh_keys.result(context).figures
    assert all(count <= 300 * float(name.split()[-1]) for name, count in counts.items())
    assert min(counts["0: verdict at 0.5"], counts["1: verdict at 0.5"]) > 0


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
