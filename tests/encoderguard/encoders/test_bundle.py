import hashlib
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch

from encoderguard import EncoderGuardError, load_encoder, load_images, save_bundle
from encoderguard.errors import EncoderError
from tests.harness.arbitration import FIXTURES
from tests.harness.disks import contents_of, files_limited_to
from tests.harness.samples import (
    altered_bundle,
    linear_onnx_bundle,
    random_images,
    untrained,
    write_files,
)

IMAGES = random_images(3, 40, 50)


@pytest.mark.parametrize(
    ("architecture", "dimension", "stem"),
    [
        ("tiny", 128, 3),
        ("resnet18", 512, 7),
        ("resnet34-cifar", 512, 3),
        ("resnet50", 2048, 7),
        ("mobilenetv3_small_050", 1024, 3),
        ("test_vit", 64, 16),
    ],
)
def test_every_kind_of_architecture_is_saved_and_loaded_unchanged(
    tmp_path, architecture, dimension, stem
):
    encoder = untrained(architecture, size=32)
    save_bundle(encoder, tmp_path)
    loaded = load_encoder(tmp_path)
    convolutions = (m for m in loaded.network.modules() if isinstance(m, torch.nn.Conv2d))
    assert next(convolutions).kernel_size == (stem, stem)
    assert loaded.embed(IMAGES).shape == (3, dimension)
    assert np.array_equal(loaded.embed(IMAGES), encoder.embed(IMAGES))
    assert loaded.identity == encoder.identity


def test_the_identity_is_the_documented_hash(bundle):
    def canonical(value):
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()

    spec = json.loads((bundle / "encoder.json").read_text())
    content = canonical({key: value for key, value in spec.items() if value is not None})
    for name, array in sorted(safetensors.numpy.load_file(bundle / "model.safetensors").items()):
        content += canonical([name, str(array.dtype), array.shape]) + array.tobytes()
    assert load_encoder(bundle).identity == hashlib.sha256(content).hexdigest()


def test_a_frozen_bundle_of_version_4_keeps_its_identity_and_its_embeddings():
    encoder = load_encoder(FIXTURES / "bundle-4")
    expected = json.loads((FIXTURES / "bundle-4/expected.json").read_text())
    assert encoder.identity == expected["identity"]
    found = encoder.embed(load_images("sample[:2]"))
    np.testing.assert_allclose(found, expected["embeddings"], atol=1e-4)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_frozen_bundle_with_a_text_tower_keeps_its_identity_and_its_embeddings(kind):
    encoder = load_encoder(FIXTURES / f"bundle-4-text/{kind}.zip")
    expected = json.loads((FIXTURES / "bundle-4-text/expected.json").read_text())
    assert encoder.identity == expected[kind]["identity"]
    images, texts = encoder.embed(load_images("sample[:2]")), encoder.embed_texts(expected["texts"])
    np.testing.assert_allclose(images, expected[kind]["images"], atol=1e-4)
    np.testing.assert_allclose(texts, expected[kind]["texts"], atol=1e-4)


def test_a_zip_as_a_mac_makes_it_is_the_same_encoder(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "all/my encoder")
    shutil.copytree(bundle, tmp_path / "all/__MACOSX/my encoder")
    archive = shutil.make_archive(tmp_path / "encoder", "zip", tmp_path / "all")
    assert load_encoder(archive).identity == load_encoder(bundle).identity


def test_a_bundle_is_not_overwritten_unasked(bundle):
    with pytest.raises(EncoderGuardError, match="--force"):
        save_bundle(untrained(), bundle)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_encoder_over_a_classifier_leaves_no_head(classifier, tmp_path):
    classifier.save(tmp_path)
    save_bundle(untrained(), tmp_path, force=True)
    assert names_in(tmp_path) == ["encoder.json", "model.safetensors"]


def test_a_bundle_over_one_of_another_kind_leaves_no_old_weights(tmp_path):
    onnx = load_encoder(linear_onnx_bundle(tmp_path / "onnx"))
    save_bundle(untrained(), folder := tmp_path / "bundle")
    save_bundle(onnx, folder, force=True)
    assert names_in(folder) == ["encoder.json", "model.onnx"]
    save_bundle(untrained(), folder, force=True)
    assert names_in(folder) == ["encoder.json", "model.safetensors"]


def test_a_users_own_files_stay_even_if_they_have_a_bundles_names(bundle, tmp_path):
    own = {"model.onnx": b"my export", "classifier.json": b'{"classes": 2}', "notes.txt": b"mine"}
    write_files(folder := shutil.copytree(bundle, tmp_path / "bundle"), own)
    save_bundle(untrained(), folder, force=True)
    assert contents_of(folder).items() >= own.items()


def test_a_head_without_its_bundle_is_not_deleted_unasked(classifier, tmp_path):
    classifier.head.write(tmp_path / "classifier.json")
    with pytest.raises(EncoderGuardError, match=r"classifier\.json exists"):
        save_bundle(untrained(), tmp_path)


def test_a_failed_save_leaves_the_old_classifier_whole(classifier, tmp_path):
    classifier.save(tmp_path)
    before, encoder = contents_of(tmp_path), untrained()
    with files_limited_to(1000), pytest.raises(EncoderGuardError, match=r"model\.safetensors"):
        save_bundle(encoder, tmp_path, force=True)
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.pop("backbone.3.weight"), "missing weight.*backbone.3.weight"),
        (lambda t: t.update(extra=torch.zeros(1)), "unexpected weight.*extra"),
        (lambda t: t.update({"backbone.1.bias": torch.zeros(2)}), "misshapen.*backbone.1.bias"),
    ],
)
def test_weights_must_fit_exactly(bundle, tmp_path, change, cause):
    with pytest.raises(EncoderError, match=cause):
        load_encoder(altered_bundle(bundle, tmp_path / "changed", change))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format_version": 99, "novelty": 1}, "format version 99.*Upgrade"),
        ({"dimension": 64}, "says dimension 64"),
        ({"dimension": "many"}, "dimension: Input should be"),
        ({"architecture": "huge"}, "no architecture 'huge'"),
        ({"library": "timm", "architecture": "local-dir:weights"}, "has no architecture"),
        ({"library": "transformers", "architecture": "bert"}, "not supported"),
        ({"library": "onnx"}, "has no model.onnx"),
    ],
)
def test_a_wrong_description_is_explained(bundle, tmp_path, fields, cause):
    path = shutil.copytree(bundle, tmp_path / "changed") / "encoder.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    with pytest.raises(EncoderError, match=cause):
        load_encoder(path.parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_description_saved_on_windows_is_the_same(bundle, tmp_path, encoding):
    path = shutil.copytree(bundle, tmp_path / "edited") / "encoder.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_encoder(path.parent).identity == load_encoder(bundle).identity


def test_a_path_that_holds_no_encoder_is_explained(bundle, tmp_path):
    (shutil.copytree(bundle, tmp_path / "cut") / "model.safetensors").write_bytes(b"12345")
    (tmp_path / "empty").mkdir()
    causes = {
        "missing": "There is no encoder",
        "empty": "has no encoder.json",
        "cut": "damaged",
        "cut/model.safetensors": "is not an encoder",
    }
    for name, cause in causes.items():
        with pytest.raises(EncoderError, match=cause):
            load_encoder(tmp_path / name)
