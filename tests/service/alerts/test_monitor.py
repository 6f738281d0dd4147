"""Alerts from a running service, as its ledger, its log and its metrics show them."""

import json
from contextlib import contextmanager
from unittest.mock import Mock

import httpx
import numpy as np
import pytest

from attacker_client.data_free.maze import Maze
from encoderguard import EmbeddingsClient, fit_classifier, load_images
from encoderguard.defences.alerts.detector import WINDOW_IMAGES, Detector
from encoderguard.encoders.identifying_answers import identifying_images
from service import lifecycle
from service.engines.upstream.model import UpstreamModel
from service.ledger import open_ledger
from service.ledger.errors import LedgerUnavailableError
from service.offer import Offer
from service.settings import UpstreamSettings
from tests.harness.marks import mark_for, sample_of
from tests.harness.processes import wait_until
from tests.harness.samples import pixels_of, untrained
from tests.harness.service import as_base64, local, metric, models_in_thread
from tests.harness.thieves import invented, views

CLOTHES = pixels_of(load_images(f"sample[1000:{1000 + WINDOW_IMAGES}]"))


@pytest.fixture(autouse=True)
def frequent_maintenance(monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_MAINTENANCE_INTERVAL", 0.05)


@pytest.fixture(scope="module")
def mark(encoder):
    made = mark_for(encoder, sample_of(encoder, "sample[:300]"), embedding_only=True)
    return made.model_copy(update={"identifying_answers": encoder.embed(identifying_images())})


@pytest.fixture(scope="module")
def noise():
    return invented(Maze, WINDOW_IMAGES)


@contextmanager
def account(service, name, model=None):
    with EmbeddingsClient(service.url, service.ledger.create(name), model=model) as client:
        yield client


def alerts_of(ledger):
    return ledger.alerts.page(only_open=True, offset=0, limit=100).items


def found_by(service):
    """Return the account, kind and model of each alert on the images that were answered so far."""
    service.service.alerts.store()
    return sorted((alert.account, alert.kind, alert.model) for alert in alerts_of(service.ledger))


def counted(service, kind):
    return metric(service.url, f'alerts_total{{kind="{kind}"}}')


def test_each_thief_is_named_and_no_honest_account_is(serving, mark, classifier, noise):
    service = serving(mark=mark, classifier=classifier, batch_size=32)
    for name, route, images in [
        ("honest", "embeddings", CLOTHES),
        ("resending", "embeddings", CLOTHES.repeat(2, axis=0)),
        ("inventing", "classify", noise),
        ("cropping", "embeddings", views(WINDOW_IMAGES)),
        ("inverting", "classify", 255 - CLOTHES),
    ]:
        with account(service, name) as client:
            client.ask(route, images)
    assert found_by(service) == [
        ("cropping", "augmented_repeats", "default"),
        ("inventing", "synthetic_images", "default"),
        ("inverting", "foreign_images", "default"),
    ]


def test_an_alert_is_stored_logged_and_counted_once_though_the_account_goes_quiet(
    serving, noise, caplog
):
    service = serving(batch_size=32)
    with account(service, "thief") as client:
        client.embed(noise[:-1])
        client.embed(noise[-1:])
        wait_until(lambda: counted(service, "synthetic_images"))
        client.embed(noise)
    service.service.alerts.store()
    (alert,) = alerts_of(service.ledger)
    (line,) = [record for record in caplog.records if record.name == "service.alerts.monitor"]
    assert json.loads(alert.figures)["queries"] == WINDOW_IMAGES
    assert line.getMessage() == f"Alert on the account 'thief'. {alert.evidence}"
    assert counted(service, "synthetic_images") == 1
    assert counted(service, "sudden_sweep") == 0
    assert "thief" not in httpx.get(f"{service.url}/metrics").text


def test_an_alert_waits_for_a_ledger_that_is_down(serving, noise, monkeypatch):
    service = serving(batch_size=32)
    with monkeypatch.context() as outage, account(service, "thief") as client:
        add = Mock(side_effect=LedgerUnavailableError)
        outage.setattr(type(service.ledger.alerts), "add", add)
        client.embed(noise)
        wait_until(lambda: add.call_count > 1)
    assert wait_until(lambda: alerts_of(service.ledger))[0].account == "thief"


def test_a_service_that_stops_logs_the_alerts_that_it_could_not_store(
    encoder, noise, tmp_path, monkeypatch, caplog
):
    ledger = open_ledger(tmp_path)
    monkeypatch.setattr(type(ledger.alerts), "add", Mock(side_effect=LedgerUnavailableError))
    with (
        models_in_thread([(local(encoder), Offer())], ledger) as service,
        account(service, "thief") as client,
    ):
        client.embed(noise)
    assert "Alert that could not be stored on the account 'thief'" in caplog.text


def test_a_fault_in_the_detector_harms_no_answer(serving, encoder, noise, monkeypatch, caplog):
    monkeypatch.setattr(Detector, "describe", Mock(side_effect=MemoryError))
    with account(serving(batch_size=32), "thief") as client:
        answers = [client.embed(noise) for _ in range(2)]
    np.testing.assert_allclose(answers[1], encoder.embed(noise), atol=1e-4)
    assert caplog.text.count("not examined for alerts") == 1


def test_each_model_and_a_classifiers_own_encoder_is_watched(encoder, mark, noise, tmp_path):
    classifier = fit_classifier(untrained(), load_images("sample[:40]"))
    offered = [
        (local(encoder, classifier), Offer(name="first", mark=mark)),
        (local(encoder), Offer(name="second")),
    ]
    with models_in_thread(offered, open_ledger(tmp_path)) as service:
        for name, model, route, images in [
            ("honest", "first", "classify", CLOTHES),
            ("of classes", "first", "classify", noise),
            ("of embeddings", "second", "embeddings", noise),
        ]:
            with account(service, name, model) as client:
                client.ask(route, images)
        assert found_by(service) == [
            ("of classes", "synthetic_images", "first"),
            ("of embeddings", "synthetic_images", "second"),
        ]


def test_a_gateway_whose_mark_needs_no_pixels_still_sees_them(serving, mark, noise, tmp_path):
    upstream = serving(batch_size=32)
    settings = UpstreamSettings(upstream.url, key=upstream.ledger.create("gateway"))
    offered = [(UpstreamModel(settings, mark), Offer(mark=mark))]
    with models_in_thread(offered, open_ledger(tmp_path / "gateway")) as gateway:
        for name, images in {"honest": CLOTHES, "thief": noise}.items():
            with gateway.customer(name) as http:
                files = [as_base64(image, "JPEG") for image in images]
                http.post("/v1/embeddings", json={"input": files}).raise_for_status()
        assert found_by(gateway) == [("thief", "synthetic_images", "default")]


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["maze", "dfms"])
def test_a_data_free_theft_raises_an_alert(serving, cli, mark, classifier, attack):
    service = serving(mark=mark, classifier=classifier, batch_size=32)
    access = ["--url", service.url, "--key", service.ledger.create("thief")]
    cli.text("steal", *access, "--attack", attack, "--budget", 256, "--epochs", 1, "--out", "copy")
    assert ("thief", "synthetic_images", "default") in found_by(service)
