"""The `check` command, on answers that were bought from a real service over HTTP."""

import json
import re
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

from arbitrator.storage.registry import Registry
from encoderguard import EmbeddingsClient, load_encoder, load_images, save_bundle
from encoderguard.embeddings import row_cosines, unit_rows
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.identifying_answers import identifying_images
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.mark import Mark
from encoderguard.run_options import RunOptions
from service.engines.upstream.model import UpstreamModel
from service.ledger import open_ledger
from service.offer import Offer
from service.settings import UpstreamSettings
from tests.harness.adapters import adapter_for
from tests.harness.arbitration import FIXTURES, competitor_serving
from tests.harness.marks import mark_for, marked, sample_of
from tests.harness.processes import redis_server, server
from tests.harness.samples import encode, pixels_of, untrained, write_files
from tests.harness.service import models_in_thread, service_in_thread
from tests.test_manual import examples
from workbench.operations.check import Checker
from workbench.operations.registration_file import RegistrationFile

pytestmark = pytest.mark.slow

COUNT = 600
DATA = f"sample[:{COUNT}]"
KINDS = ["embeddings", "bits", "scores", "rankings"]


def write_registration(path, mark, **fields):
    """Write a registration with this mark, on the frozen one's other terms."""
    frozen = RegistrationFile.read(FIXTURES / "registration-3/registration.json")
    terms = frozen.fingerprint.model_copy(
        update=dict(DetectionSettings.for_basis(mark.basis, 1000))
    )
    fields = {"format_version": 7, "mark": mark, "fingerprint": terms} | fields
    frozen.model_copy(update=fields).write(path, mode=0o600)
    return path


def outputs_of(answers, kind):
    """Return what a product that runs on these answers shows."""
    centred = answers - answers.mean(axis=0)
    if kind == "bits":
        return np.packbits(centred > 0, axis=1)
    if kind == "scores":
        logits = centred @ np.random.default_rng(0).normal(size=(answers.shape[1], 40))
        return softmax(logits / logits.std(), axis=1)
    if kind == "rankings":
        return np.argsort(-unit_rows(answers) @ unit_rows(answers).T, axis=1)[:, :11]
    return answers


@pytest.fixture(scope="module")
def shop(bundle, tmp_path_factory):
    """A service that marks its answers, and what its customer acme bought."""
    folder, encoder = tmp_path_factory.mktemp("shop"), load_encoder(bundle)
    sample = sample_of(encoder, DATA)
    answers = {"identifying_answers": encoder.embed(identifying_images())}
    path = write_registration(
        folder / "r.json", mark_for(encoder, sample).model_copy(update=answers)
    )
    mark, ledger = Mark.of_registration(path), open_ledger(folder)
    with service_in_thread(encoder, ledger, mark=mark, batch_size=64) as service:
        ledger.create("other")
        key = ledger.create("acme")
        with EmbeddingsClient(service.url, key) as client:
            parts = np.split(pixels_of(load_images(DATA)), 3)
            bought = np.concatenate(list(map(client.embed, parts)))
        yield SimpleNamespace(
            state=folder,
            registration=path,
            mark=mark,
            encoder=encoder,
            sample=sample,
            url=service.url,
            key=key,
            bought=bought,
            slot=next(each.slot for each in ledger.accounts() if each.name == "acme"),
        )


@pytest.fixture
def check(cli, shop, bundle):
    """Return the command's words for a suspect, which is saved first if it is an array."""

    def words(suspect, *more, registration=shop.registration, encoder=bundle, images=DATA):
        if isinstance(suspect, np.ndarray):
            np.save("rival.npy", suspect)
            suspect = "rival.npy"
        return ["check", registration, suspect, "--encoder", encoder, "--images", images, *more]

    return words


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches that any encoder in this process embeds."""
    sizes, original = [], Encoder.embed_prepared

    def counting(self, pixels):
        sizes.append(len(pixels))
        return original(self, pixels)

    monkeypatch.setattr(Encoder, "embed_prepared", counting)
    return sizes


def accounts(result):
    return [each["account"] for each in result["traced"]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_resellers_outputs_name_its_account(cli, check, shop, kind):
    result = cli.json(*check(outputs_of(shop.bought, kind), "--kind", kind, "--state", shop.state))
    assert result["p"] < 1e-6
    assert [(each["slot"], each["account"]) for each in result["traced"]] == [(shop.slot, "acme")]
    assert "verdict" not in result
    assert shop.mark.key not in json.dumps(result)


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_of_unmarked_answers_are_no_evidence(cli, check, shop, kind):
    result = cli.json(*check(outputs_of(shop.sample.embeddings, kind), "--kind", kind))
    assert result["p"] > 0.01
    assert (result["traced"], result["warnings"]) == ([], [])


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_in_another_order_get_a_warning(cli, check, shop, kind):
    outputs = outputs_of(np.random.default_rng(0).permutation(shop.bought), kind)
    text = cli.text(*check(outputs, "--kind", kind))
    assert "seem unrelated to these images" in text
    assert "No evidence" not in text


def test_outputs_for_other_images_get_a_warning_in_json_too(cli, check, shop):
    finished = cli.run(*check(shop.bought, "--json", images=f"sample[1:{COUNT + 1}]"))
    (warning,) = json.loads(finished.out)["warnings"]
    assert warning in finished.err


def test_the_text_says_how_strong_who_and_for_one_look(cli, check, shop):
    text = cli.text(*check(shop.bought, "--state", shop.state))
    assert "Very strong evidence that rival.npy is built on your marked answers" in text
    assert re.search(rf"Traced to slot {shop.slot} .*: the account acme", text)
    assert "acme bought" in text
    assert "no verdict, and its p holds for one look" in text
    assert "the images that `encoderguard probes` saves" in text


def test_without_the_right_ledger_nobody_is_named(cli, check, shop):
    assert accounts(cli.json(*check(shop.bought))) == [None]
    assert "give your service's --state" in cli.text(*check(shop.bought))
    open_ledger(Path("another")).create("innocent")
    assert "no record of serving" in cli.text(*check(shop.bought, "--state", "another"))
    assert "no ledger" in cli.refusal(*check(shop.bought, "--state", "nowhere"))


def test_an_account_is_named_from_a_ledger_in_redis(cli, check, shop, tmp_path):
    with redis_server(tmp_path) as redis:
        ledger = open_ledger(tmp_path, redis.url)
        with service_in_thread(shop.encoder, ledger, mark=shop.mark, batch_size=64) as service:
            ledger.create("other")
            with EmbeddingsClient(service.url, ledger.create("initech")) as client:
                bought = client.embed(pixels_of(load_images("sample[:200]")))
        assert accounts(cli.json(*check(bought, "--redis", redis.url))) == ["initech"]


def test_no_slot_is_listed_unless_the_common_mark_reaches_the_level(cli, check, shop):
    marker, clean = shop.mark.marker(), shop.sample.embeddings
    features = shop.mark.basis.features(clean, shop.sample.thumbnails)
    mean = np.mean([marker.mark(clean, features, slot) for slot in range(1000, 1030)], axis=0)
    # The slot's own part is whole, and the common part is turned round.
    result = cli.json(*check(shop.bought - 2 * (mean - clean), "--kind", "scores"))
    assert result["p"] > 0.01
    assert result["traced"] == []


def test_the_wrong_kind_is_refused_with_the_flag(cli, check, shop):
    assert "Use --kind bits" in cli.refusal(*check(outputs_of(shop.bought, "bits")))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["results.json", "results.npz"])
def test_outputs_in_a_format_that_is_not_read_are_refused_as_such(cli, check, name, kind):
    Path(name).write_text("[]")
    assert "Save them as .npy, Parquet or CSV" in cli.refusal(*check(name, "--kind", kind))


@pytest.mark.parametrize("shown", [1, 5])
def test_no_evidence_in_a_few_classes_comes_with_a_warning(cli, check, shop, shown):
    scores = outputs_of(shop.sample.embeddings, "scores")
    top = np.where(scores >= np.sort(scores)[:, [-shown]], scores, 0)
    words = check(top if shown > 1 else top.argmax(axis=1), "--kind", "scores")
    (warning,) = cli.json(*words)["warnings"]
    assert "show too little" in warning
    assert "show too little" in " ".join(cli.text(*words).split())


def test_a_table_for_some_images_of_a_folder(cli, check, shop):
    images = load_images(DATA)
    write_files(Path("photos"), {f"{n % 3}/{n}.png": encode(images[n]) for n in range(COUNT)})
    rows = [f'{n}.png,"{shop.bought[n].tolist()}"' for n in range(COUNT - 1, 0, -2)]
    Path("rival.csv").write_text("\n".join(["file,vector", *rows]))
    result = cli.json(*check("rival.csv", "--state", shop.state, images="photos"))
    assert (result["images"], accounts(result)) == (COUNT // 2, ["acme"])
    assert "no file names" in cli.refusal(*check("rival.csv"))


def test_an_api_is_queried_within_its_limit(cli, check, shop):
    words = check(shop.url, "--suspect-key", shop.key, "--max-queries", 300, "--state", shop.state)
    assert cli.json(*words, "--dry-run") == {"images": 300}
    result = cli.json(*words)
    assert (result["images"], accounts(result)) == (300, ["acme"])
    assert sum(each.used for each in open_ledger(shop.state).accounts()) == COUNT + 300
    assert "--suspect-key" in cli.refusal(*check(shop.url, "--suspect-key", "wrong"))


def test_an_api_in_another_format(cli, check, shop):
    with competitor_serving(shop.encoder) as rival:
        words = check(rival.url, "--suspect-format", "jina", "--suspect-model", "clip")
        assert cli.json(*words)["p"] > 0.01
    assert len(rival.images) == COUNT


def test_a_classifiers_api_gives_what_its_bundle_does(cli, check, classifier, classifier_folder):
    ledger = open_ledger(Path("rival"))
    with service_in_thread(classifier.encoder, ledger, classifier=classifier) as rival:
        asked = cli.json(*check(rival.url, "--kind", "scores", "--suspect-key", ledger.create("a")))
    run = cli.json(*check(classifier_folder, "--kind", "scores"))
    assert asked["kind"] == run["kind"] == "scores"
    for name, score in run["readings"].items():
        assert asked["readings"][name]["statistic"] == pytest.approx(score["statistic"], abs=0.3)


def test_an_independent_encoder_is_no_evidence(cli, check, other_bundle):
    assert "No evidence that" in cli.text(*check(other_bundle))


def test_an_option_that_cannot_be_obeyed_is_refused(cli, check, shop, other_bundle):
    for suspect in (other_bundle, shop.url):
        for kind in ("bits", "rankings"):
            assert f"--kind is {kind}" in cli.refusal(*check(suspect, "--kind", kind))
    assert "no classifier" in cli.refusal(*check(other_bundle, "--kind", "scores"))
    for option in (["--max-queries", 50], ["--dry-run"], ["--suspect-key", "k"]):
        assert f"{option[0]} is for a suspect" in cli.refusal(*check(shop.bought, *option))
    assert "is for an --encoder" in cli.refusal(*check(shop.bought, "--upstream-model", "m"))
    assert "no adapter" in cli.refusal(*check(shop.bought, "--emma", "emma"))
    assert "0 shadows" in cli.refusal(*check(shop.bought, "--shadow", other_bundle))
    assert "at least 20 images" in cli.refusal(*check(other_bundle, images="sample[:5]"))


def test_an_encoder_that_was_replaced_since_the_last_check_is_refused(
    cli, check, shop, bundle, other_bundle
):
    shutil.copytree(bundle, "mine")
    assert cli.json(*check(shop.bought, encoder="mine"))["p"] < 1e-6
    shutil.copytree(other_bundle, "mine", dirs_exist_ok=True)
    assert "for another --encoder" in cli.refusal(*check(shop.bought, encoder="mine"))
    assert "no encoder at" in cli.refusal(*check(shop.bought, encoder="absent"))


def test_the_owners_unmarked_api_stands_in_for_the_encoder(cli, check, shop):
    ledger = open_ledger(Path("upstream"))
    with service_in_thread(shop.encoder, ledger) as upstream:
        words = check(shop.bought, "--upstream-key", ledger.create("owner"), encoder=upstream.url)
        first, second = cli.json(*words), cli.json(*words)
    assert first == second
    assert [each["slot"] for each in first["traced"]] == [shop.slot]
    assert ledger.accounts()[0].used == COUNT + 2 * len(identifying_images())


@pytest.mark.parametrize("share", [1, 0.1])
def test_the_owners_marking_service_is_refused_however_faint_its_mark(cli, check, shop, share):
    mark = shop.mark.model_copy(update={"strength": share * shop.mark.strength})
    registration, ledger = write_registration(Path("r.json"), mark), open_ledger(Path("own"))
    with service_in_thread(shop.encoder, ledger, mark=mark) as service:
        for name in "abc":
            words = check(shop.bought, registration=registration, encoder=service.url)
            refusal = cli.refusal(*words, "--upstream-key", ledger.create(name))
            assert "is not the registered model" in refusal
    assert row_cosines(marked(mark, shop.sample, 0), shop.sample.embeddings).mean() >= 0.994


def test_the_registration_of_an_api_takes_an_encoder_that_answers_alike(
    cli, check, shop, other_bundle
):
    mark = shop.mark.model_copy(update={"from_api": True, "encoder_identity": "0" * 64})
    registration = write_registration(Path("r.json"), mark)
    assert cli.json(*check(shop.bought, registration=registration))["p"] < 1e-6
    words = check(shop.bought, registration=registration, encoder=other_bundle)
    assert "is not the registered model" in cli.refusal(*words)


def test_an_api_that_was_registered_with_a_shadow_is_checked_behind_its_gateway(
    cli, check, shop, other_bundle
):
    behind, front = open_ledger(Path("upstream")), open_ledger(Path("gateway"))
    owner, acme = behind.create("owner"), front.create("acme")
    with service_in_thread(shop.encoder, behind, batch_size=64) as upstream:
        party = Registry(Path("court")).create_party("owner")
        with server("arbitrator", "serve", "--state", "court") as court:
            words = ["--data", DATA, "--shadow", other_bundle, "--embedding-only", "--slots", 1000]
            words += ["--upstream-key", owner, "--url", court.url, "--key", party]
            cli.text("register", upstream.url, *words, "--out", "r.json")
        mark = Mark.of_registration(Path("r.json"))
        model = UpstreamModel(UpstreamSettings(upstream.url, key=owner), mark)
        with models_in_thread([(model, Offer(mark=mark))], front) as gateway:
            words = [gateway.url, "--suspect-key", acme, "--state", "gateway", "--upstream-key"]
            result = cli.json(*check(*words, owner, registration="r.json", encoder=upstream.url))
            refusal = cli.refusal(*check(*words, acme, registration="r.json", encoder=gateway.url))
    assert accounts(result) == ["acme"]
    assert any("shadow 1" in name for name in result["readings"])
    assert "is not the registered model" in refusal


def test_a_registration_with_an_adapter_needs_that_adapter(cli, check, shop):
    adapter = adapter_for(shop.encoder)
    adapter.write(Path("emma/adapter.json"))
    adapter_for(shop.encoder, seed=1).write(Path("other/adapter.json"))
    mark = shop.mark.model_copy(update={"adapter_identity": adapter.identity})
    clean = shop.sample.embeddings
    results = outputs_of(adapter.apply(clean) + shop.bought - clean, "rankings")
    registration = write_registration(Path("r.json"), mark)
    words = check(results, "--kind", "rankings", registration=registration)
    assert [each["slot"] for each in cli.json(*words, "--emma", "emma")["traced"]] == [shop.slot]
    assert "Give its folder as --emma" in cli.refusal(*words)
    assert "another adapter" in cli.refusal(*words, "--emma", "other")


def test_a_shadow_is_read_where_it_was_or_where_it_has_moved(cli, check, shop, bundle, embedded):
    save_bundle(backbone := untrained(seed=2), "public")
    panel = {
        "shadow_identities": [backbone.identity],
        "shadow_sources": [str(Path.cwd() / "public")],
    }
    registration = write_registration(Path("r.json"), shop.mark, **panel)
    words = check(shop.bought, registration=registration)
    before = cli.json(*words)
    assert any("shadow 1" in name for name in before["readings"])
    Path("public").rename("moved")
    assert "shadow 1 cannot be loaded" in cli.refusal(*words)
    assert cli.json(*words, "--kind", "scores")["p"] < 1e-6
    shutil.copytree(bundle, "public")
    assert "shadow 1 is no longer" in cli.refusal(*words)
    assert "none of the registration's 1 shadow" in cli.refusal(*words, "--shadow", "public")
    embedded.clear()
    assert cli.json(*words, "--shadow", "moved") == before
    assert sum(embedded) < 10


def test_a_second_check_runs_no_encoder_unless_an_image_has_changed(cli, check, shop, embedded):
    images = load_images("sample[:250]")
    write_files(Path("photos"), {f"{n:03}.png": encode(each) for n, each in enumerate(images)})

    def run(rows):
        embedded.clear()
        return cli.json(*check(shop.bought[:rows], "--cache", "cache", images="photos"))

    first = run(250)
    assert sum(embedded) >= 250
    assert (run(250), embedded) == (first, [])
    assert (run(130)["images"], embedded) == (130, [])
    Path("photos/249.png").write_bytes(encode(images[0]))
    assert run(250) != first
    assert 50 <= sum(embedded) < 100


def test_a_damaged_or_unwritable_cache_changes_no_result(cli, check, shop):
    first = cli.json(*check(shop.bought, "--cache", "cache"))
    for file in Path("cache/checks").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert cli.json(*check(shop.bought, "--cache", "cache")) == first
    finished = cli.run(*check(shop.bought, "--cache", "rival.npy", "--json"))
    assert json.loads(finished.out) == first
    assert finished.err.count("cannot be written") == 1


def test_the_releases_registration_is_read_with_its_own_readings(cli, check, shop):
    with tarfile.open(FIXTURES / "deployment-1.tar.xz") as archive:
        archive.extractall(filter="data")
    mark = Mark.of_registration(Path("registration.json"))
    sold = marked(mark, sample_of(load_encoder("encoder"), DATA), 1)
    words = check(sold, "--state", "service", registration="registration.json", encoder="encoder")
    result = cli.json(*words)
    assert list(result["readings"]) == ["direct", "geometry", "span", "geometry and span"]
    assert accounts(result) == ["acme"]
    np.save("results.npy", outputs_of(sold, "rankings"))
    checker = Checker(Path("registration.json"), encoder="encoder", images=DATA, run=RunOptions())
    searched = checker.check("results.npy", "rankings")
    assert searched.log10_p < -6
    words = check(sold, registration="registration.json", encoder=shop.url)
    assert "by the weights alone" in cli.refusal(*words)


def test_a_registration_without_a_fingerprint_is_refused(cli, check, shop):
    words = check(shop.bought, registration=FIXTURES / "arbitrator-0001/registration.json")
    assert "has no fingerprint" in cli.refusal(*words)


def test_the_manuals_recipes(cli, shop, bundle):
    images, files = load_images(DATA), {}
    for number, image in enumerate(images):
        files[encode(image)] = number
    write_files(Path("photos"), {f"{number}.png": content for content, number in files.items()})
    shown = {kind: outputs_of(shop.bought, kind) for kind in KINDS}
    rival = SimpleNamespace(
        search=lambda file, top: [f"{n}.png" for n in shown["rankings"][files[file], :top]],
        binary_vector=lambda file: (shown["bits"][files[file]].astype(int) - 128).tolist(),
        probabilities=lambda file: shown["scores"][files[file]].tolist(),
    )
    shutil.copy(shop.registration, "registration.json")
    Path("encoder").symlink_to(bundle)
    namespace = {"rival": rival}
    for recipe in examples("docs/checking.md", "python"):
        exec(recipe, namespace)
    commands = "".join(examples("docs/checking.md", "bash")).replace("\\\n", "").splitlines()
    assert len(commands) == 3
    for command in commands:
        words = command.replace("state/service", str(shop.state)).split()[1:]
        assert accounts(cli.json(*words)) == ["acme"]
