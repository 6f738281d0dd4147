"""Coverage, from its calibration to the ledger."""

import numpy as np
import pytest

from encoderguard import EmbeddingsClient, load_images
from encoderguard.defences.coverage.calibration import calibrate_grid
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.progress import silent
from service.engines.engine import TOLERANCES, relative_distance
from service.ledger.errors import LedgerUnavailableError
from tests.harness.service import as_base64, error_of, metric

OTHERS = load_images("sample[3000:6000]")
BROAD = np.stack(list(OTHERS.select(slice(600))))
NARROW = np.stack(list(OTHERS.select(np.flatnonzero(np.isin(OTHERS.labels, [1, 7])))))


@pytest.fixture(scope="module")
def grid_file(encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("grid") / "a:b.json"
    calibrate_grid(
        OwnerSample.of(encoder, load_images("sample[:1500]"), 0, silent), 600, 0
    ).grid.write(path)
    return path


def share_filled(grid, embeddings):
    return len(set(grid.buckets(embeddings))) / len(grid.centres)


def buy(services, key, images):
    """Buy the images' embeddings in six parts, from each replica in turn."""
    answers = []
    for number, part in enumerate(np.array_split(images, 6)):
        with EmbeddingsClient(services[number % len(services)].url, key) as client:
            answers.append(client.embed(part))
    return np.concatenate(answers)


def test_replicas_add_up_an_accounts_buckets_and_spare_a_narrow_customer(
    cli, serving, store, name, encoder, grid_file
):
    options = {"defences": [f"coverage:{grid_file}"], "batch_size": 100}
    replicas = [serving(store.open(), **options) for _ in range(2)]
    grid = CoverageGrid.read(grid_file)
    narrow, broad = (store.open().create(f"{name} {kind}") for kind in ("narrow", "broad"))
    assert relative_distance(buy(replicas, narrow, NARROW), encoder.embed(NARROW)) < 0.05
    answers, clean = buy(replicas, broad, BROAD), encoder.embed(BROAD)
    assert relative_distance(answers[-100:], clean[-100:]) > 10

    listed = {
        a["name"]: a["coverage"] for a in cli.json("keys", "list", *store.options)["accounts"]
    }
    expected = share_filled(grid, clean)
    assert (
        listed[f"{name} narrow"] < grid.spared < listed[f"{name} broad"] == pytest.approx(expected)
    )
    assert f"{expected:.0%}" in cli.text("keys", "list", *store.options)
    assert metric(replicas[1].url, "highest_coverage") == pytest.approx(expected)
    assert metric(replicas[1].url, "broad_accounts") == 1

    cli.text("keys", "reset-coverage", f"{name} broad", *store.options)
    assert relative_distance(buy(replicas, broad, BROAD[:6]), clean[:6]) < TOLERANCES["fp32"]


def test_a_warning_changes_no_answer_and_no_revision(serving, encoder, grid_file, caplog):
    service = serving(defences=[f"coverage-warning:{grid_file}"], batch_size=100)
    keys = [service.ledger.create(name) for name in ("broad", "exempt")]
    service.ledger.exempt("exempt")
    for key in keys:
        assert (
            relative_distance(buy([service], key, BROAD), encoder.embed(BROAD)) < TOLERANCES["fp32"]
        )
    assert service.service.model.revision == serving().service.model.revision
    assert caplog.text.count("It is a thief, or") == 1
    assert metric(service.url, "broad_accounts") == 1
    filled = share_filled(CoverageGrid.read(grid_file), encoder.embed(BROAD))
    assert [each.coverage for each in service.ledger.accounts()] == pytest.approx([filled] * 2)


def test_no_answer_leaves_while_the_ledger_cannot_count_it(serving, grid_file, monkeypatch):
    def fail(*_):
        raise LedgerUnavailableError

    service = serving(defences=[f"coverage:{grid_file}"])
    monkeypatch.setattr(service.ledger, "fill_buckets", fail)
    with service.customer("a") as http:
        response = http.post("/v1/embeddings", json={"input": as_base64(BROAD[0])})
        assert error_of(response, 503)["code"] == "ledger_unavailable"
        assert http.get("/v1/usage").json()["used"] == 0


def test_the_coverage_command_calibrates_for_one_encoder_with_or_without_labels(
    cli, bundle, other_bundle
):
    np.save("bare.npy", BROAD)
    result = cli.json("coverage", bundle, "bare.npy", "--queries", 300, "--out", "grid.json")
    assert result["buckets"] == 60
    assert result["separates"] is True
    assert 20 < result["broad_queries"] < 300
    assert "--force" in cli.refusal("coverage", bundle, "bare.npy", "--out", "grid.json")
    assert "at least 50" in cli.refusal("coverage", bundle, "sample[:49]", "--out", "few.json")
    serve = ["serve", "--port", 0, "--defence", "coverage:grid.json", "--encoder"]
    assert "grid.json is for another encoder" in cli.refusal(*serve, other_bundle)
    assert "one coverage" in cli.refusal(*serve, bundle, "--defence", "coverage-warning:grid.json")
