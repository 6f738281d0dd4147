"""The rewrites of an ONNX graph, on small graphs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.images.preprocessing import Preprocessing
from service.engines import quantisation
from service.engines.engine import relative_distance
from service.engines.fast_resize import prepare_quickly
from service.engines.int8_stem import rewrite_stem
from service.engines.winograd import rewrite_convolutions
from tests.harness.samples import photos, random_images


class Graph:
    def __init__(self):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

    def add(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, source, inputs, outputs, kernel=3, bias=True, **attributes):
        shapes = [(outputs, inputs // attributes.get("group", 1), kernel, kernel), (outputs,)]
        for shape in shapes[: 1 + bias]:
            values = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
            self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        names = [weight.name for weight in self.weights[-1 - bias :]]
        return self.add("Conv", source, *names, **{"pads": [kernel // 2] * 4, **attributes})

    def model(self, side):
        images = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, side, side])
        rows = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", [images], [rows], self.weights)
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def run(model, images):
    return OnnxNetwork(model, Preprocessing.square(images.shape[1]))(images)


@pytest.mark.parametrize("side", [7, 8, 13, 14])
def test_winograd_gives_every_pixel_of_every_image_as_before(side):
    graph = Graph()
    stem = graph.add("Relu", graph.conv("x", 3, 64))
    inner = graph.conv(graph.add("Relu", graph.conv(stem, 64, 256)), 256, 64, bias=False)
    block = graph.add("Relu", graph.add("Add", inner, stem))
    shifted = graph.add("Add", block, graph.add("GlobalAveragePool", block))
    kept = graph.conv(graph.conv(shifted, 64, 64, group=2), 64, 64, dilations=[2, 2], pads=[2] * 4)
    graph.add("Flatten", graph.conv(graph.conv(kept, 64, 64), 64, 64, strides=[2, 2]))
    rewritten = rewrite_convolutions(graph.model(side))
    operators = [node.op_type for node in onnx.load_from_string(rewritten).graph.node]
    assert operators.count("Conv") == 4
    for images in (random_images(1, side, side), random_images(3, side, side)):
        assert relative_distance(run(rewritten, images), run(graph.model(side), images)) < 1e-5


def test_winograd_leaves_a_narrow_network_alone():
    graph = Graph()
    graph.conv(graph.conv("x", 3, 16), 16, 16)
    assert rewrite_convolutions(graph.model(8)) is None


def test_winograd_rewrites_only_the_convolutions_that_are_wide_enough():
    graph = Graph()
    graph.add("Flatten", graph.conv(graph.conv(graph.conv("x", 3, 64), 64, 128), 128, 128))
    rewritten = onnx.load_from_string(rewrite_convolutions(graph.model(8), 128))
    assert [node.op_type for node in rewritten.graph.node].count("Conv") == 2


@pytest.mark.parametrize(
    ("side", "kernel", "stride", "is_rewritten"),
    [(32, 7, 2, True), (30, 7, 2, True), (31, 7, 2, False), (32, 7, 1, False), (32, 3, 2, False)],
)
def test_a_rewritten_int8_stem_gives_exactly_the_same_answers(side, kernel, stride, is_rewritten):
    graph = Graph()
    stem = graph.conv("x", 3, 16, kernel, strides=[stride] * 2)
    graph.add("Flatten", graph.conv(graph.add("Relu", stem), 16, 16))
    images = random_images(6, side, side)
    model = quantisation.quantise(graph.model(side), images[:4], Preprocessing.square(side))
    rewritten = rewrite_stem(model, side)
    assert (rewritten != model) == is_rewritten
    np.testing.assert_array_equal(run(rewritten, images), run(model, images))


@pytest.mark.parametrize("groups", [1, 4])
def test_corrected_biases_remove_most_of_int8s_mean_error(groups, monkeypatch):
    graph = Graph()
    features = graph.conv(graph.add("Relu", graph.conv("x", 3, 64)), 64, 32, group=groups)
    graph.add("Flatten", graph.add("GlobalAveragePool", features))
    exact, images = graph.model(32), random_images(16, 32, 32)

    def error():
        model = quantisation.quantise(exact, images[:8], Preprocessing.square(32))
        return relative_distance(run(model, images[8:]), run(exact, images[8:]))

    corrected = error()
    monkeypatch.setattr(quantisation, "_correct_biases", lambda *_: None)
    assert corrected < error() / 2


@pytest.mark.parametrize("mode", ["shorter_side", "squash"])
def test_quick_scaling_is_within_two_levels_of_pillows(mode):
    preprocessing = Preprocessing(input_size=56, resize=65, resize_mode=mode)
    for photo in map(np.asarray, photos([(301, 200), (150, 411), (9, 5), (70, 900)])):
        quick = prepare_quickly(preprocessing, photo).astype(int)
        differences = quick - preprocessing.prepare(photo)
        assert np.abs(differences).max() <= 2
        assert abs(differences.mean()) < 0.02
