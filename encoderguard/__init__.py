"""EncoderGuard's library. The public API is what `__all__` lists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from encoderguard.api.embeddings_client import EmbeddingsClient
    from encoderguard.encoders.bundle import save_bundle
    from encoderguard.encoders.encoder import Encoder
    from encoderguard.encoders.loading import load_encoder
    from encoderguard.errors import EncoderGuardError
    from encoderguard.evaluation import evaluate
    from encoderguard.images.image_set import ImageSet
    from encoderguard.images.loading import load_images
    from encoderguard.similarity.comparison import compare
    from encoderguard.training.loop import Schedule
    from encoderguard.training.simclr import train_simclr

__all__ = [
    "EmbeddingsClient",
    "Encoder",
    "EncoderGuardError",
    "ImageSet",
    "Schedule",
    "compare",
    "evaluate",
    "load_encoder",
    "load_images",
    "save_bundle",
    "train_simclr",
]

# Imported on first use, so that `--help` and `keys` do not wait for torch.
_MODULES = {
    "EmbeddingsClient": "api.embeddings_client",
    "Encoder": "encoders.encoder",
    "EncoderGuardError": "errors",
    "ImageSet": "images.image_set",
    "Schedule": "training.loop",
    "compare": "similarity.comparison",
    "evaluate": "evaluation",
    "load_encoder": "encoders.loading",
    "load_images": "images.loading",
    "save_bundle": "encoders.bundle",
    "train_simclr": "training.simclr",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
