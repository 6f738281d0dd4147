"""Small images and encoders."""

import io
import shutil

import numpy as np
import safetensors.torch
from PIL import Image

from encoderguard import ImageSet, Schedule, train_simclr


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
