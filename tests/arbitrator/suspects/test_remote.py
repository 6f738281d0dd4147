"""Claims on an API: our own service, and stand-ins for Infinity, Jina and Cohere."""

import gzip
import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from arbitrator.schemas import RemoteSuspect
from arbitrator.suspects.current_job import current_job
from arbitrator.suspects.remote.client import RemoteApi
from arbitrator.suspects.remote.hosts import allowed_endpoint, suspect_hosts
from encoderguard import load_images
from encoderguard.errors import ApiError, EncoderError, EncoderGuardError, UnreachableError
from encoderguard.images.decoder import pixel_hash
from tests.harness.arbitration import TRICKLING_BODY, TRICKLING_HEADER, files_holding
from tests.harness.processes import free_port, wait_until

KEY = "sk-not/for-the-logs"


@pytest.mark.slow
def test_our_service_gives_what_its_weights_give(
    cli, party, registered, service, bundle, arbitrator
):
    key = service.ledger.create("whole", None)
    command = ["claim", "registration.json", service.url, "--suspect-key", key, *party.options]
    assert cli.json(*command, "--dry-run") == {"images": 80, "queries": 400}
    assert service.ledger.account("whole").used == 0
    finished = cli.run(*command, "--json")
    assert "80 of your private images will leave the arbitrator" in finished.err
    remote = json.loads(finished.out)
    uploaded = cli.json("claim", "registration.json", bundle, *party.options)
    assert remote["tests"]["consistency"]["p"] == pytest.approx(
        uploaded["tests"]["consistency"]["p"], rel=0.02
    )
    assert remote["suspect_origin"] == "queried by the arbitrator"
    assert remote["match"]["by"] == "coordinates"
    assert service.ledger.account("whole").used == remote["remote"]["queries"] == 400

    archive = zipfile.ZipFile(
        io.BytesIO(party.http.get(f"/v1/claims/{remote['claim']}/answers").content)
    )
    rows = np.concatenate([np.load(archive.open(name)) for name in sorted(archive.namelist())])
    assert hashlib.sha256(rows.tobytes()).hexdigest() == remote["suspect_identity"]
    assert not files_holding(key, arbitrator.state)


@pytest.mark.slow
def test_a_quota_fails_the_claim_and_a_top_up_resumes_it(
    cli, party, registered, service, arbitrator
):
    key = service.ledger.create("short", 100)
    command = ["claim", "registration.json", service.url, "--suspect-key", key, *party.options]
    command += ["--max-queries", 259, "--out", "verdict"]
    assert "the same command resumes it" in cli.refusal(*command)
    assert not files_holding(key, arbitrator.state)
    assert service.ledger.account("short").used == 96
    service.ledger.top_up("short", 1000)
    verdict = cli.json(*command)
    assert service.ledger.account("short").used == verdict["remote"]["queries"] == 240
    assert verdict["tests"]["fingerprint"]["probes"] == verdict["remote"]["images"] == 80
    assert verdict["tests"]["consistency"]["members"] == 20
    assert verdict["tests"]["consistency"]["held_out"] == 20
    assert verdict["counts"]["suspects"] == 1


@pytest.mark.slow
def test_other_formats_are_asked_in_a_fresh_secret_order(cli, party, registered, competitor):
    pool, orders = load_images("sample[:80]").hashes(), []
    for number, api in enumerate(("infinity", "jina", "cohere"), start=1):
        competitor.reset()
        options = ["--suspect-format", api, "--suspect-model", "clip", *party.options]
        verdict = cli.json("claim", "registration.json", competitor.url, *options)
        assert verdict["match"]["by"] == "coordinates"
        assert verdict["counts"]["suspects"] == number
        assert verdict["remote"]["format"] == api
        sent = [pixel_hash(image) for image in competitor.images]
        assert len(sent) == 400
        orders.append([pool.index(each) for each in sent if each in pool])
        assert sorted(orders[-1]) == list(range(80))
        assert orders[-1] != list(range(80))
        # An image's views do not stay together, or every fifth query would be a plain image.
        assert sum(each in pool for each in sent[::5]) < 40
    assert orders[0] != orders[1]
    assert set(competitor.requests) == {None}


def rows_of(value, count=16):
    return 200, {}, json.dumps({"data": [{"embedding": value}] * count}).encode()


@pytest.mark.slow
def test_each_fault_is_named_and_paid_answers_are_kept(party, registered, competitor, arbitrator):
    suspect = {"url": competitor.url, "format": "infinity"}
    elsewhere = {"Location": f"{competitor.url}/embeddings"}
    for fault, cause in [
        ((401, {}, json.dumps({"detail": f"Wrong key {KEY}"}).encode()), "Wrong key [the key]"),
        ((307, elsewhere, b""), "redirect, which is never followed"),
        ((429, {"Retry-After": 86400}, b"Tomorrow"), "answered 429: Tomorrow"),
        ((200, {}, b"<html>"), "does not answer in the format infinity"),
        (rows_of([1.0] * 128, 3), "one embedding for each"),
        (rows_of([float("nan")] * 128), "NaN"),
        ((200, {}, b" " * (33 << 20)), "too large"),
    ]:
        # Each attempt is told to send fewer, gets one answer, and then meets the fault.
        competitor.requests, competitor.fault = [], lambda n, fault=fault: fault if n > 2 else None
        claim = party.finished(party.submit(registered["id"], suspect, suspect_key=KEY))
        assert claim["status"] == "failed"
        assert claim["result"] is None
        assert claim["resumable"] is True
        assert cause in claim["error"]
        assert competitor.requests == [f"Bearer {KEY}"] * 3
        assert party.http.get(f"/v1/claims/{claim['id']}/report").status_code == 409
    competitor.fault = lambda _: None
    verdict = party.finished(party.submit(registered["id"], suspect, suspect_key=KEY))["result"]
    assert len(competitor.images) == verdict["remote"]["queries"] == 400
    assert not files_holding(KEY, arbitrator.state)


def test_a_429_without_retry_after_does_not_end_the_claim(party, registration, competitor, api):
    detail = {"message": "model clip is currently overloaded", "type": None, "code": 429}
    overloaded = 429, {}, json.dumps({"error": detail}).encode()
    competitor.fault = lambda number: overloaded if number in (1, 4) else None
    assert party.finished(party.submit(registration.id, api))["status"] == "done"
    assert len(competitor.images) == 40


def test_the_default_format_says_that_its_inputs_are_images(party, registration, competitor):
    claim = party.submit(registration.id, {"url": f"{competitor.url}/embeddings"})
    assert party.finished(claim)["status"] == "done"
    assert {body["modality"] for body in competitor.bodies} == {"image"}


def test_a_wrong_route_gets_advice_on_the_url_and_none_to_try_again(
    cli, party, registration, competitor
):
    registration.write(Path("registration.json"))
    refusal = cli.refusal(
        "claim", "registration.json", f"{competitor.url}/v2/embed", *party.options
    )
    assert f"{competitor.url}/v2/embed answered 404" in refusal
    assert "Check --suspect-format" in refusal
    assert "resumes" not in refusal


def test_a_route_with_an_unusual_name_is_found(party, registration, competitor, api):
    url = f"{competitor.url}/vectorize"
    claim = party.finished(party.submit(registration.id, api | {"url": url}))
    assert claim["result"]["remote"]["url"] == url


@pytest.mark.parametrize("start", [TRICKLING_HEADER, TRICKLING_BODY])
def test_an_answer_that_trickles_is_given_up(competitor, api, monkeypatch, start):
    monkeypatch.setattr(RemoteApi, "patience_seconds", 1)
    competitor.fault = lambda _: start
    suspect = RemoteSuspect(**api)
    endpoint = allowed_endpoint(suspect, [competitor.host])
    with RemoteApi(endpoint, suspect, None, current_job.get()) as client:
        with pytest.raises(UnreachableError, match="no whole answer came in 1 s"):
            client.embed(np.zeros((1, 8, 8, 3), np.uint8), "key")
        wait_until(lambda: competitor.hang_ups)


def embed_one(competitor, api):
    suspect = RemoteSuspect(**api)
    endpoint = allowed_endpoint(suspect, [competitor.host])
    with RemoteApi(endpoint, suspect, None, current_job.get()) as client:
        return client.embed(np.zeros((1, 8, 8, 3), np.uint8), "key")


def test_an_embedding_is_held_to_the_arbitrators_own_limit(competitor, api):
    competitor.fault = lambda _: rows_of([1] * 8193, 1)
    with pytest.raises(EncoderError, match="1 to 8,192 numbers"):
        embed_one(competitor, api)


def test_a_compressed_answer_is_read(competitor, api):
    content = gzip.compress(rows_of([1, 2], 1)[2])
    competitor.fault = lambda _: (200, {"Content-Encoding": "gzip"}, content)
    assert embed_one(competitor, api).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("path", "api", "route"),
    [
        ("/v2/embed", "encoderguard", "/v2/embed"),
        ("/v1/vectors/", "jina", "/v1/vectors"),
        ("/embeddings_image", "infinity", "/embeddings_image"),
        ("/models/clip:predict", "encoderguard", "/models/clip:predict"),
        ("/embedding-service", "encoderguard", "/embedding-service/v1/embeddings"),
        ("/v1/openai", "infinity", "/v1/openai/embeddings"),
        ("/api/v1", "encoderguard", "/api/v1/embeddings"),
        ("/v1", "cohere", "/v2/embed"),
    ],
)
def test_a_route_is_added_only_to_a_url_that_names_none(path, api, route):
    suspect = RemoteSuspect(url=f"https://a.example{path}", format=api)
    assert allowed_endpoint(suspect, ["a.example"]).path == route


@pytest.mark.parametrize("path", ["/v1/classify", "/v1/embeddings/array", "/rerank", "/v1/models"])
def test_a_route_that_gives_no_embeddings_is_refused(path):
    with pytest.raises(ApiError, match="gives no embeddings"):
        allowed_endpoint(RemoteSuspect(url=f"https://a.example{path}"), ["a.example"])


@pytest.mark.slow
def test_answers_that_cannot_be_mended_are_not_resumed(party, registered, competitor):
    suspect = {"url": competitor.url, "format": "infinity"}
    competitor.fault = lambda number: rows_of([1, 2]) if number > 2 else None
    claim = party.finished(party.submit(registered["id"], suspect))
    assert "dimension changed" in claim["error"]
    assert claim["resumable"] is False
    competitor.reset()
    assert (
        party.finished(party.submit(registered["id"], suspect))["result"]["counts"]["suspects"] == 2
    )


@pytest.mark.slow
def test_asking_twice_joins_the_open_claim_which_holds_its_pool(party, registered, competitor):
    suspect = {"url": competitor.url, "format": "infinity"}
    competitor.gate.clear()
    claim = party.submit(registered["id"], suspect)
    wait_until(lambda: competitor.requests)
    assert party.submit(registered["id"], suspect) == claim
    (pool,) = party.http.get("/v1/datasets").json()["data"]
    assert party.http.delete(f"/v1/datasets/{pool['id']}").status_code == 409
    competitor.gate.set()
    assert party.finished(claim)["status"] == "done"


def test_mistakes_in_a_claim_on_an_api_are_refused_before_anything_is_sent(
    cli, party, registered, competitor, bundle
):
    for words, cause in [
        ([f"http://127.0.0.1:{free_port()}"], "--suspect-host 127.0.0.1:"),
        ([f"{competitor.url}?key=1"], "no password, query or fragment"),
        ([competitor.url, "--max-queries", 199], "at least 200"),
        ([competitor.url, "--suspect-format", "other"], "'jina' or 'cohere'"),
        ([competitor.url, "--suspect-key", "two words"], "characters that no key has"),
        ([bundle, "--max-queries", 500], "for a suspect that is an API"),
    ]:
        assert cause in cli.refusal("claim", "registration.json", *words, *party.options)
    assert not competitor.requests


@pytest.mark.parametrize(
    ("url", "api", "hosts", "endpoint"),
    [
        ("https://API.example", "jina", ["api.example"], "https://api.example/v1/embeddings"),
        ("https://a.example/v1/", "jina", ["a.example:443"], "https://a.example/v1/embeddings"),
        ("http://a.example:7/x", "infinity", ["a.example:7"], "http://a.example:7/x/embeddings"),
        ("http://[::1]:7/embeddings", "jina", ["[::1]:7"], "http://[::1]:7/embeddings"),
        ("https://a.example", "jina", [], None),
        ("https://a.example:8443", "jina", ["a.example"], None),
        ("https://a.example", "jina", ["a.example:80"], None),
        ("https://a.example.b.example", "jina", ["a.example"], None),
        ("https://a.example@b.example", "jina", ["a.example", "b.example"], None),
        ("ftp://a.example", "jina", ["a.example"], None),
    ],
)
def test_only_a_listed_host_and_port_is_allowed(url, api, hosts, endpoint):
    """The check only compares text, so nothing is sent to these hosts."""
    suspect = RemoteSuspect(url=url, format=api)
    if endpoint:
        assert allowed_endpoint(suspect, hosts) == endpoint
    else:
        with pytest.raises(ApiError):
            allowed_endpoint(suspect, hosts)


@pytest.mark.parametrize(
    "entry", ["", "https://a.example", "*.example", "a.example:port", "a:99999"]
)
def test_a_host_that_would_never_match_is_explained(entry):
    with pytest.raises(EncoderGuardError, match="HOST or HOST:PORT"):
        suspect_hosts([entry])
