"""The gateway, in front of a real service whose traffic a test can see and disturb."""

import base64
import io
import json
from contextlib import ExitStack
from unittest.mock import Mock

import httpx
import numpy as np
import pytest
from PIL import Image

from encoderguard import EmbeddingsClient, EncoderGuardError, load_encoder
from encoderguard.api.npy import to_npy
from encoderguard.encoders.identifying_answers import identifying_images
from encoderguard.images import decoder
from encoderguard.images.decoder import decode_image
from encoderguard.images.preprocessing import Preprocessing
from service.engines.upstream import model as upstream_model
from service.engines.upstream.model import UpstreamModel
from service.ledger import open_ledger
from service.offer import Offer
from service.settings import UpstreamSettings
from tests.harness.marks import mark_for, sample_of
from tests.harness.processes import free_port, server, wait_until
from tests.harness.samples import encode, random_images
from tests.harness.scripted_server import forward, scripted_server
from tests.harness.service import as_base64, embeddings_of, error_of, models_in_thread, used

IMAGES = random_images(6)
INPUTS = [as_base64(image) for image in IMAGES]


@pytest.fixture
def upstream(serving):
    """A server that passes requests on to the service `.target`, unless `.fault` answers them."""

    def answer(received):
        if front.fault and (response := front.fault(received)) is not False:
            return response
        return forward(received, front.target.url)

    with scripted_server(answer) as front:
        front.fault, front.target = None, serving()
        front.key = front.target.ledger.create("gateway")
        yield front


@pytest.fixture
def gateway(upstream, tmp_path, monkeypatch):
    """A function that starts a gateway, whose timed checks add no request on a slow machine."""
    monkeypatch.setattr(upstream_model, "MIN_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(upstream_model, "MAX_INTERVAL_SECONDS", 3600)
    with ExitStack() as stack:

        def start(offer=None, **options):
            offer, options = offer or Offer(), {"key": upstream.key} | options
            model = UpstreamModel(UpstreamSettings(upstream.url, **options), offer.mark)
            upstream.received.clear()
            ledger = open_ledger(tmp_path / "gateway")
            return stack.enter_context(models_in_thread([(model, offer)], ledger))

        yield start


def identified_mark(encoder, **options):
    made = mark_for(encoder, sample_of(encoder, "sample[:300]"), **options)
    return made.model_copy(update={"identifying_answers": encoder.embed(identifying_images())})


@pytest.fixture(scope="module")
def mark(encoder):
    return identified_mark(encoder)


@pytest.fixture(scope="module")
def imageless_mark(encoder):
    return identified_mark(encoder, embedding_only=True)


@pytest.fixture(params=[[], ["noise:0.01"]], ids=["pixels unread", "pixels read"])
def either_offer(request):
    return Offer(defences=request.param)


def ask(http, inputs=INPUTS, **fields):
    return http.post("/v1/embeddings", json={"input": inputs, **fields})


def files_in(received):
    return [base64.b64decode(uri.partition(",")[2]) for uri in json.loads(received.body)["input"]]


@pytest.mark.parametrize("form", ["encoderguard", "infinity", "jina", "cohere"])
def test_images_and_texts_pass_through_in_every_format(
    serving, upstream, gateway, two_towers, form
):
    upstream.target = serving(encoder=two_towers)
    http = gateway(format=form).customer("acme")
    expected = [*two_towers.embed(IMAGES), *two_towers.embed_texts(["a cat"])]
    np.testing.assert_allclose(embeddings_of(ask(http, [*INPUTS, "a cat"])), expected, atol=1e-4)
    assert used(http) == 7
    refusal = ask(http, "a cat and the dog " * 9, truncate=False)
    code = "unsupported_field" if form == "infinity" else "upstream_refused"
    assert error_of(refusal, 400)["code"] == code


def test_an_upstream_without_texts_is_sent_none(gateway, upstream):
    assert (
        error_of(ask(gateway().customer("a"), {"text": "cat"}), 400)["code"] == "text_not_supported"
    )
    assert upstream.received == []


def test_a_text_that_could_be_taken_for_an_image_or_is_huge_is_not_sent(
    gateway, upstream, serving, two_towers
):
    upstream.target = serving(encoder=two_towers)
    http, url = gateway().customer("acme"), f"{upstream.url}/cat.png"
    uri = f"data:image/png;base64,{INPUTS[0]}"
    for text in (url, f"{url}# a cat", " " * 600 + uri, INPUTS[0], "a cat " * 200_000):
        assert "input[0]" in error_of(ask(http, {"text": text}), 400)["message"]
        assert (
            "texts[0]" in error_of(http.post("/v2/embed", json={"texts": [text]}), 400)["message"]
        )
    assert upstream.received == []
    assert ask(http, f"see {url}").status_code == 200


@pytest.mark.parametrize("defences", [[], ["noise:0.01"]], ids=["alone", "noise"])
@pytest.mark.parametrize("kind", ["mark", "imageless_mark"])
def test_the_mark_and_the_defences_are_those_of_a_local_service(
    gateway, serving, tmp_path, request, kind, defences
):
    terms = {"mark": request.getfixturevalue(kind), "defences": defences}
    through, local = gateway(Offer(**terms)), serving(open_ledger(tmp_path / "gateway"), **terms)
    key = through.ledger.create("acme")
    with EmbeddingsClient(through.url, key) as first, EmbeddingsClient(local.url, key) as second:
        np.testing.assert_allclose(first.embed(IMAGES), second.embed(IMAGES), atol=1e-4)


def test_an_embedding_only_mark_scales_no_image_and_decodes_no_jpeg_in_full(
    gateway, upstream, imageless_mark, monkeypatch
):
    http = gateway(Offer(mark=imageless_mark, defences=["round:3"])).customer("acme")
    upstream.fault = lambda _: vectors([1.0] * 128)
    decoded = Mock(wraps=decoder.to_rgb)
    monkeypatch.setattr(decoder, "to_rgb", decoded)
    monkeypatch.delattr(Preprocessing, "prepare")
    assert ask(http, as_base64(random_images(1, 80, 160)[0], "JPEG")).status_code == 200
    assert [call.args[0].size for call in decoded.call_args_list] == [(80, 40)]


def test_the_upstream_gets_plain_rgb_known_fields_and_its_own_key(gateway, upstream, either_offer):
    photo, turned = Image.fromarray(random_images(1, 20, 30)[0]), Image.Exif()
    turned[274] = 6
    files = [encode(photo, "JPEG"), encode(photo, "JPEG", exif=turned), encode(photo, "WEBP")]
    files += [encode(photo.convert(mode), "JPEG") for mode in ("L", "CMYK")]
    files += [encode(photo.convert(mode)) for mode in ("P", "RGBA")]
    body = {"input": [base64.b64encode(file).decode() for file in files], "user": "private"}
    http = gateway(either_offer, model="default").customer("acme")
    http.post("/v1/embeddings", json=body, headers={"X-Private": "1", "Idempotency-Key": "k"})
    (received,) = upstream.received
    sent = files_in(received)
    assert sent[0] == files[0]
    for original, file in zip(files, sent, strict=True):
        assert np.array_equal(Image.open(io.BytesIO(file)), decode_image(original, "it"))
    assert json.loads(received.body).keys() == {"input", "modality", "encoding_format", "model"}
    assert received.headers["authorization"] == f"Bearer {upstream.key}"
    assert not {"x-private", "idempotency-key"} & received.headers.keys()


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_bad_image_never_reaches_the_upstream(gateway, upstream, either_offer, kind):
    http = gateway(either_offer).customer("acme")
    cut = base64.b64encode(encode(IMAGES[0], kind)[:-99]).decode()
    for image in (cut, as_base64(Image.new("RGB", (4, 900)), kind), f"{upstream.url}/cat.png"):
        assert "input[0]" in error_of(ask(http, [image]), 400)["message"]
    assert upstream.received == []


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_side_that_could_be_taken_for_the_channels_is_stretched(gateway, upstream, kind):
    thin = as_base64(Image.new("RGB", (9, 3)), kind)
    assert ask(gateway().customer("acme"), thin).status_code == 200
    assert Image.open(io.BytesIO(*files_in(*upstream.received))).size == (9, 6)


def test_requests_share_batches_and_a_connection(gateway, upstream, background):
    running = gateway(connections=1)
    customers = [running.customer(f"customer {number}") for number in range(5)]
    upstream.target.network.gate.clear()
    answers = [background(ask, customers[0], INPUTS[:1])]
    wait_until(lambda: upstream.received)
    answers += [background(ask, http, INPUTS[:2]) for http in customers[1:]]
    running.wait_for_jobs(4)
    upstream.target.network.gate.set()
    assert [len(embeddings_of(answer.result())) for answer in answers] == [1, 2, 2, 2, 2]
    assert [len(files_in(each)) for each in upstream.received] == [1, 8]
    assert len({each.client_port for each in upstream.received}) == 1


def test_the_upstream_holds_at_most_four_full_batches(gateway, upstream, background):
    running = gateway(max_batch=1)
    upstream.target.network.gate.clear()
    answer = background(ask, running.customer("acme"))
    upstream.target.wait_for_queue(4)
    running.wait_for_jobs(2)
    assert len(upstream.received) == 4
    upstream.target.network.gate.set()
    assert len(embeddings_of(answer.result())) == 6


def test_a_batch_that_is_too_large_for_the_upstream_is_halved(gateway, upstream, serving, encoder):
    http = gateway().customer("acme")
    upstream.target = serving(max_images=2)
    np.testing.assert_allclose(embeddings_of(ask(http)), encoder.embed(IMAGES), atol=1e-4)


def vectors(*rows):
    return httpx.Response(200, json={"data": [{"embedding": row} for row in rows]})


@pytest.mark.parametrize(
    ("response", "status", "code", "retry_after"),
    [
        (httpx.Response(429, text="secret", headers={"Retry-After": "7"}), 429, "busy", "7"),
        (httpx.Response(503, text="secret", headers={"Retry-After": "secret"}), 503, "busy", "2"),
        (httpx.Response(500, text="secret"), 502, "failed", None),
        (httpx.Response(401, text="secret"), 502, "failed", None),
        (httpx.Response(307, text="secret", headers={"Location": "/secret"}), 502, "failed", None),
        (httpx.Response(422, text="secret"), 400, "refused", None),
        (httpx.Response(200, text="secret"), 502, "failed", None),
        (vectors([1.0] * 128, [1.0] * 128), 502, "failed", None),
        (vectors([1.0] * 127), 502, "failed", None),
        (vectors([None] * 128), 502, "failed", None),
        (None, 502, "failed", "2"),
    ],
)
def test_a_failure_costs_nothing_and_tells_nothing(
    gateway, upstream, caplog, response, status, code, retry_after
):
    http = gateway().customer("acme")
    upstream.fault = lambda _: response
    refusal = ask(http, INPUTS[:1])
    assert error_of(refusal, status)["code"] == f"upstream_{code}"
    assert refusal.headers.get("retry-after") == retry_after
    ours = [each.getMessage() for each in caplog.records if each.name.startswith("service")]
    assert "secret" not in f"{refusal.text} {refusal.headers} {ours}"
    assert upstream.url not in refusal.text
    assert len(upstream.received) == 1
    upstream.fault = None
    assert ask(http, INPUTS[:1]).status_code == 200
    assert used(http) == 1


def test_a_changed_model_is_noticed_and_so_is_its_return(
    gateway, upstream, serving, mark, other_bundle, monkeypatch
):
    monkeypatch.setattr(upstream_model, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(upstream_model, "MAX_INTERVAL_SECONDS", 0)
    http, registered = gateway(Offer(mark=mark)).customer("acme"), upstream.target
    upstream.target = serving(encoder=load_encoder(other_bundle))
    assert error_of(ask(http), 503)["code"] == "model_changed"
    assert error_of(http.get("/readyz"), 503)["code"] == "model_changed"
    with pytest.raises(EncoderGuardError, match="does not serve the registered model"):
        gateway(Offer(mark=mark))
    upstream.target = registered
    assert ask(http).status_code == 200
    assert used(http) == 6
    wait_until(lambda: http.get("/readyz").status_code == 200)


def test_a_model_is_checked_at_once_after_its_server_was_away(
    gateway, upstream, serving, other_bundle
):
    http = gateway().customer("acme")
    upstream.fault = lambda _: None
    assert ask(http).status_code == 502
    upstream.fault, upstream.target = None, serving(encoder=load_encoder(other_bundle))
    assert error_of(ask(http), 503)["code"] == "model_changed"


def test_a_refused_trial_image_is_not_blamed_on_the_customer(gateway, upstream, monkeypatch):
    monkeypatch.setattr(upstream_model, "MIN_INTERVAL_SECONDS", 0)
    http = gateway().customer("acme")
    upstream.fault = lambda _: httpx.Response(400, text="This model embeds only texts.")
    assert error_of(ask(http), 502)["code"] == "upstream_failed"


def test_one_upstreams_answer_is_no_free_repeat_of_anothers(upstream, tmp_path):
    settings = UpstreamSettings(upstream.url, key=upstream.key)
    offered = [(UpstreamModel(settings, None), Offer(name)) for name in "ab"]
    with models_in_thread(offered, open_ledger(tmp_path / "gateway")) as running:
        http, headers = running.customer("acme"), {"Idempotency-Key": "k"}
        for name in "abb":
            http.post(f"/v1/embeddings/array?model={name}", content=to_npy(IMAGES), headers=headers)
        assert used(http) == 2 * len(IMAGES)


def test_a_registration_of_the_release_is_served_with_a_warning(gateway, mark, caplog):
    old = mark.model_copy(update={"identifying_answers": None})
    assert ask(gateway(Offer(mark=old)).customer("acme")).status_code == 200
    assert "too old to show" in caplog.text


def test_an_upstream_that_cannot_be_used_is_refused_at_the_start(gateway):
    with pytest.raises(EncoderGuardError, match="answered 401, so check --upstream-key"):
        gateway(key="wrong")
    with pytest.raises(EncoderGuardError, match="cannot be reached"):
        UpstreamModel(UpstreamSettings(f"http://127.0.0.1:{free_port()}"), None)


@pytest.mark.slow
def test_the_command_stands_in_front_of_a_server(upstream, encoder, tmp_path):
    key = open_ledger(tmp_path / "state").create("acme")
    flags = ["--upstream", upstream.url, "--upstream-format", "infinity"]
    with server(
        "serve", *flags, "--upstream-key", upstream.key, "--state", tmp_path / "state"
    ) as it:
        with EmbeddingsClient(it.url, key) as client:
            np.testing.assert_allclose(client.embed(IMAGES), encoder.embed(IMAGES), atol=1e-4)
        it.terminate()
        assert it.wait(60) == 0
    assert it.report["engine"] == "upstream"
