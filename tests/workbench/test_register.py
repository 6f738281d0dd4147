"""The options of `register` for an API, for search by text, and for the kind of mark."""

import itertools
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from attacker_client.adaptive.regression import fit_ridge
from encoderguard import EmbeddingsClient, load_encoder, load_images, load_marker
from encoderguard.errors import DataError
from encoderguard.fingerprint.mark import Mark
from tests.harness.arbitration import Party, competitor_serving
from tests.harness.marks import marked, sample_of
from tests.harness.processes import server
from tests.harness.samples import linear_onnx_bundle, pixels_of
from tests.harness.two_towers import two_tower_folder
from workbench.operations.registration_file import RegistrationFile
from workbench.operations.text_queries import MAX_TEXTS, read_texts

API = "http://127.0.0.1:1"  # These commands are refused before they send anything.
WORDS = ["cat", "dog", "car", "tree", "house", "boat", "bird", "horse", "red", "green", "blue"]
TEXTS = [" ".join(pair) for pair in itertools.permutations(WORDS, 2)]


@pytest.fixture(scope="module")
def arbitrator(tmp_path_factory):
    state = tmp_path_factory.mktemp("arbitrator")
    with server("arbitrator", "serve", "--state", state) as process:
        process.state = state
        yield process


@pytest.fixture
def options(cli, arbitrator, request):
    Path("texts.txt").write_text("\n".join(TEXTS))
    party = Party.new(arbitrator, request.node.name[-100:])
    return ["--data", "sample[:300]", "--out", "r.json", "--force", *party.options]


@pytest.fixture(scope="module")
def two_towers(tmp_path_factory):
    return two_tower_folder(tmp_path_factory.mktemp("towers"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([API, "--enrolment", "e"], "takes no --enrolment"),
        (["bundle", "--answers-only", "--members", "a", "--held-out", "b"], "needs --data"),
        ([API, "--data", "d", "--emma", "a"], "with --answers-only and --emma"),
        (["bundle", "--data", "d", "--texts", "t", "--emma", "a"], "Drop --emma or --texts"),
        (["bundle", "--data", "d", "--texts", "t", "--no-fingerprint"], "is for a fingerprint"),
        (["bundle", "--data", "d", "--shadow", "s", "--no-fingerprint"], "--shadow is for a"),
        (["bundle", "--data", "d", "--embedding-only", "--no-fingerprint"], "-only is for a"),
        (["bundle", "--data", "d", *["--shadow", "s"] * 5], "5 times, and the limit is 4"),
        (["bundle", "--data", "d", "--texts", "t"], "There is no file t,"),
        (["bundle", "--data", "d", "--upstream-format", "jina"], "-format is for an ENCODER"),
        (["bundle", "--data", "d", "--upstream-model", "m"], "-model is for an ENCODER"),
        (["bundle", "--data", "d", "--upstream-key", "k"], "-key is for an ENCODER"),
        (["127.0.0.1:1", "--data", "d"], "write it as http://127.0.0.1:1."),
        (["localhost:1/v1", "--data", "d"], "write it as http://localhost:1/v1."),
        ([API, "--data", "sample[:39]"], "at least 40 distinct images, and --data has 39"),
        ([API, "--data", "d", "--upstream-format", "other"], "infinity"),
        ([f"{API}/v1/classify", "--data", "d"], "gives no embeddings"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, arguments, cause):
    assert cause in cli.refusal("register", *arguments, "--url", API, "--key", "k", "--out", "r")


def test_the_refusal_of_an_existing_file_says_that_force_would_lose_its_key(cli):
    Path("r").write_text("earlier")
    options = ["--data", "d", "--url", API, "--key", "k", "--out", "r"]
    assert "cannot be fetched again" in cli.refusal("register", "bundle", *options)
    assert Path("r").read_text() == "earlier"


def test_a_file_of_texts_reads_the_same_however_it_was_saved(tmp_path):
    path = tmp_path / "texts.txt"
    for line_end in ("\n", "\r\n", "\r"):
        path.write_text("a cat\n\n  \n süß\u2028x \na cat\n", "utf-8-sig", newline=line_end)
        assert read_texts(path, 0) == ["a cat", "süß\u2028x"]
    for content, cause in [
        (b"\xef\xbb\xbf\r\n", "has no texts"),
        ("süß".encode("latin-1"), "not UTF-8"),
        ("cat".encode("utf-16"), "not UTF-8"),
        ("cat".encode("utf-16-le"), "not UTF-8"),
    ]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=cause):
            read_texts(path, 0)


def test_many_texts_are_sampled_from_the_whole_file(tmp_path):
    (path := tmp_path / "texts.txt").write_text("\n".join(map(str, range(2 * MAX_TEXTS))))
    numbers = list(map(int, read_texts(path, 0)))
    assert len(set(numbers)) == MAX_TEXTS
    assert max(numbers) > MAX_TEXTS


def test_a_two_tower_encoder_is_held_to_its_texts_or_gets_a_hint(cli, options, two_towers):
    register = ["register", two_towers, "--answers-only", *options]
    without = cli.run(*register)
    assert "Give --texts FILE" in without.err
    assert "Search by" not in without.out
    finished = cli.run(*register, "--texts", "texts.txt")
    assert "Give --texts FILE" not in finished.err
    cost = json.loads(Path("r.json").read_text())["cost"]
    assert 0.9 <= cost["text_recall"] < 1
    assert f"110 of your texts, which carry no mark: recall@10 {cost['text_recall']:.3f}" in (
        finished.out
    )


def test_an_api_is_held_to_its_texts(cli, options, two_towers):
    encoder, asked = load_encoder(two_towers), []
    with competitor_serving(encoder) as api:

        def answer_texts(number):
            if (body := api.bodies[number - 1])["modality"] != "text":
                return None
            asked.extend(body["input"])
            data = [{"embedding": row.tolist()} for row in encoder.embed_texts(body["input"])]
            return 200, {}, json.dumps({"data": data}).encode()

        api.fault = answer_texts
        upstream = [api.url, "--upstream-format", "infinity", "--texts", "texts.txt"]
        cost = cli.json("register", *upstream, *options)["cost"]
    assert asked == TEXTS
    assert 0.9 <= cost["text_recall"] < 1


def test_texts_are_refused_for_a_model_without_text(cli, options, bundle):
    with_texts = [*options, "--texts", "texts.txt"]
    assert "embeds images only" in cli.refusal("register", bundle, *with_texts)
    with competitor_serving(load_encoder(bundle)) as api:
        api.fault = lambda n: (400, {}, b"{}") if api.bodies[-1]["modality"] == "text" else None
        refusal = cli.refusal("register", api.url, "--upstream-format", "infinity", *with_texts)
        assert "refuses the text 'cat dog'" in refusal
        assert len(api.images) == 3  # No long work came first.


def test_answers_that_cannot_be_marked_are_registered_only_on_request(cli, options, tmp_path):
    register = ["register", linear_onnx_bundle(tmp_path / "narrow"), "--answers-only", *options]
    assert "vary in 16 directions" in cli.refusal(*register)
    assert not Path("r.json").exists()
    assert "can convict no suspect at all" in cli.run(*register, "--no-fingerprint").out


def test_a_gateways_key_in_the_environment_does_not_disturb_an_encoder(
    cli, options, bundle, monkeypatch
):
    monkeypatch.setenv("ENCODERGUARD_UPSTREAM_KEY", "for the gateway")
    finished = cli.run("register", bundle, *options)
    assert finished.status == 0
    assert "--texts" not in finished.err
    assert Mark.of_registration(Path("r.json")).identifying_answers.shape == (3, 128)


def test_the_summary_says_which_mark_was_made(cli, options, bundle):
    assert "version 2. It depends on each image's pixels" in cli.text("register", bundle, *options)
    assert cli.json("register", bundle, *options)["needs_images"] is True
    assert "marking needs no image" in cli.text("register", bundle, "--embedding-only", *options)
    registration = RegistrationFile.read(Path("r.json"))
    assert not registration.mark.basis.needs_images
    assert "regression" in registration.fingerprint.readings
    assert "span" not in registration.fingerprint.readings


@pytest.mark.parametrize("kind", [[], ["--embedding-only"], ["--answers-only"]], ids=str)
def test_a_few_dozen_images_are_registered_with_no_promise_of_a_copy(cli, options, bundle, kind):
    text = cli.text("register", bundle, *options, "--data", "sample[:64]", *kind)
    assert "should expose a reseller" in text
    assert "unlikely to convict a copy" in text
    assert "with 1,000 images or more" in text
    assert "outlook" not in json.loads(Path("r.json").read_text())


def test_tight_limits_are_named_as_the_cause_of_a_weak_mark(cli, options, bundle):
    text = cli.text(
        "register", bundle, *options, "--data", "sample[:1000]", "--min-cosine", 0.9999999
    )
    assert "unlikely to convict a copy" in text
    assert "with a lower --min-recall or --min-cosine" in text


def test_a_promise_to_convict_a_copy_is_kept(cli, options, bundle, other_bundle):
    data, queries = "sample[:1500]", "sample[2000:6000]"
    outlook = cli.json("register", bundle, *options, "--data", data, "--slots", 10)["outlook"]
    assert outlook["trained_copy"] == "likely"
    answers = marked(
        Mark.of_registration(Path("r.json")), sample_of(load_encoder(bundle), queries), 3
    )
    backbone = load_encoder(other_bundle)
    head = fit_ridge(backbone.embed(load_images(queries))[:, :24], answers)
    np.save("copy.npy", head.predict(backbone.embed(load_images(data))[:, :24]))
    assert cli.json("claim", "r.json", "copy.npy", *options[-4:])["verdict"] == "derived"


def test_an_option_of_the_mark_is_not_dropped_with_the_mark(cli, options, bundle, tmp_path):
    narrow = linear_onnx_bundle(tmp_path / "narrow")
    for option in (["--embedding-only"], ["--shadow", bundle]):
        assert "vary in 16 directions" in cli.refusal("register", narrow, *option, *options)


def test_shadows_are_committed_in_order_and_found_from_any_folder(
    cli, options, bundle, other_bundle
):
    shutil.copytree(other_bundle, "public")
    register = ["register", bundle, *options, "--shadow", "public", "--shadow"]
    assert "no encoder at 'absent'" in cli.refusal(*register, "absent")
    assert "are the same encoder" in cli.refusal(*register, other_bundle)
    assert "against 2 shadow backbones" in cli.text(*register, bundle)
    registration = RegistrationFile.read(Path("r.json"))
    assert registration.number == 1
    assert registration.shadow_sources == [str(Path("public").resolve()), str(bundle.resolve())]
    identities = [load_encoder(each).identity for each in (other_bundle, bundle)]
    assert registration.shadow_identities == identities


def test_a_classifier_alone_is_registered_and_served_with_the_mark(
    cli, options, classifier_folder, classifier
):
    advice = cli.text("register", classifier_folder, "--embedding-only", *options).splitlines()[-1]
    account = cli.json("keys", "create", "acme")
    pixels = pixels_of(load_images("sample[:8]"))
    with (
        server(*shlex.split(advice)[2:], "--engine", "torch") as service,
        EmbeddingsClient(service.url, account["key"]) as client,
    ):
        answers = client.classify(pixels)
    assert service.report["marked_routes"] == ["classify", "embeddings"]
    marked = load_marker("r.json").mark(classifier.encoder.embed(pixels), account["slot"])
    np.testing.assert_allclose(answers, classifier.head.probabilities(marked), atol=1e-4)
