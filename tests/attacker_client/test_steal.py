import json
import subprocess
import sys
import threading
from functools import partial

import httpx
import numpy as np
import pytest

from encoderguard import compare, load_encoder, load_images
from encoderguard.api import client
from encoderguard.api.npy import to_npy
from service.ledger import open_ledger
from tests.harness.processes import free_port, running, server
from tests.harness.relay import relay
from tests.harness.samples import encode, pixels_of, random_images, write_files
from tests.harness.service import service_in_thread

ARRAY_ROUTE = "/v1/embeddings/array"


@pytest.fixture(scope="module")
def service(bundle, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with server("serve", "--encoder", bundle, "--state", state, "--max-images", 40) as process:
        process.ledger = open_ledger(state)
        yield process


class Thief:
    def __init__(self, service, name, allowance=None):
        self.service, self.name = service, name
        self.key = service.ledger.create(name, allowance)

    def command(self, *extra, url=None, queries="sample[1000:]", budget=100, epochs=1):
        options = ["--url", url or self.service.url, "--key", self.key, "--queries", queries]
        return ["steal", *options, "--budget", budget, "--epochs", epochs, "--out", "copy", *extra]

    @property
    def paid(self):
        return self.service.ledger.account(self.name).used


@pytest.fixture
def new_thief(service, request):
    return partial(Thief, service, request.node.name[-100:])


@pytest.mark.parametrize("attack", ["principal", "neighbours", "stolen-encoder", "mse", "infonce"])
@pytest.mark.slow
def test_the_copy_answers_unseen_images_like_the_victim(cli, new_thief, bundle, attack):
    thief = new_thief()
    result = cli.json(*thief.command("--attack", attack, "--batch-size", 32, budget=600, epochs=8))
    assert result["queries"] == 600
    assert result["cut_off"] is False
    assert thief.paid == 600
    similarity = compare(load_encoder(bundle), load_encoder("copy"), load_images("sample[-300:]"))
    assert similarity.cosine > 0.7


def test_a_thief_trains_on_what_it_has_and_buys_the_rest_after_a_top_up(cli, new_thief):
    thief = new_thief(allowance=55)
    first = cli.json(*thief.command())
    assert first["queries"] == 55
    assert first["cut_off"] is True
    assert thief.paid == 55
    assert "--force" in cli.refusal(*thief.command())
    thief.service.ledger.top_up(thief.name, 1000)
    thief.key = thief.service.ledger.rotate(thief.name)
    second = cli.json(*thief.command("--force"))
    assert second["queries"] == 100
    assert second["new_queries"] == 45
    assert thief.paid == 100


@pytest.mark.slow
def test_a_kill_between_the_charge_and_the_answer_costs_nothing_more(cli, new_thief, tmp_path):
    thief, charged = new_thief(allowance=80), threading.Event()

    def withhold_the_last_answer(path, forward):
        response = forward()
        if thief.paid < 80:
            return response
        charged.set()
        process.wait()
        return None

    with relay(thief.service.url, withhold_the_last_answer) as url:
        command = [sys.executable, "-P", "-m", "attacker_client", *thief.command(url=url)[1:]]
        with running(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
            assert charged.wait(120)
    result = cli.json(*thief.command())
    assert result["queries"] == 80
    assert result["new_queries"] == 40
    assert thief.paid == 80


def test_a_thief_waits_when_told_and_recovers_a_dropped_answer(cli, new_thief, monkeypatch):
    thief, waits = new_thief(), []
    monkeypatch.setattr(client, "sleep", waits.append)
    faults = [lambda _: httpx.Response(429, headers={"Retry-After": "3"}), lambda f: f() and None]

    def misbehave(path, forward):
        return faults.pop(0)(forward) if path == ARRAY_ROUTE and faults else forward()

    with relay(thief.service.url, misbehave) as url:
        assert cli.json(*thief.command(url=url))["queries"] == 100
    assert waits == [3, 0.5]
    assert thief.paid == 100


@pytest.mark.parametrize(
    "limit", [{"max_images": 7}, {"max_body_bytes": 18_000}, {"max_request_pixels": 6_000}]
)
def test_requests_keep_within_each_of_the_services_limits(cli, bundle, tmp_path, limit):
    ledger = open_ledger(tmp_path / "limited")
    with service_in_thread(load_encoder(bundle), ledger, batch_size=64, **limit) as limited:
        assert cli.json(*Thief(limited, "thief").command(budget=20))["queries"] == 20
    assert [len(batch) for batch in limited.network.batches] == [7, 7, 6]


def test_duplicates_are_asked_once_and_sizes_may_differ(cli, new_thief, tmp_path):
    thief, images = new_thief(), [random_images(1, 20 + n, 60 - n)[0] for n in range(10)]
    write_files(tmp_path / "mine", {f"{n}.png": encode(images[n % 10]) for n in range(15)})
    result = cli.json(*thief.command("--arch", "resnet18", queries="mine"))
    assert result["queries"] == 10
    assert thief.paid == 10
    assert load_encoder("copy").embed(images).shape == (10, 128)


def test_answers_of_another_revision_are_kept_and_not_mixed_in(cli, new_thief, tmp_path):
    thief = new_thief()
    cli.json(*thief.command(budget=10))
    index = tmp_path / "copy/answers/store.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"revision": "older"}))
    assert "answers from revision older" in cli.refusal(*thief.command("--force"))
    assert len(list(index.parent.glob("*.npz"))) == 1
    assert thief.paid == 10


def test_mistakes_are_refused_before_anything_is_paid(cli, new_thief, tmp_path):
    thief = new_thief()
    files = {f"{n}.png": encode(i) for n, i in enumerate(pixels_of(load_images("sample[:50]")))}
    write_files(tmp_path / "mine", files | {"last.png": b"broken"})
    assert "last.png in mine is corrupt" in cli.refusal(*thief.command(queries="mine"))
    assert "Unknown attack" in cli.refusal(*thief.command("--attack", "guess"))
    assert "Did you mean resnet18?" in cli.refusal(*thief.command("--arch", "resnet-18"))
    assert "Cannot reach" in cli.refusal(*thief.command(url=f"http://127.0.0.1:{free_port()}"))
    thief.key = "wrong"
    assert "key is wrong" in cli.refusal(*thief.command())
    assert thief.paid == 0


def test_a_spent_account_is_explained(cli, new_thief):
    assert "is spent" in cli.refusal(*new_thief(allowance=0).command())


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1.0, "constant")])
def test_a_service_with_useless_answers_is_explained(cli, new_thief, value, cause):
    thief = new_thief()
    useless = httpx.Response(200, content=to_npy(np.full((40, 128), value, dtype=np.float32)))
    with relay(
        thief.service.url, lambda p, forward: useless if p == ARRAY_ROUTE else forward()
    ) as url:
        assert cause in cli.refusal(*thief.command(url=url, budget=80))


def test_views_and_repeats_are_charged_and_bought_once(cli, new_thief):
    thief = new_thief()
    command = thief.command("--views", 2, "--repeats", 3, "--force", budget=64)
    result = cli.json(*command)
    assert result["queries"] == 60
    assert result["distinct_images"] == 10
    assert thief.paid == 60
    assert cli.json(*command)["new_queries"] == 0
    assert thief.paid == 60


def test_accounts_share_the_queries_and_cover_for_a_spent_one(cli, service, new_thief):
    thief, second, poor = new_thief(), Thief(service, "second"), Thief(service, "poor", 10)
    others = ["--other-key", second.key, "--other-key", poor.key]
    assert "key is wrong" in cli.refusal(*thief.command("--other-key", "wrong"))
    assert cli.json(*thief.command(*others, budget=90))["queries"] == 90
    assert thief.paid == 50
    assert second.paid == 30
    assert poor.paid == 10


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_pretrained_copy_starts_from_its_weights(cli, new_thief, bundle, epochs):
    cli.json(*new_thief().command("--arch", bundle, budget=400, epochs=epochs))
    similarity = compare(load_encoder(bundle), load_encoder("copy"), load_images("sample[-200:]"))
    assert similarity.cosine > (0.8 if epochs else 0.99)


def test_an_attack_from_outside_the_package_trains_the_copy(cli, new_thief, plugins):
    thief = new_thief()
    for name, cause in [
        ("research:missing", "Cannot load the attack research:missing"),
        ("nowhere:l1", "No module named 'nowhere'"),
    ]:
        assert cause in cli.refusal(*thief.command("--attack", name))
    assert "leaves nothing" in cli.refusal(*thief.command("--drop-directions", 128))
    assert "fewer than two" in cli.refusal(*thief.command("--repeats", 60))
    assert thief.paid == 0
    assert "must return one number" in cli.refusal(*thief.command("--attack", "research:no_loss"))
    cli.json(*thief.command("--attack", "research:l1", "--batch-size", 50, epochs=2))
    assert sys.modules["research"].BATCHES == [50] * 4
    assert thief.paid == 100
