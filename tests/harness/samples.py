"""Small images and encoders."""

import io
import json
import shutil
import tempfile

import numpy as np
import onnx
import safetensors.torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from encoderguard import ImageSet, Schedule, load_encoder, load_images, save_bundle, train_simclr
from encoderguard.encoders.networks import seeded_initialisation


def random_images(count, height=8, width=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), dtype=np.uint8)


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def pixels_of(images):
    return np.stack(list(images))


def untrained(architecture="tiny", size=28, seed=0):
    images = ImageSet.from_array(random_images(2, size, size))
    return train_simclr(images, Schedule(0), architecture=architecture, seed=seed)


def altered_bundle(bundle, folder, change):
    """A copy of a bundle, with `change` applied to its dictionary of tensors."""
    shutil.copytree(bundle, folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder


def photos(sizes):
    """Colour pictures with edges and grain, from three of the sample's images each."""
    greys, random = iter(load_images("sample[:60]")), np.random.default_rng(0)
    pictures = []
    for size in sizes:
        small = np.dstack([next(greys)[..., 0] for _ in range(3)])
        smooth = np.asarray(Image.fromarray(small).resize(size), dtype=int)
        grain = random.integers(-12, 13, smooth.shape)
        pictures.append(Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)))
    return pictures


def onnx_bundle(folder, nodes, weights, *, size=4, dimension=5, batch="any", opsets=(), **saving):
    """Write an ONNX bundle whose graph leads from `x` to `y`."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, size, size])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, dimension])],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()],
    )
    imports = [helper.make_opsetid(*opset) for opset in [("", 17), *opsets]]
    folder.mkdir(exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=imports),
        folder / "model.onnx",
        **saving,
    )
    preprocessing = {"input_size": size, "resize": size, "mean": [0, 0, 0], "std": [1, 1, 1]}
    spec = {"format_version": 1, "library": "onnx", "architecture": "mine", "pooling": "none"}
    spec |= {"dimension": dimension, "preprocessing": preprocessing}
    (folder / "encoder.json").write_text(json.dumps(spec))
    return folder


LINEAR_WEIGHTS = np.random.default_rng(0).normal(size=(48, 5)).astype(np.float32)
LINEAR_NODES = [
    helper.make_node("Flatten", ["x"], ["f"]),
    helper.make_node("MatMul", ["f", "w"], ["y"]),
]


def linear_onnx_bundle(folder, batch="any", **saving):
    return onnx_bundle(folder, LINEAR_NODES, {"w": LINEAR_WEIGHTS}, batch=batch, **saving)


def redescribed(folder, **fields):
    """The bundle, with these fields of its description replaced."""
    path = folder / "encoder.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return folder


def vit_bundle(folder):
    """A very small transformers model."""
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, intermediate_size=32, image_size=16, patch_size=8)
    with tempfile.TemporaryDirectory() as published, seeded_initialisation(0):
        transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(published)
        transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(published)
        save_bundle(load_encoder(published), folder)
    return folder
