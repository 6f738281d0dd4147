"""Each command that takes `--device` does its work on the GPU, and gives the CPU's answers."""

from functools import partial

import numpy as np
import pytest

from attacker_client.attacks.catalogue import ATTACKS
from encoderguard import Schedule, load_encoder, load_images, train_simclr
from encoderguard.training.checkpoint import Checkpoint
from service.engines.engine import TOLERANCES, relative_distance
from service.ledger import open_ledger
from tests.harness.arbitration import QUICK
from tests.harness.samples import linear_onnx_bundle, vit_bundle
from tests.harness.service import service_in_thread
from workbench.audit.embedding_cache import CachingEncoder

AUDIT = ["--queries", "sample[:100]", "--train", "sample[1000:1200]", "--test", "sample[-100:]"]
AUDIT += ["--effort", 0.01, "--budgets", 40, "--out", "audit"]


@pytest.fixture(scope="module")
def onnx_bundle(tmp_path_factory):
    return linear_onnx_bundle(tmp_path_factory.mktemp("onnx"))


@pytest.fixture
def models(bundle, classifier_folder, onnx_bundle):
    return {"ENCODER": bundle, "CLASSIFIER": classifier_folder, "ONNX": onnx_bundle}


def test_one_seed_trains_the_same_weights_twice(cli, gpu, trained_on):
    command = ["train", "sample[:64]", "--epochs", 2, "--batch-size", 32, "--device", gpu]
    first, second = (cli.json(*command, "--out", out)["identity"] for out in ("first", "second"))
    assert first == second
    assert trained_on == {gpu}


def test_a_run_that_began_on_the_cpu_resumes_on_the_gpu(gpu, trained_on, tmp_path):
    checkpoint = Checkpoint.in_folder(tmp_path)
    train = partial(train_simclr, load_images("sample[:32]"), Schedule(2), checkpoint=checkpoint)

    def interrupt_the_second_epoch(stage, done, total):
        if (stage, done) == ("Training", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(device="cpu", progress=interrupt_the_second_epoch)
    train(device=gpu)
    assert trained_on == {"cpu", gpu}


def test_embed_gives_the_answers_of_the_cpu(cli, bundle, gpu, embedded_on):
    cli.json("embed", bundle, "sample[:32]", "--out", "gpu.npy", "--device", gpu)
    assert embedded_on == {gpu}
    expected = load_encoder(bundle, device="cpu").embed(load_images("sample[:32]"))
    assert relative_distance(np.load("gpu.npy"), expected) <= TOLERANCES["fp32"]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate ENCODER --train sample[:100] --test sample[-50:]",
        "compare ENCODER ENCODER --data sample[:100]",
        "coverage ENCODER sample[:200] --out coverage.json",
        "classifier ENCODER sample[:100] --out classifier",
        "launder ENCODER --prune 0.2 --linear-map 16 --shuffle --pad 4 --out laundered",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_command_embeds_on_the_gpu(cli, bundle, gpu, embedded_on, command):
    cli.json(*(bundle if word == "ENCODER" else word for word in command.split()), "--device", gpu)
    assert embedded_on == {gpu}


@pytest.mark.parametrize(
    "command",
    [
        "classifier ENCODER sample[:64] --fine-tune --epochs 1",
        "launder ENCODER --fine-tune sample[:32] --epochs 1",
        "emma ENCODER sample[:60] --effort 0.01 --max-drop 50 --keep-neighbours",
        "emma ENCODER sample[:60] --effort 0.01 --max-drop 50 --adaptive",
        "emma CLASSIFIER sample[2000:2100] --effort 0.01",
        "emma ONNX sample[:60] --effort 0.01 --max-drop 50",
    ],
)
def test_a_command_trains_on_the_gpu(cli, models, gpu, trained_on, command):
    cli.json(*(models.get(word, word) for word in command.split()), "--out", "out", "--device", gpu)
    assert trained_on == {gpu}


@pytest.mark.parametrize(
    "attack", [pytest.param(a, marks=pytest.mark.slow) if a == "dfms" else a for a in ATTACKS]
)
def test_a_thief_trains_on_the_gpu(cli, classifier, gpu, trained_on, tmp_path, attack):
    ledger = open_ledger(tmp_path)
    with service_in_thread(classifier.encoder, ledger, classifier=classifier) as service:
        command = ["steal", "--url", service.url, "--key", ledger.create("thief"), "--out", "copy"]
        command += [] if ATTACKS[attack].is_data_free else ["--queries", "sample[:64]"]
        cli.json(*command, "--attack", attack, "--budget", 64, "--epochs", 1, "--device", gpu)
    assert trained_on == {gpu}


@pytest.mark.slow
def test_a_transformer_is_fine_tuned_to_the_same_weights_twice(cli, gpu, tmp_path, trained_on):
    command = ["launder", vit_bundle(tmp_path / "vit"), "--fine-tune", "sample[:32]", "--epochs", 2]
    first, second = (cli.json(*command, "--device", gpu, "--out", out)["identity"] for out in "ab")
    assert first == second
    assert trained_on == {gpu}


@pytest.mark.slow
def test_infer_trains_its_references_on_the_gpu(cli, bundle, gpu, trained_on):
    split = ["--members", "sample[:100]", "--held-out", "sample[-100:]"]
    cli.json("infer", bundle, *split, *QUICK, "--device", gpu)
    assert trained_on == {gpu}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ENCODER", "CLASSIFIER", "ONNX"])
def test_an_audit_trains_on_the_gpu(cli, models, gpu, trained_on, model):
    command = ["audit", models[model], *AUDIT, "--defence", "emma", "--device", gpu]
    cli.json(*command, "--estimate")
    cli.json(*command)
    assert trained_on == {gpu}


def test_an_audit_measures_in_fp32(bundle, gpu, tmp_path):
    encoder, images = load_encoder(bundle, device=gpu), load_images("sample[:32]")
    cached = CachingEncoder(encoder, tmp_path).embed(images)
    assert relative_distance(cached, encoder.embed(images)) <= TOLERANCES["fp32"]
