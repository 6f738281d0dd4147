import shutil
import socket

import numpy as np
import pytest
import typer

from encoderguard import load_encoder, load_images
from tests.harness.processes import free_port
from tests.harness.samples import encode, random_images, write_files
from workbench.cli import commands


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return [path]
    return [p for name, sub in command.commands.items() for p in leaves(sub, (*path, name))]


@pytest.mark.parametrize("path", leaves(typer.main.get_command(commands)), ids=" ".join)
def test_help_has_an_example_and_json(cli, path):
    text = cli.text(*path, "--help")
    assert f"encoderguard {' '.join(path)}" in text.partition("Example:")[2]
    assert "--json" in text


def test_train_embed_evaluate_and_compare(cli, tmp_path):
    trained = cli.json("train", "sample[:64]", "--out", "encoder", "--epochs", 1)
    assert trained["identity"] == load_encoder("encoder").identity
    assert not (tmp_path / "encoder/checkpoint.pt").exists()

    cli.text("embed", "encoder", "sample[:50]", "--out", "rows.npy")
    expected = load_encoder("encoder").embed(load_images("sample[:50]"))
    assert np.array_equal(np.load("rows.npy"), expected)

    scores = cli.json("evaluate", "encoder", "--train", "sample[:500]", "--test", "sample[-200:]")
    assert scores.keys() == {"linear_probe", "knn"}
    assert all(40 < score < 100 for score in scores.values())

    for sides in (["rows.npy", "rows.npy"], ["encoder", "rows.npy", "--data", "sample[:50]"]):
        same = cli.json("compare", *sides)
        ones = ("cosine", "l2_score", "mutual_information_score", "cka", "procrustes")
        assert [same[key] for key in ones] == pytest.approx([1] * 5, abs=1e-4)
        assert [same[key] for key in ("l1", "l2", "linf")] == [0, 0, 0]
    assert "Linear CKA" in cli.text("compare", "rows.npy", "rows.npy")


def test_nothing_is_overwritten_without_force(cli, bundle, tmp_path):
    write_files(tmp_path, {"rows.npy": b"precious", "encoder/model.safetensors": b"precious"})
    embed = ["embed", bundle, "sample[:5]", "--out", "rows.npy"]
    train = ["train", "sample[:8]", "--epochs", 1, "--out", "encoder"]
    for command, path in ((embed, "rows.npy"), (train, "encoder/model.safetensors")):
        assert "--force" in cli.refusal(*command)
        assert (tmp_path / path).read_bytes() == b"precious"
        cli.text(*command, "--force")
        assert (tmp_path / path).read_bytes() != b"precious"


@pytest.mark.parametrize("command", ["train", "import", "launder"])
def test_a_bundle_written_over_a_classifier_is_no_classifier(
    cli, classifier_folder, other_bundle, tmp_path, command
):
    arguments = {
        "train": ["sample[:8]", "--epochs", 1],
        "import": [other_bundle],
        "launder": [other_bundle, "--shuffle"],
    }
    shutil.copytree(classifier_folder, tmp_path / "out")
    cli.text(command, *arguments[command], "--out", "out", "--force")
    assert "out is no classifier" in cli.refusal("evaluate", "out", "--test", "sample[:8]")


def test_a_classifier_that_needs_no_checkpoint_deletes_none(cli, bundle, tmp_path):
    write_files(tmp_path, {"out/checkpoint.pt": b"precious"})
    cli.text("classifier", bundle, "sample[:100]", "--out", "out")
    assert (tmp_path / "out/checkpoint.pt").read_bytes() == b"precious"


def test_bad_data_is_named_by_every_command_that_reads_it(cli, bundle, tmp_path):
    (tmp_path / "empty").mkdir()
    files = {f"{n % 2}/{n}.png": encode(image) for n, image in enumerate(random_images(4))}
    write_files(tmp_path / "damaged", files | {"0/cat.png": files["0/0.png"][:70]})
    for data, cause in (
        ("empty", "empty is empty"),
        ("damaged", "0/cat.png in damaged is a corrupt"),
    ):
        for command in (
            ["train", data, "--out", "encoder"],
            ["embed", bundle, data, "--out", "rows.npy"],
            ["evaluate", bundle, "--train", data, "--test", data],
            ["compare", bundle, bundle, "--data", data],
            ["infer", bundle, "--members", data, "--held-out", "sample[:30]"],
            ["enrol", data, "--out", "e", "--url", f"http://127.0.0.1:{free_port()}", "--key", "k"],
            ["demo", "--data", data],
        ):
            assert cause in cli.refusal(*command)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["damaged", "empty"]


def test_a_broken_encoder_is_named_by_every_command_that_loads_it(cli, bundle, broken_bundle):
    broken, cause = broken_bundle
    for command in (
        ["embed", broken, "sample[:1]", "--out", "rows.npy"],
        ["evaluate", broken, "--train", "sample[:50]", "--test", "sample[:50]"],
        ["compare", bundle, broken],
        ["infer", broken, "--members", "sample[:30]", "--held-out", "sample[30:60]"],
        ["serve", "--encoder", broken, "--port", 0],
    ):
        message = cli.refusal(*command)
        assert f"{broken} returns" in message
        assert cause in message


def test_a_port_in_use_is_named(cli, bundle, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in cli.refusal(
            "arbitrator", "serve", "--port", port
        )
        monkeypatch.setenv("ENCODERGUARD_PORT", str(port))
        monkeypatch.setenv("ENCODERGUARD_ENCODER", str(bundle))
        assert f"Port {port} on 127.0.0.1 is in use" in cli.refusal("serve")


def test_other_mistakes_get_one_line(cli, bundle, tmp_path):
    write_files(tmp_path, {"file": b"", "ledger/ledger.sqlite": b"not a database at all"})
    train = ["train", "sample[:8]", "--out"]
    for command, cause in [
        (["train"], "Missing argument"),
        (["trian"], "No such command"),
        ([*train, "e", "--epochs", "many"], "--epochs"),
        ([*train, "e", "--device", "tpu"], "Unknown device"),
        ([*train, "e", "--learning-rate", "nan"], "learning rate"),
        ([*train, "e", "--arch", "test_vit", "--input-size", 3], "does not run on 3×3"),
        ([*train, "file/e"], "is a file, where a folder is needed"),
        (["train", "sample[:1]", "--out", "e"], "at least 2 images"),
        (["train", "no\nsuch", "--out", "e"], "No file or folder matches no such"),
        (["compare", "a.npy", bundle], "Give --data"),
        (["compare", "a.npy", "b.npy"], "Cannot read a.npy"),
        (["compare", bundle, bundle, "--url", "http://127.0.0.1:1"], "needs --key"),
        (["keys", "list", "--state", "ledger"], "not a database"),
        (["keys", "list", "--redis", "nonsense"], "redis://HOST"),
        (["keys", "list", "--redis", f"redis://127.0.0.1:{free_port()}"], "Cannot use Redis"),
        (["demo", "--data", "sample[:50]"], "at least 200 distinct images"),
    ]:
        assert cause in cli.refusal(*command)
