"""Small images and encoders."""

import io
import shutil

import numpy as np
import safetensors.torch
from PIL import Image

from encoderguard import ImageSet, Schedule, load_images, train_simclr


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
