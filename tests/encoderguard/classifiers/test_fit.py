import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from encoderguard import Schedule, fit_classifier, load_classifier, load_encoder, load_images
from encoderguard.classifiers.head import find_head
from encoderguard.evaluation import fit_probe
from tests.harness.samples import encode, linear_onnx_bundle, vit_bundle, write_files


@pytest.mark.parametrize("classes", [2, 10])
def test_the_head_gives_a_linear_probes_probabilities(bundle, classes):
    encoder, images = load_encoder(bundle), load_images("sample[:300]")
    images = images.select(np.flatnonzero(images.labels < classes))
    embeddings = encoder.embed(images)
    expected = fit_probe(embeddings, images.labels).predict_proba(embeddings)
    np.testing.assert_allclose(
        fit_classifier(encoder, images).classify(images), expected, atol=1e-4
    )


@pytest.mark.slow
def test_fine_tuning_beats_the_head_alone_and_leaves_the_encoder_as_it_was(classifier):
    encoder, test = classifier.encoder, load_images("sample[-1000:]")
    before = encoder.embed(test)
    tuned = fit_classifier(encoder, load_images("sample[:1000]"), Schedule(8, 64, 0.003))
    assert tuned.accuracy(test) > classifier.accuracy(test)
    assert np.array_equal(encoder.embed(test), before)


def test_a_transformers_model_is_fine_tuned_and_opens_again(cli, tmp_path):
    start = vit_bundle(tmp_path / "vit")
    cli.text("classifier", start, "sample[:40]", "--out", "c", "--epochs", 1)
    assert load_classifier("c").encoder.identity != load_encoder(start).identity


def test_folders_name_the_classes_and_a_zip_opens_too(cli, bundle):
    names, images = ["<b>coat", "=1+1", "sandale ouverte é"], load_images("sample[:200]")
    files = {
        f"{names[label]}/{n}.png": encode(images[n])
        for n, label in enumerate(images.labels)
        if label < 3
    }
    write_files(Path("photos"), files)
    command = ["classifier", bundle, "photos", "--out", "c"]
    assert cli.json(*command)["classes"] == names
    assert cli.json("evaluate", shutil.make_archive("c", "zip", ".", "c"), "--test", "photos") == {
        "accuracy": pytest.approx(100, abs=5)
    }
    assert "--force" in cli.refusal(*command)
    assert "the label '0', which the classifier lacks" in cli.refusal(
        "evaluate", "c", "--test", "sample[:50]"
    )


def test_parquet_names_the_classes_in_its_own_order(cli, bundle):
    images, names = load_images("sample[:40]"), ["truck", "crane", "unused", "crane"]
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    table = pa.table(
        {"img": [{"bytes": encode(image)} for image in images], "label": [3, 0, 1, 0] * 10},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    for part in range(2):
        pq.write_table(table[20 * part : 20 * part + 20], f"train-{part}.parquet")
    result = cli.json("classifier", bundle, "train-*.parquet[2:]", "--out", "c")
    assert result["classes"] == ["truck", "crane (1)", "crane (3)"]


def test_mistakes_in_fitting_or_evaluating_are_refused_and_write_nothing(
    cli, bundle, other_bundle, classifier_folder
):
    pixels = np.stack(list(load_images("sample[:10]")))
    np.save("bare.npy", pixels)
    np.savez("one.npz", images=pixels, labels=np.zeros(10, int))
    for arguments, cause in [
        ([bundle, "bare.npy"], "has no labels"),
        ([bundle, "one.npz"], "holds one class"),
        ([linear_onnx_bundle(Path("onnx")), "sample[:20]", "--fine-tune"], "cannot be fine-tuned"),
    ]:
        assert cause in cli.refusal("classifier", *arguments, "--out", "c")
    assert not Path("c").exists()
    assert "give --train" in cli.refusal("evaluate", bundle, "--test", "sample[:20]")
    shutil.copytree(other_bundle, "mixed")
    shutil.copy(classifier_folder / "classifier.json", "mixed")
    assert "for another encoder" in cli.refusal("evaluate", "mixed", "--test", "sample[:20]")


def test_labels_in_bytes_or_another_encoding_become_text(cli, bundle):
    pixels = np.stack(list(load_images("sample[:10]")))
    np.savez("bytes.npz", images=pixels, labels=np.array([b"cat", "é".encode()] * 5))
    np.savez("latin.npz", images=pixels, labels=np.array(["cat", "caf\udce9"] * 5))
    for name, classes in (("bytes", ["cat", "é"]), ("latin", ["caf\\udce9", "cat"])):
        assert cli.json("classifier", bundle, f"{name}.npz", "--out", name)["classes"] == classes


def test_only_a_head_beside_the_bundle_makes_a_classifier(cli, bundle, classifier_folder):
    shutil.copytree(bundle, "outer")
    shutil.copytree(classifier_folder, "outer/inner")
    write_files(Path("published"), {"classifier.json": b"{}", "config.json": b"{}"})
    assert find_head("outer") is None
    assert find_head(shutil.make_archive("outer", "zip", "outer")) is None
    assert find_head("published") is None
    assert find_head("outer/inner") is not None
