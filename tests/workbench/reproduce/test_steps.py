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
from workbench.reproduce.datasets import DatasetLoader
from workbench.reproduce.downloading import download
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.runner import Request, open_labs
from workbench.reproduce.scheduling import in_order, work_through
from workbench.reproduce.steps.arbitration import Claimed, Registered
from workbench.reproduce.steps.buying import Shopped, Stolen
from workbench.reproduce.steps.encoders import Adapted, Evaluated, Supervised, Trained
from workbench.reproduce.steps.informed import Projected, Scrubbed
from workbench.reproduce.steps.innocents import Rekeyed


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
    """Performs steps, and returns their lab."""

    def perform(*steps):
        request = Request([], [], PRESETS["cpu"], False, tmp_path / "out", range(1), "auto")
        with open_labs(request, tmp_path, 1) as labs:
            work_through(in_order(steps), labs, silent)
        return labs[0]

    return perform


def test_the_paper_preset_downloads_enrols_trains_a_resnet_and_steals_it(
    svhn_mirror, run, tmp_path
):
    cast = ExperimentSetup(
        replace(PRESETS["paper"], fraction=0.001), DatasetLoader({}, tmp_path / "data", download)
    )
    victim = cast.victim("svhn")
    copy = replace(cast.copy("svhn", "svhn"), seller=victim)  # A registration would take a minute.
    lab = run(probe := cast.probe(copy, "svhn"))
    members = load_images(victim.images.data(lab))
    assert len(load_images(lab.folder(victim) / "images.zip")) == len(members) + 20
    for made in (victim, copy):
        spec = load_encoder(made.bundle(lab)).spec
        assert (spec.architecture, spec.dimension) == ("resnet34-cifar", 512)
    assert (len(probe.test), lab.result(probe).figures["linear_probe"] > 20) == (20, True)


def test_a_failed_download_names_the_way_round_it(svhn_mirror, tmp_path):
    (svhn_mirror / "test_32x32.mat").unlink()
    with pytest.raises(EncoderGuardError, match=r"Cannot download SVHN: .*404.*--data svhn=DATA"):
        download(tmp_path / "data", "svhn")


@pytest.fixture
def cast(tmp_path):
    return ExperimentSetup(
        replace(PRESETS["cpu"], fraction=0.05), DatasetLoader({"cifar10": "sample"}, tmp_path)
    )


def test_the_fingerprints_steps(run, cast, monkeypatch):
    # At 0.05 about one key in 200 accuses. Only a loose level is sure to count some.
    monkeypatch.setattr("workbench.reproduce.steps.innocents.LEVELS", (0.01, 0.05, 0.5))
    owned, queries = cast.beyond_pool("cifar10", 8_000), cast.last("cifar10", 400)
    victim = Trained(owned, cast.training(100))
    seller = Registered(victim, owned)
    copy = Scrubbed(seller, queries, "comparing two accounts", "tiny", Schedule(20, 32, 0.01))
    claim, whitened = Claimed(seller, copy, 2), Projected(copy, queries)
    cost, rekeyed = Shopped(seller, victim, queries), Rekeyed(victim, owned, (victim, copy), 300)
    lab = run(claim, whitened, cost, rekeyed)
    found = lab.result(claim).figures
    assert (found["verdict"] < -2, found["named"], found["innocents named"]) == (True, 0, 0)
    assert 0.99 < lab.result(cost).figures["cosine"] < 0.9999
    spread = np.cov(load_encoder(whitened.bundle(lab)).embed(queries.load()).T)
    assert spread == pytest.approx(np.eye(len(spread)), abs=0.05)
    counts = lab.result(rekeyed).figures
    assert all(count <= 300 * float(name.split()[-1]) for name, count in counts.items())
    assert min(counts["0: verdict at 0.5"], counts["1: verdict at 0.5"]) > 0


def test_a_classifier_is_stolen_without_data_from_behind_its_matrix(run, cast):
    images, others = cast.last("cifar10", 400), cast.beyond_pool("cifar10", 4_000)
    victim = Supervised(Trained(images, cast.training(0)), images, ())
    seller = Adapted(victim, others, ("--effort", 0.01))
    copy = Stolen(seller, 100, ("--attack", "dfms", "--epochs", 1))
    tests = [Evaluated(each, None, others) for each in (victim, copy)]
    lab = run(*tests)
    assert lab.result(tests[0]).figures["accuracy"] > lab.result(tests[1]).figures["accuracy"] + 20


def test_a_failing_step_names_itself_and_its_log(run, cast):
    step = Trained(cast.last("cifar10", 20), ("--arch", "abacus"))
    with pytest.raises(EncoderGuardError, match=r'"training an encoder on .*abacus.*step\.log'):
        run(step)
