"""Small ONNX files, as users export them."""

import warnings

import torch
from onnx import helper

from tests.harness.samples import LINEAR_WEIGHTS, onnx_bundle


def export(forward, shape=(1, 3, 32, 32), dtype=torch.float32, *, free_axes=(0,), opset=17):
    """Write a module or a function of images to `model.onnx`, and return that name.

    This uses torch's tracing exporter, since the newer one takes seconds for each model.
    """
    model = forward
    if not isinstance(model, torch.nn.Module):
        model = torch.nn.Module()
        model.forward = forward
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (torch.zeros(shape, dtype=dtype),),
            "model.onnx",
            dynamo=False,
            opset_version=opset,
            input_names=["images"],
            dynamic_axes={"images": {axis: f"axis{axis}" for axis in free_axes}},
        )
    return "model.onnx"


def batch_dependent_bundle(folder):
    """Write a bundle that adds the mean of the batch's linear embeddings to each of them."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["rows"]),
        helper.make_node("ReduceMean", ["rows"], ["mean"], axes=[0]),
        helper.make_node("Add", ["rows", "mean"], ["y"]),
    ]
    return onnx_bundle(folder, nodes, {"w": LINEAR_WEIGHTS})
