"""EncoderGuard's library. The public API is what `__all__` lists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from encoderguard.api.embeddings_client import EmbeddingsClient
    from encoderguard.classifiers.classifier import Classifier, load_classifier
    from encoderguard.classifiers.fit import fit_classifier
    from encoderguard.encoders.bundle import save_bundle
    from encoderguard.encoders.encoder import Encoder
    from encoderguard.encoders.loader import load_encoder
    from encoderguard.errors import EncoderGuardError
    from encoderguard.evaluation import evaluate
    from encoderguard.fingerprint.library import RegistrationMarker, load_marker
    from encoderguard.images.image_set import ImageSet
    from encoderguard.images.loader import load_images
    from encoderguard.similarity.comparison import compare
    from encoderguard.training.loop import Schedule
    from encoderguard.training.simclr import train_simclr

__all__ = [
    "Classifier",
    "EmbeddingsClient",
    "Encoder",
    "EncoderGuardError",
    "ImageSet",
    "RegistrationMarker",
    "Schedule",
    "compare",
    "evaluate",
    "fit_classifier",
    "load_classifier",
    "load_encoder",
    "load_images",
    "load_marker",
    "save_bundle",
    "train_simclr",
]

# Each name is imported on first use, so that `--help` and `keys` do not wait for torch.
_MODULES = {
    "Classifier": "classifiers.classifier",
    "EmbeddingsClient": "api.embeddings_client",
    "Encoder": "encoders.encoder",
    "EncoderGuardError": "errors",
    "ImageSet": "images.image_set",
    "RegistrationMarker": "fingerprint.library",
    "Schedule": "training.loop",
    "compare": "similarity.comparison",
    "evaluate": "evaluation",
    "fit_classifier": "classifiers.fit",
    "load_classifier": "classifiers.classifier",
    "load_encoder": "encoders.loader",
    "load_images": "images.loader",
    "load_marker": "fingerprint.library",
    "save_bundle": "encoders.bundle",
    "train_simclr": "training.simclr",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
