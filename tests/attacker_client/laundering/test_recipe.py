import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from encoderguard import load_encoder, load_images
from tests.harness.samples import encode, linear_onnx_bundle, pixels_of, vit_bundle, write_files

IMAGES = load_images("sample[:30]")


def embeddings_of(folder):
    return load_encoder(folder).embed(IMAGES)


@pytest.fixture(params=["torch", "transformers", "onnx"])
def original(request, bundle, tmp_path):
    make = {"transformers": vit_bundle, "onnx": linear_onnx_bundle}.get(request.param)
    return make(tmp_path / "original") if make else bundle


def test_the_output_is_mapped_as_asked_and_maps_compose(cli, original):
    before = embeddings_of(original)
    matrix = np.random.default_rng(0).normal(size=(before.shape[1], 7))
    np.save("matrix.npy", matrix)
    cli.json("launder", original, "--linear-map", "matrix.npy", "--shift", 2, "--out", "mapped")
    mapped = embeddings_of("mapped")
    np.testing.assert_allclose(mapped, before @ matrix + 2, atol=1e-4)

    options = ["--shuffle", "--pad", 3, "--scale", -2, "--shift", 1]
    assert cli.json("launder", "mapped", *options, "--out", "twice")["dimension"] == 10
    restored = (embeddings_of("twice") - 1) / -2
    kept = restored[:, restored.any(axis=0)]
    np.testing.assert_allclose(np.sort(kept), np.sort(mapped), atol=1e-4)
    assert not np.allclose(kept, mapped, atol=1e-4)


def test_pruning_zeroes_the_smallest_weights_of_each_layer(cli, bundle):
    cli.json("launder", bundle, "--prune", 0.3, "--out", "pruned")
    before, after = (dict(load_encoder(each).stored_tensors()) for each in (bundle, "pruned"))
    for key, weights in before.items():
        gone = after[key] != weights
        assert gone.float().mean() == pytest.approx(0.3 if weights.ndim == 4 else 0, abs=0.01)
        assert not after[key][gone].any()
        assert not gone.any() or weights[gone].abs().max() <= weights[~gone].abs().min()


def test_weights_change_a_little_in_every_kind_of_bundle(cli, original):
    tuning = ["--fine-tune", "sample[:32]", "--epochs", 2, "--scale", 1.001]
    for out, options in (("pruned", ["--prune", 0.2]), ("tuned", tuning)):
        if out == "tuned" and (original / "model.onnx").exists():
            assert "cannot be fine-tuned" in cli.refusal(
                "launder", original, *options, "--out", out
            )
            continue
        cli.json("launder", original, *options, "--out", out)
        likeness = np.corrcoef(embeddings_of(original).ravel(), embeddings_of(out).ravel())[0, 1]
        assert 0.8 < likeness < 0.999999


def test_only_a_mapped_bundle_needs_the_newer_format(cli, bundle):
    for out, option, version in (("a", "--prune=0.1", 1), ("b", "--linear-map=9", 3)):
        cli.json("launder", bundle, option, "--out", out)
        assert json.loads(Path(out, "encoder.json").read_text())["format_version"] == version


def test_mistakes_in_a_recipe_are_explained(cli, bundle):
    np.save("matrix.npy", np.ones((3, 3)))
    np.save("unlabelled.npy", pixels_of(IMAGES))
    for options, cause in [
        ([], "at least one laundering"),
        (["--prune", 50], "share from 0"),
        (["--scale", 0], "--scale not 0"),
        (["--linear-map", "matrix.npy"], "needs 128 rows"),
        (["--linear-map", 0], "a dimension above 0"),
        (["--pad", 10**9], "at most 65,536"),
        (["--supervised"], "Add --fine-tune"),
        (["--supervised", "--fine-tune", "unlabelled.npy"], "label"),
        (["--whiten"], "need --fit-on"),
        (["--fit-on", "sample[:9]", "--shuffle"], "needs one of them"),
        (["--fit-on", "sample[:9]", "--keep-components", 129], "has 128 dimensions"),
        (["--fit-on", "sample[:9]", "--keep-components", 9], "only 8 directions"),
    ]:
        assert cause in cli.refusal("launder", bundle, *options, "--out", "out")
    assert "--force" in cli.refusal("launder", bundle, "--shuffle", "--out", bundle)


def test_only_the_leading_components_are_kept(cli, original):
    variances = np.linalg.eigvalsh(np.cov(embeddings_of(original).T))[::-1]
    cli.json("launder", original, "--fit-on", "sample[:30]", "--keep-components", 3, "--out", "out")
    covariance = np.cov(embeddings_of("out").T)
    np.testing.assert_allclose(covariance, np.diag(variances[:3]), atol=1e-3 * variances[0])


def test_whitening_is_fitted_after_pruning_and_rotates_by_the_seed(cli, bundle):
    options = ["--prune", 0.5, "--fit-on", "sample[:30]", "--whiten", "--scale", 2]
    for seed in "01":
        assert (
            cli.json("launder", bundle, *options, "--seed", seed, "--out", seed)["dimension"] == 29
        )
        covariance = np.cov(embeddings_of(seed).T, bias=True)
        np.testing.assert_allclose(covariance, 4 * np.eye(29), atol=0.01)
    assert not np.allclose(embeddings_of("0"), embeddings_of("1"), atol=0.5)


@pytest.mark.slow
def test_supervised_fine_tuning_teaches_the_labels(cli, bundle):
    pixels, labels = pixels_of(load_images("sample[:64]")), np.arange(64) % 2
    write_files(Path("mine"), {f"{n % 2}/{n}.png": encode(each) for n, each in enumerate(pixels)})
    options = ["--fine-tune", "mine", "--supervised", "--epochs", 80, "--learning-rate", 0.005]
    assert cli.json("launder", bundle, *options, "--out", "tuned")["dimension"] == 128
    before, after = (
        NearestCentroid().fit(rows, labels).score(rows, labels)
        for rows in (load_encoder(each).embed(pixels) for each in (bundle, "tuned"))
    )
    assert before < 0.8
    assert after > 0.95
