"""int8 for transformers, on one small block whose activations have outliers."""

import numpy as np
import onnx
import pytest
from onnx import helper

from encoderguard import ImageSet, load_encoder, load_images
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.fingerprint.mark import Mark
from service import factory
from service.engines import transformer_quantisation
from service.engines.engine import one_by_one, relative_distance
from service.engines.selection import start_engine
from service.engines.transformer_quantisation import is_transformer, quantise_transformer
from service.model_options import ModelOptions
from service.offer import Offer
from service.settings import EngineSettings
from tests.harness.samples import onnx_bundle, random_images

SIDE, WIDTH = 8, 48
IMAGES = random_images(24, SIDE, SIDE)


def block(folder, *, attends=True, batch="any"):
    """An encoder of four tokens. One channel is 100 times the others, and its weights are small."""
    random = np.random.default_rng(0)
    gains = np.ones(WIDTH)
    gains[5] = 100
    weights = {name: random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in ("q", "v", "out")}
    weights |= {name: weights[name] / gains[:, None] for name in ("q", "v")}
    weights |= {"gains": gains, "bias": random.normal(size=WIDTH)}
    weights = {name: values.astype(np.float32) for name, values in weights.items()}
    attention = [
        helper.make_node("MatMul", ["normed", "q"], ["queries"]),
        helper.make_node("Transpose", ["queries"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["queries", "keys"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "values"], ["mixed"]),
    ]
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["tokens"]),
        helper.make_node("LayerNormalization", ["tokens", "gains"], ["normed"]),
        helper.make_node("MatMul", ["normed", "v"], ["unbiased"]),
        helper.make_node("Add", ["bias", "unbiased"], ["values"]),
        *(attention if attends else [helper.make_node("Relu", ["values"], ["mixed"])]),
        helper.make_node("Transpose", ["out"], ["computed weights"]),
        helper.make_node("MatMul", ["mixed", "computed weights"], ["projected"]),
        helper.make_node("Flatten", ["projected"], ["y"]),
    ]
    weights["shape"] = np.array([-1, 4, WIDTH])
    return load_encoder(
        onnx_bundle(folder, nodes, weights, size=SIDE, dimension=4 * WIDTH, batch=batch)
    )


def error_in_int8(encoder, model):
    rows = OnnxNetwork(model, encoder.spec.preprocessing)(IMAGES[16:])
    return relative_distance(rows, encoder.embed(IMAGES[16:]))


def quantised(encoder):
    return quantise_transformer(encoder.weights(), IMAGES[:16], encoder.spec.preprocessing)


def test_every_projection_is_quantised_and_attention_is_not(tmp_path):
    graph = onnx.load_from_string(quantised(block(tmp_path / "block"))).graph
    operators = [node.op_type for node in graph.node]
    assert operators.count("DynamicQuantizeMatMul") == 3
    assert operators.count("MatMul") == 2
    assert {"q", "v"}.isdisjoint(weight.name for weight in graph.initializer)


def test_smoothing_removes_most_of_the_error_from_outliers(tmp_path, monkeypatch):
    encoder = block(tmp_path / "block")
    smoothed = error_in_int8(encoder, quantised(encoder))
    monkeypatch.setattr(transformer_quantisation, "_LEAST_RANGE_OF_MEDIAN", 1000)
    monkeypatch.setattr(transformer_quantisation, "_SMOOTHING", 1)  # All factors are now equal.
    assert smoothed < 0.03
    assert smoothed < error_in_int8(encoder, quantised(encoder)) / 5


@pytest.mark.parametrize("batch", ["any", 1, 4])
def test_an_answer_is_the_same_in_any_batch_and_on_any_cores(tmp_path, batch):
    encoder = block(tmp_path / "block", batch=batch)
    engine = start_engine(encoder, EngineSettings(tmp_path), ImageSet.from_array(IMAGES[:16]))
    alone = one_by_one(engine.all_core_network, IMAGES)
    assert relative_distance(engine.network(IMAGES), alone) < 1e-6


def test_networks_without_attention_or_with_a_fixed_batch_keep_static_int8(tmp_path):
    assert is_transformer(block(tmp_path / "transformer").weights())
    assert not is_transformer(block(tmp_path / "mlp", attends=False).weights())
    assert not is_transformer(block(tmp_path / "fixed", batch=4).weights())


def test_the_two_kinds_of_int8_have_different_revisions(tmp_path):
    settings, images = EngineSettings(tmp_path), ImageSet.from_array(IMAGES[:16])
    encoders = block(tmp_path / "transformer"), block(tmp_path / "mlp", attends=False)
    assert len({start_engine(each, settings, images).calibration for each in encoders}) == 2


def test_a_mark_of_version_1_keeps_the_fixed_scales_that_it_was_served_with(tmp_path):
    encoder = block(tmp_path / "transformer")
    np.save(photos := tmp_path / "photos.npy", IMAGES[:16])
    options = ModelOptions(encoder=encoder.name, precision="int8", calibration=str(photos))
    fixed = start_engine(
        block(tmp_path / "mlp", attends=False), EngineSettings(tmp_path), load_images(photos)
    )
    for version in (1, 2):
        mark = Mark.model_construct(format_version=version, encoder_identity=encoder.identity)
        engine = factory._load(options, Offer(mark=mark), tmp_path, None).engine_for(encoder)
        assert (engine.calibration == fixed.calibration) == (version == 1)
