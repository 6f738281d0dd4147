"""Several models on one port and one ledger, and the config file that lists them."""

import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest

from encoderguard import EncoderGuardError, load_encoder
from encoderguard.api.npy import from_npy, to_npy
from service.ledger import open_ledger
from service.model_options import read_models
from service.offer import Offer
from tests.harness.marks import mark_for, sample_of
from tests.harness.processes import server
from tests.harness.samples import random_images
from tests.harness.service import (
    as_base64,
    embeddings_of,
    error_of,
    local,
    metric,
    models_in_thread,
)

IMAGES = random_images(2)
INPUTS = [as_base64(image) for image in IMAGES]


def ask(http, model, path="/v1/embeddings"):
    return http.post(path, json={"input": INPUTS, "model": model})


def test_each_model_has_its_own_terms_and_all_share_a_budget(encoder, two_towers, store, name):
    mark = mark_for(encoder, sample_of(encoder, "sample[:200]"))
    offered = [
        (local(two_towers), Offer("search")),
        (local(encoder), Offer("marked", mark)),
        (local(encoder), Offer("also marked", mark, defences=["top-k:3"])),
    ]
    with models_in_thread(offered, store.open()) as running:
        http = running.customer(name, budget=9)
        listed = [each["id"] for each in http.get("/v1/models").json()["data"]]
        assert listed == ["search", "marked", "also marked"]
        assert http.get("/v1/models/marked").json()["dimension"] == 128
        first = embeddings_of(ask(http, "default"))
        np.testing.assert_allclose(first, two_towers.embed(IMAGES), atol=1e-4)
        marked = embeddings_of(ask(http, "marked"))
        assert not np.allclose(marked, encoder.embed(IMAGES), atol=1e-3)
        array = http.post("/v1/embeddings/array?model=marked", content=to_npy(IMAGES))
        np.testing.assert_allclose(from_npy(array.content, "it"), marked, atol=1e-4)
        assert np.count_nonzero(embeddings_of(ask(http, "also marked"))) == 6
        assert "'search' or 'marked'" in error_of(ask(http, "other"), 404)["message"]
        assert error_of(ask(http, "search"), 429)["code"] == "insufficient_quota"
        assert metric(running.url, "untraceable_accounts") == 0


def test_one_encoder_under_two_names_gets_independent_noise(encoder, tmp_path):
    offered = [(local(encoder), Offer(name, defences=["noise:0.1"])) for name in "ab"]
    with models_in_thread(offered, open_ledger(tmp_path)) as running:
        http = running.customer("acme")
        noises = [(embeddings_of(ask(http, name)) - encoder.embed(IMAGES)).ravel() for name in "ab"]
    assert abs(np.corrcoef(noises)[0, 1]) < 0.5


def test_an_encoder_that_is_also_sold_with_no_mark_gets_a_warning(
    encoder, two_towers, tmp_path, caplog
):
    mark = mark_for(encoder, sample_of(encoder, "sample[:200]"))
    offers = [(encoder, Offer("marked", mark)), (encoder, Offer("bare")), (two_towers, Offer("c"))]
    with models_in_thread([(local(e), offer) for e, offer in offers], open_ledger(tmp_path)):
        (warning,) = [message for message in caplog.messages if "no mark" in message]
    assert "'bare' sells the embeddings of 'marked'" in warning


def test_the_classify_route_is_for_the_models_that_have_a_classifier(
    two_towers, classifier, tmp_path
):
    offered = [(local(two_towers), Offer("a")), (local(classifier.encoder, classifier), Offer("b"))]
    with models_in_thread(offered, open_ledger(tmp_path)) as running:
        http = running.customer("acme")
        assert ask(http, None, "/v1/classify").json()["model"] == "b"
        assert "no model 'a' on this" in error_of(ask(http, "a", "/v1/classify"), 404)["message"]


CONFIG = """
[[model]]  # Sold since spring.
name = "photos é"
encoder = "encoder"
registration = "keys/photos.json"
defence = ["noise:0.1", "coverage:grid.json"]
dimensions = [8, 16]
max-batch = 3

[[model]]
name = "theirs"
upstream = "http://127.0.0.1:7997"
upstream_format = "infinity"
image-host = "images.example"
"""


def read(tmp_path, text, encoding="utf-8", **given):
    (tmp_path / "models.toml").write_bytes(text.encode(encoding))
    return read_models(tmp_path / "models.toml", given)


def test_a_config_as_windows_saves_it_has_paths_from_its_own_folder(tmp_path):
    first, second = read(tmp_path, CONFIG.replace("\n", "\r\n"), "utf-8-sig", engine="torch")
    assert (first.name, first.dimensions, first.engine) == ("photos é", (8, 16), "torch")
    assert Path(first.encoder) == tmp_path / "encoder"
    assert first.registration == tmp_path / "keys/photos.json"
    assert first.defence == ("noise:0.1", f"coverage:{tmp_path / 'grid.json'}")
    assert second.upstream_settings().format == "infinity"
    assert second.image_host == ("images.example",)


@pytest.mark.parametrize("hosts", ["'a.example,b.example'", "['a.example,b.example']"])
def test_hosts_may_be_listed_with_commas(tmp_path, hosts):
    (model,) = read(tmp_path, f"[[model]]\nname = 'a'\nencoder = 'e'\nimage-host = {hosts}")
    assert model.image_host == ("a.example", "b.example")


def test_a_model_that_cannot_be_served_is_named(cli, bundle, tmp_path):
    table = f"[[model]]\nencoder = '{bundle}'\n"
    (tmp_path / "m.toml").write_text(f"{table}name = 'a'\ndimensions = 999\n{table}name = 'b'")
    flags = ["--config", tmp_path / "m.toml", "--state", tmp_path / "state", "--port", 0]
    assert "The model 'a': --dimensions cannot" in cli.refusal("serve", *flags)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"headed \[\[model\]\]"),
        ("[model]\nname = 'a'", r"headed \[\[model\]\]"),
        ("[[model]\n", "as TOML"),
        (f"port = 1\n{CONFIG}", "'port' outside"),
        (CONFIG + "defense = 'noise:1'", "Model 2 .* unknown option 'defense'"),
        (CONFIG + "precision = 'fp16'", "Model 2 .*--precision does not go with --upstream"),
        (CONFIG + "dimensions = [0]", "Model 2 .*dimensions"),
        (CONFIG + "[[model]]\nencoder = 'e'", "Model 3 .* has no name"),
        (CONFIG + "[[model]]\nname = 'c'", "Model 3 .*nothing to serve"),
        (CONFIG.replace("theirs", "photos é"), "two models called"),
        (CONFIG.replace("theirs", "default"), "only the first"),
        (CONFIG + "emma = '~no-such-user/emma'", "Model 2 .*Cannot find ~no-such-user"),
    ],
    ids=range(12),
)
def test_a_wrong_config_is_explained(tmp_path, text, cause):
    with pytest.raises(EncoderGuardError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--encoder a --encoder b", "--encoder is given more than once"),
        ("--encoder a --registration=a --registration=b", "--registration is given more"),
        ("--config models.toml --defence noise:1", "--defence is for one model"),
        ("--config models.toml --model-name a", "--model-name is for one model"),
        ("--encoder a --upstream http://127.0.0.1:1", "--encoder does not go with --upstream"),
        ("--encoder a --upstream-format jina", "--upstream-format needs --upstream"),
        ("--encoder a --dimensions 8,many", "dimensions"),
        ("--encoder a --image-host https://a.example/", "--image-host as HOST"),
    ],
)
def test_options_that_would_be_ignored_are_refused(cli, flags, cause):
    assert cause in cli.refusal("serve", "--port", 0, *flags.split())


@pytest.mark.slow
def test_the_command_serves_a_config_and_records_each_models_purchases(
    bundle, other_bundle, tmp_path
):
    shutil.copytree(other_bundle, tmp_path / "other")
    tables = [
        f"[[model]]\nname = '{n}'\nencoder = '{e}'\n" for n, e in [("a", bundle), ("b", "other")]
    ]
    (tmp_path / "models.toml").write_text("".join(tables))
    ledger = open_ledger(tmp_path / "state")
    headers = {"Authorization": f"Bearer {ledger.create('acme')}"}
    flags = [
        "--config",
        tmp_path / "models.toml",
        "--engine",
        "torch",
        "--state",
        tmp_path / "state",
    ]
    with server("serve", *flags) as it, httpx.Client(base_url=it.url, headers=headers) as http:
        for name, folder in (("a", bundle), ("b", other_bundle)):
            expected = load_encoder(folder).embed(IMAGES)
            np.testing.assert_allclose(embeddings_of(ask(http, name)), expected, atol=1e-4)
    assert [each["name"] for each in it.report["models"]] == ["a", "b"]
    assert {(each.model, each.images) for each in ledger.snapshot().purchases} == {
        ("a", 2),
        ("b", 2),
    }
