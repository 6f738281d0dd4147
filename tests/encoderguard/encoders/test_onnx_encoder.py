import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from encoderguard import compare, load_encoder, load_images, save_bundle
from encoderguard.errors import EncoderError
from tests.harness.samples import random_images

WEIGHTS = np.random.default_rng(0).normal(size=(48, 5)).astype(np.float32)


def write_bundle(folder, batch, **saving):
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, 4, 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, 5])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx", **saving)
    preprocessing = {"input_size": 4, "resize": 4, "mean": [0, 0, 0], "std": [1, 1, 1]}
    spec = {"format_version": 1, "library": "onnx", "architecture": "mine", "pooling": "none"}
    spec |= {"dimension": 5, "preprocessing": preprocessing}
    (folder / "encoder.json").write_text(json.dumps(spec))
    return folder


@pytest.mark.parametrize("batch", ["any", 1, 3])
def test_it_computes_the_graph_whatever_batch_size_was_exported(tmp_path, batch):
    images = random_images(7, 4, 4)
    encoder = load_encoder(write_bundle(tmp_path, batch))
    expected = images.transpose(0, 3, 1, 2).reshape(7, 48) / 255 @ WEIGHTS
    np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
    save_bundle(encoder, tmp_path / "again")
    assert load_encoder(tmp_path / "again").identity == encoder.identity


def test_it_can_be_compared_without_an_untrained_twin(tmp_path):
    encoder = load_encoder(write_bundle(tmp_path, "any"))
    similarity = compare(encoder, encoder, load_images("sample[:100]"))
    assert similarity.mutual_information_score == pytest.approx(1)


def test_external_data_is_refused(tmp_path):
    write_bundle(tmp_path, "any", save_as_external_data=True, size_threshold=0)
    with pytest.raises(EncoderError, match="external_data=False"):
        load_encoder(tmp_path)
