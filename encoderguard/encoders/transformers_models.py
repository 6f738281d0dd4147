"""Building and loading the vision models of the transformers library.

Their weights keep the names that they were published under. transformers renames a model's
layers between releases and maps published names when it loads, so only those stay readable.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from encoderguard.encoders.networks import require_no_faults, seeded_initialisation
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.temporary import temporary_folder

logger = logging.getLogger(__name__)

# The weights that a published model may have beside its backbone without a warning.
_EXPECTED_EXTRAS = re.compile(r"classifier|pooler|mask_token")
# How each model type gives one vector: its class token, or its own pooled output.
POOLING_BY_MODEL_TYPE = {
    "convnext": "pooler",
    "convnextv2": "pooler",
    "deit": "cls",
    "dinov2": "cls",
    "dinov2_with_registers": "cls",
    "resnet": "pooler",
    "swin": "pooler",
    "vit": "cls",
    "vit_msn": "cls",
}


class _Pooled(nn.Module):
    """A transformers model that returns one vector for each image."""

    def __init__(self, model: nn.Module, pooling: str) -> None:
        super().__init__()
        if pooling not in ("cls", "pooler"):
            raise EncoderError(f"Unknown pooling {pooling!r}. Use 'cls' or 'pooler'.")
        self.model = model
        self.pooling = pooling

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, return_dict=True)
        pooled: Tensor = (
            output.last_hidden_state[:, 0] if self.pooling == "cls" else output.pooler_output
        )
        return pooled.flatten(1)


def _configuration(model_type: str, fields: Mapping[str, Any]) -> Any:
    if model_type not in POOLING_BY_MODEL_TYPE:
        raise EncoderError(
            f"The transformers model type {model_type!r} is not supported. "
            f"Use one of {', '.join(POOLING_BY_MODEL_TYPE)}, or an ONNX bundle."
        )
    # These fields name code to fetch or run, which a stored model must not be able to choose.
    unsafe = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization")
    plain = {key: value for key, value in fields.items() if not key.startswith(unsafe)}
    return transformers.CONFIG_MAPPING[model_type].from_dict(plain)


def _model_class(config: Any) -> Any:
    return transformers.MODEL_MAPPING[type(config)]


def build(spec: EncoderSpec) -> nn.Module:
    """Build the untrained transformers model that the spec describes, with its pooling."""
    config = _configuration(spec.architecture, spec.config or {})
    return _Pooled(_model_class(config)(config), spec.pooling)


def load(spec: EncoderSpec, tensors: Mapping[str, Tensor], name: str, *, strict: bool) -> nn.Module:
    """Build the model that the spec describes, from weights under their published names.

    Unused weights other than a classifier's give a warning, or an error with `strict`.
    """
    if spec.head is not None:
        raise EncoderError(f"{name} has a head, which a transformers bundle cannot have.")
    with reported_as(EncoderError, f"Cannot load {name}"), _quiet(), seeded_initialisation(0):
        config = _configuration(spec.architecture, spec.config or {})
        model, report = _model_class(config).from_pretrained(
            None,
            config=config,
            state_dict=dict(tensors),
            dtype=torch.float32,
            use_kernels=False,  # On a GPU it would fetch compiled code from Hugging Face.
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Reported below, with the weight's name.
        )
    optional = ("pooler.",) if spec.pooling == "cls" else ()
    unused = {key for key in report["unexpected_keys"] if not _EXPECTED_EXTRAS.search(key)}
    require_no_faults(
        name,
        missing={key for key in report["missing_keys"] if not key.startswith(optional)},
        misshapen={key for key, *_ in report["mismatched_keys"]},
        unexpected=unused if strict else set(),
    )
    if unused:
        logger.warning(
            "%s has weights that are not used, such as %s. If they are a projection head, "
            "keep it with `encoderguard import`.",
            name,
            min(unused),
        )
    return _Pooled(model, spec.pooling)


def published_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the current weights of the network's transformers model, under published names."""
    model: Any = next(part for part in network.modules() if isinstance(part, _Pooled)).model
    with temporary_folder() as folder, _quiet():
        # safetensors takes no channels-last tensors.
        model.to(memory_format=torch.contiguous_format).save_pretrained(folder)
        return {
            key: tensor
            for shard in Path(folder).glob("*.safetensors")
            for key, tensor in safetensors.torch.load(shard.read_bytes()).items()
        }


def read_spec(folder: Path, config: Mapping[str, Any]) -> EncoderSpec:
    """Return the spec of a `save_pretrained` folder, whose `config.json` holds `config`."""
    model_type = config["model_type"]
    settings = _configuration(model_type, config)
    widths = getattr(settings, "hidden_sizes", None)
    return EncoderSpec(
        library="transformers",
        architecture=model_type,
        pooling=POOLING_BY_MODEL_TYPE[model_type],
        preprocessing=read_preprocessing(folder),
        dimension=widths[-1] if widths else settings.hidden_size,
        config={
            key: config[key] for key in config.keys() - {"id2label", "label2id", "_name_or_path"}
        },
    )


def read_preprocessing(folder: Path) -> Preprocessing:
    """Return the preprocessing that matches the image processor saved in the folder."""
    if not (folder / "preprocessor_config.json").is_file():
        raise ValueError("it has no preprocessor_config.json; save the image processor there too")
    with _quiet():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    settings = processor.to_dict()
    squash = not settings["size"].get("shortest_edge")
    size = resize = _side(settings["size"])
    if settings.get("do_center_crop"):
        size = _side(settings["crop_size"])
    elif settings.get("crop_pct") and not squash:
        # ConvNeXt's processor crops below 384 pixels, and squashes from there on.
        squash = size >= 384
        resize = size if squash else int(size / settings["crop_pct"])
    normalised = settings.get("do_normalize", False)
    # An encoder always divides by 255 first, so any other scale goes into the mean and std.
    scale = round(255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1), 9)
    return Preprocessing(
        input_size=size,
        resize=resize,
        resize_mode="squash" if squash else "shorter_side",
        interpolation=Image.Resampling(settings["resample"]).name.lower(),
        crop_rounding="down",
        mean=[mean / scale for mean in (settings["image_mean"] if normalised else [0] * 3)],
        std=[std / scale for std in (settings["image_std"] if normalised else [1] * 3)],
    )


def _side(size: Mapping[str, int]) -> int:
    if size.get("height") != size.get("width"):
        raise ValueError("its image processor makes images that are not square")
    return size.get("shortest_edge") or size["height"]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' loading bar and its table of the classifier's unused weights."""
    output = transformers.utils.logging
    verbosity, had_bars = output.get_verbosity(), output.is_progress_bar_enabled()
    output.set_verbosity_error()
    output.disable_progress_bar()
    try:
        yield
    finally:
        output.set_verbosity(verbosity)
        if had_bars:
            output.enable_progress_bar()
