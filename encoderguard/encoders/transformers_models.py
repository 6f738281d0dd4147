"""Building and loading transformers' vision models, and the towers of its two-tower models.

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
from encoderguard.encoders.spec import EncoderSpec, TextSpec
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
_IMAGE_TOWERS = ("clip_vision_model", "siglip_vision_model")
TWO_TOWER_TYPES = ("clip", "siglip", *_IMAGE_TOWERS)
"""The model types of a two-tower model, and of its image tower if that is saved alone."""
NAFLEX_TYPES = ("siglip2", "siglip2_vision_model")
"""The model types of SigLIP 2's NaFlex, which is refused. Its other models are of type `siglip`."""


class _Pooled(nn.Module):
    """A transformers model that returns one vector for each image."""

    def __init__(self, model: Any, spec: EncoderSpec) -> None:
        super().__init__()
        self.model = model
        self.pooling = spec.pooling
        is_resized = (
            spec.architecture in _IMAGE_TOWERS
            and spec.preprocessing.input_size != model.config.image_size
        )
        self._options = {"interpolate_pos_encoding": True} if is_resized else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, return_dict=True, **self._options)
        if self.pooling == "projection":
            projected: Tensor = output.image_embeds
            return projected
        pooled: Tensor = (
            output.last_hidden_state[:, 0] if self.pooling == "cls" else output.pooler_output
        )
        return pooled.flatten(1)


class _PooledText(nn.Module):
    """A text tower that returns one vector for each text, in the space of the images."""

    def __init__(self, model: nn.Module, output: str) -> None:
        super().__init__()
        self.model = model
        self._output = output

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        output = self.model(input_ids=tokens, attention_mask=mask, return_dict=True)
        pooled: Tensor = output[self._output]
        return pooled


def _require_supported(model_type: str, *others: str) -> None:
    """Refuse a model type that is neither a supported vision model's nor one of `others`."""
    if model_type in NAFLEX_TYPES:
        raise EncoderError(
            "SigLIP 2's NaFlex models are not supported: they keep each image's aspect ratio, and "
            "an encoder takes squares of one size. Use a SigLIP 2 of a fixed resolution, such as "
            "google/siglip2-base-patch16-224."
        )
    if model_type not in (supported := (*POOLING_BY_MODEL_TYPE, *others)):
        raise EncoderError(
            f"The transformers model type {model_type!r} is not supported. "
            f"Use one of {', '.join(supported)}, or an ONNX bundle."
        )


def configuration(model_type: str, fields: Mapping[str, Any]) -> Any:
    """Return transformers' configuration of a model type, with defaults for the missing fields."""
    # These fields name code to fetch or run, which a stored model must not be able to choose.
    unsafe = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization")
    plain = {key: value for key, value in fields.items() if not key.startswith(unsafe)}
    return transformers.CONFIG_MAPPING[model_type].from_dict(plain)


def _class_and_configuration(spec: EncoderSpec) -> tuple[Any, Any]:
    _require_supported(spec.architecture, *_IMAGE_TOWERS)
    config = configuration(spec.architecture, spec.config or {})
    if (spec.architecture, spec.pooling) == ("clip_vision_model", "projection"):
        return transformers.CLIPVisionModelWithProjection, config
    if spec.pooling not in ("cls", "pooler"):
        raise EncoderError(f"Unknown pooling {spec.pooling!r}. Use 'cls' or 'pooler'.")
    return transformers.MODEL_MAPPING[type(config)], config


def build(spec: EncoderSpec) -> nn.Module:
    """Build the untrained transformers model that the spec describes, with its pooling."""
    model_class, config = _class_and_configuration(spec)
    return _Pooled(model_class(config), spec)


def load(spec: EncoderSpec, tensors: Mapping[str, Tensor], name: str, *, strict: bool) -> nn.Module:
    """Build the model that the spec describes, from weights under their published names.

    Unused weights other than a classifier's give a warning, or an error with `strict`.
    """
    if spec.head is not None:
        raise EncoderError(f"{name} has a head, which a transformers bundle cannot have.")
    optional = ("pooler.",) if spec.pooling == "cls" else ()
    with reported_as(EncoderError, f"Cannot load {name}"), quiet():
        model_class, config = _class_and_configuration(spec)
        model = _load_model(model_class, config, tensors, name, optional=optional, strict=strict)
    return _Pooled(model, spec)


def load_text_network(spec: TextSpec, tensors: Mapping[str, Tensor], name: str) -> nn.Module:
    """Build a network from N×T tokens and their attention mask, or None, to N×d embeddings."""
    with reported_as(EncoderError, f"Cannot load {name}"), quiet():
        model_class, output = (
            (transformers.CLIPTextModelWithProjection, "text_embeds")
            if spec.architecture == "clip_text_model"
            else (transformers.SiglipTextModel, "pooler_output")
        )
        config = configuration(spec.architecture, spec.config)
        return _PooledText(_load_model(model_class, config, tensors, name, strict=True), output)


def _load_model(
    model_class: Any,
    config: Any,
    tensors: Mapping[str, Tensor],
    name: str,
    *,
    optional: tuple[str, ...] = (),
    strict: bool,
) -> Any:
    """Load the weights into a new model. Only those that start with `optional` may be missing."""
    with seeded_initialisation(0):
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=dict(tensors),
            dtype=torch.float32,
            use_kernels=False,  # On a GPU it would fetch compiled code from Hugging Face.
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Reported below, with the weight's name.
        )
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
    return model


def published_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the current weights of the network's transformers model, under published names."""
    model: Any = next(part for part in network.modules() if isinstance(part, _Pooled)).model
    with temporary_folder() as folder, quiet():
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
    _require_supported(model_type, *TWO_TOWER_TYPES)
    settings = configuration(model_type, config)
    widths = getattr(settings, "hidden_sizes", None)
    return EncoderSpec(
        library="transformers",
        architecture=model_type,
        pooling=POOLING_BY_MODEL_TYPE[model_type],
        preprocessing=read_preprocessing(folder),
        dimension=widths[-1] if widths else settings.hidden_size,
        config=stored_config(config),
    )


def stored_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a saved configuration that a spec keeps: all but labels and the path."""
    return {key: config[key] for key in config.keys() - {"id2label", "label2id", "_name_or_path"}}


def read_preprocessing(folder: Path) -> Preprocessing:
    """Return the preprocessing that matches the image processor saved in the folder."""
    # A processor of both images and text saves its image processor inside its own file.
    if not any(
        (folder / f"{kind}_config.json").is_file() for kind in ("preprocessor", "processor")
    ):
        raise ValueError("it has no preprocessor_config.json; save the image processor there too")
    with quiet():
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
def quiet() -> Iterator[None]:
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
