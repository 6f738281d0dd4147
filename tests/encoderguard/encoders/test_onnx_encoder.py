import numpy as np
import pytest

from encoderguard import compare, load_encoder, load_images, save_bundle
from encoderguard.errors import EncoderError
from tests.harness.onnx_models import batch_dependent_bundle
from tests.harness.samples import LINEAR_WEIGHTS, linear_onnx_bundle, random_images


@pytest.mark.parametrize("batch", ["any", 1, 3])
def test_an_onnx_encoder_computes_the_graph_whatever_batch_size_was_exported(tmp_path, batch):
    images = random_images(7, 4, 4)
    encoder = load_encoder(linear_onnx_bundle(tmp_path, batch))
    expected = images.transpose(0, 3, 1, 2).reshape(7, 48) / 255 @ LINEAR_WEIGHTS
    np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
    save_bundle(encoder, tmp_path / "again")
    assert load_encoder(tmp_path / "again").identity == encoder.identity


def test_an_onnx_encoder_can_be_compared_without_an_untrained_copy(tmp_path):
    encoder = load_encoder(linear_onnx_bundle(tmp_path, "any"))
    similarity = compare(encoder, encoder, load_images("sample[:100]"))
    assert similarity.mutual_information_score == pytest.approx(1)


def test_external_data_is_refused(tmp_path):
    linear_onnx_bundle(tmp_path, "any", save_as_external_data=True, size_threshold=0)
    with pytest.raises(EncoderError, match="external_data=False"):
        load_encoder(tmp_path)


def test_a_stored_bundle_that_depends_on_its_batch_warns_and_keeps_its_answers(
    cli, tmp_path, caplog
):
    images, old = random_images(3, 4, 4), batch_dependent_bundle(tmp_path / "old")
    rows = images.transpose(0, 3, 1, 2).reshape(3, 48) / 255 @ LINEAR_WEIGHTS
    np.testing.assert_allclose(load_encoder(old).embed(images), rows + rows.mean(0), atol=1e-5)
    assert "`encoderguard import BUNDLE --out NEW`" in caplog.text
    cli.json("import", old, "--out", "new")
    np.testing.assert_allclose(load_encoder("new").embed(images), 2 * rows, atol=1e-5)
