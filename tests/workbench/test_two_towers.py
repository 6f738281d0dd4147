"""What the commands do with the text tower of a two-tower model."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from encoderguard import load_encoder, load_images
from encoderguard.embeddings import row_cosines
from service.engines.selection import start_engine
from service.ledger import open_ledger
from service.settings import EngineSettings
from tests.harness.service import service_in_thread
from tests.harness.two_towers import two_tower_folder

DROPPED = "The result embeds images only"


@pytest.fixture(scope="module", params=["siglip", "clip"])
def saved(request, tmp_path_factory):
    return two_tower_folder(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.slow
def test_import_keeps_both_towers(cli, saved):
    encoder = load_encoder(saved)
    np.save("mine.npy", encoder.embed(load_images("sample[:4]")))
    check = ["--check", "sample[:4]", "--expect", "mine.npy"]
    pickled = shutil.copytree(saved, "pickled", ignore=shutil.ignore_patterns("model.*"))
    torch.save(
        safetensors.torch.load_file(saved / "model.safetensors"), "pickled/pytorch_model.bin"
    )
    for source in ([saved], [pickled], [saved, *check, "--input-size", 32], ["out"]):
        result = cli.json("import", *source, "--out", "out", "--force")
        assert "up to 16 tokens" in result["detected"]["text"]
        assert load_encoder("out").identity == encoder.identity
    refusal = cli.refusal("import", saved, "--out", "other", "--normalisation", "half")
    assert "--normalisation half does not apply" in refusal


def test_a_classifier_with_a_head_alone_keeps_the_text_tower(cli, saved):
    cli.text("classifier", saved, "sample[:100]", "--out", "out")
    assert load_encoder("out").identity == load_encoder(saved).identity


@pytest.mark.parametrize(
    "command",
    [
        "import --input-size 48",
        "launder --shuffle",
        "launder --prune 0.2",
        "launder --fine-tune sample[:16] --epochs 1",
        "classifier sample[:100] --epochs 1",
    ],
)
def test_a_change_to_the_image_side_drops_the_text_tower_and_says_so(cli, saved, command):
    name, *options = command.split()
    finished = cli.run(name, saved, *options, "--out", "out")
    assert finished.status == 0, finished.err
    assert finished.err.count(DROPPED) == 1
    assert load_encoder("out").text_tower is None


@pytest.mark.slow
def test_a_copy_that_starts_from_two_towers_has_no_text_tower(cli, saved, bundle, tmp_path):
    with service_in_thread(load_encoder(bundle), open_ledger(tmp_path / "ledger")) as running:
        key = running.customer("acme").headers["Authorization"].removeprefix("Bearer ")
        buying = ["--url", running.url, "--key", key, "--queries", "sample[:40]", "--budget", 40]
        cli.text("steal", *buying, "--arch", saved, "--epochs", 1, "--out", "copy")
    copy = load_encoder("copy")
    assert copy.spec.architecture == load_encoder(saved).spec.architecture
    assert copy.text_tower is None


def test_an_audit_of_emma_warns_that_it_spoils_search_by_text(cli, saved):
    data = ["--queries", "sample[:100]", "--train", "sample[100:400]", "--test", "sample[-100:]"]
    finished = cli.run("audit", saved, *data, "--budgets", 500, "--out", "audit")
    assert "will spoil search by text" in finished.err


@pytest.mark.slow
def test_emma_warns_that_it_spoils_search_by_text(cli, saved):
    finished = cli.run(
        "emma", saved, "sample[:150]", "--out", "a", "--effort", 0.05, "--max-drop", 50
    )
    assert finished.status == 0, finished.err
    assert "will spoil search by text" in finished.err


@pytest.mark.slow
def test_the_image_tower_runs_in_onnx_runtime(saved, tmp_path):
    encoder = load_encoder(saved)
    pixels = encoder.spec.preprocessing.prepare_all(load_images("sample[:3]"))
    engine = start_engine(encoder, EngineSettings(tmp_path, runtime="onnx"))
    assert row_cosines(engine.network(pixels), encoder.embed_prepared(pixels)).min() >= 0.9999
