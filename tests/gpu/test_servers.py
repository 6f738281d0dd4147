"""The service and the arbitrator on the GPU, and the benchmark that measures the service there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from arbitrator.storage.registry import Registry
from encoderguard import EmbeddingsClient, load_encoder, load_images
from service.engines.engine import TOLERANCES, relative_distance
from service.engines.selection import prepare_device, start_engine
from service.ledger import open_ledger
from service.settings import EngineSettings
from tests.harness.arbitration import QUICK
from tests.harness.processes import server, wait_until
from tests.harness.samples import pixels_of, random_images

IMAGES = pixels_of(load_images("sample[-16:]"))
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def exact(bundle):
    return load_encoder(bundle, device="cpu").embed(IMAGES)


@pytest.mark.parametrize(("asked", "precision"), [("auto", "fp16"), ("fp32", "fp32")])
def test_an_engine_on_the_gpu_keeps_its_tolerance(bundle, exact, gpu, tmp_path, asked, precision):
    settings = EngineSettings(tmp_path, gpu, precision=asked)
    engine = start_engine(load_encoder(bundle, device=prepare_device(settings)), settings)
    assert engine.device == gpu
    assert engine.precision == precision
    assert relative_distance(engine.network(IMAGES), exact) <= TOLERANCES[precision]


@pytest.mark.slow
def test_serve_finds_the_gpu_by_itself(bundle, classifier_folder, exact, gpu, tmp_path):
    key = open_ledger(tmp_path).create("customer")
    models = ["--encoder", bundle, "--classifier", classifier_folder]
    with (
        server("serve", *models, "--state", tmp_path) as process,
        EmbeddingsClient(process.url, key) as client,
    ):
        assert process.report["device"] == "cuda"
        assert relative_distance(client.embed(IMAGES), exact) <= TOLERANCES["fp16"]
        assert client.classify(IMAGES).sum(axis=1) == pytest.approx(1, abs=1e-4)
        client.embed(random_images(96, 28, 28))
        alerts = open_ledger(tmp_path).alerts
        assert wait_until(alerts.undelivered)[0].kind == "synthetic_images"


@pytest.mark.slow
def test_an_arbitrator_on_the_gpu_recognises_the_registered_encoder(cli, bundle, gpu, tmp_path):
    state = tmp_path / "arbitrator"
    with server("arbitrator", "serve", "--state", state, "--device", gpu) as process:
        party = ["--url", process.url, "--key", Registry(state).create_party("owner")]
        cli.json("enrol", "sample[:80]", "--out", "enrolment", *QUICK, *party)
        register = ["register", bundle, "--enrolment", "enrolment", "--out", "registration.json"]
        cli.json(*register, "--device", gpu, *party)
        verdict = cli.json("claim", "registration.json", bundle, "--out", "case", *party)
    assert verdict["match"] is not None


@pytest.mark.slow
def test_the_benchmark_measures_each_precision(gpu):
    small = ["--arch", "tiny", "--seconds", "0.1", "--rounds", "1", "--images", "2", "--json"]
    command = [sys.executable, "-m", "benchmarks.gpu", *small, "--device", gpu]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert [row["precision"] for row in report["rows"]] == ["fp32", "fp16"]
    for row in report["rows"]:
        assert row["distance"] <= TOLERANCES[row["precision"]]
        assert row["route"] > 0
    assert report["training"] > 0
