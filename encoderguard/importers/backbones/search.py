"""Finding the backbone among a checkpoint's tensors."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from encoderguard.encoders import timm_models
from encoderguard.encoders.architectures import ARCHITECTURES
from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.backbone import OTHER_ARCHITECTURE, Backbone
from encoderguard.importers.backbones.named_architectures import NamedArchitecture, NamedBackbone
from encoderguard.importers.backbones.resnets import RESNET_KEY, ResNet
from encoderguard.importers.backbones.vits import VIT_KEY, Vit, named_vit
from encoderguard.importers.choices import Choices
from encoderguard.importers.state_dicts import Checkpoint, Tensors, without_wrappers

# The names of a second copy of a backbone or of a decoder, which a method's evaluation leaves out.
_SECOND_COPY = re.compile(r"momentum|encoder_k|key_encoder|student|target|decoder|(\b|_)ema(\b|_)")
# The names of a training method's own state and layers, which are no sign of another architecture.
_TRAINING_STATE = re.compile(r"queue|center|decoder|mask_token")


@dataclass(frozen=True)
class LocatedBackbone:
    """The backbone that was chosen in a checkpoint, with what else the checkpoint holds."""

    backbone: Backbone
    prefix: str
    """The backbone's dotted path in the checkpoint, such as `teacher.backbone.`."""
    other_copies: list[str]
    """The dotted paths of the backbones that were not chosen."""
    extras: dict[str, Tensors]
    """The other tensors in the backbone's dictionary, by module. A head would be among them."""
    projection: str | None
    """The module of `extras` that is known to be part of the embedding, if any is."""


@dataclass(frozen=True)
class _Copy:
    """One of a checkpoint's backbones, of which many training methods save two."""

    dictionary: str
    prefix: str
    read: Callable[[Tensors], Backbone]

    @property
    def path(self) -> str:
        return self.dictionary + self.prefix


def locate_backbone(checkpoint: Checkpoint, choices: Choices, name: str) -> LocatedBackbone:
    """Find the backbone to import in the checkpoint that error messages call `name`.

    Of several copies, this takes the one that `--prefix` names, or else the one that the training
    method itself evaluates.
    """
    dictionaries = checkpoint.dictionaries
    copies = _find_copies(checkpoint, choices)
    if not copies:
        largest = max(dictionaries.values(), key=len)
        raise EncoderError(
            f"{name} holds no {choices.arch or 'ResNet or ViT'}: its weights have names such as "
            f"{min(largest)}. {_advice(choices.arch)}"
        )
    chosen = _choose(copies, choices.prefix, name)
    tensors, prefix = dictionaries[chosen.dictionary], chosen.prefix
    inside = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    backbone = chosen.read(inside)
    _require_only_heads(backbone, name, choices.arch)
    others = [copy.path for copy in copies if copy is not chosen]
    # A copy under no prefix cannot be told from what is beside it.
    taken = tuple(c.prefix for c in copies if c.dictionary == chosen.dictionary and c.prefix)
    outside = {key: t for key, t in tensors.items() if prefix and not key.startswith(taken)}
    extras = {prefix + key: tensor for key, tensor in backbone.extras.items()} | outside
    projection = backbone.projection and prefix + backbone.projection
    return LocatedBackbone(backbone, chosen.path, others, _by_module(extras, prefix), projection)


def _advice(arch: str | None) -> str:
    if arch is None:
        return OTHER_ARCHITECTURE
    return (
        f"If timm built the model, give timm's name for it in the place of --arch {arch}. "
        "Otherwise export it to ONNX."
    )


def _find_copies(checkpoint: Checkpoint, choices: Choices) -> list[_Copy]:
    """Return the checkpoint's backbones, each with the reader for its layout.

    ResNets and plain ViTs are read by their weights, whichever library named those. Any other
    architecture is built by the name in `--arch`.
    """
    arch, copies = choices.arch, []
    is_resnet = arch in ARCHITECTURES and arch != "tiny"
    named = NamedArchitecture(arch, choices.input_size) if arch and not is_resnet else None
    is_vit, vit = False, None
    if named and named.name.startswith(("vit", "dino")):
        # A name that timm lacks, such as DINO's `vit_small`, says only that the model is a ViT.
        is_timms = named.name in timm_models.names()
        vit = named_vit(named.name) if is_timms else None
        is_vit = vit is not None or not is_timms
    for dictionary, tensors in checkpoint.dictionaries.items():
        read: Callable[[Tensors], Backbone]
        if named and not is_vit:
            read = partial(NamedBackbone, architecture=named, pool=choices.pool)
            copies += [_Copy(dictionary, prefix, read) for prefix in named.prefixes(tensors)]
        if arch is None or is_resnet:
            for prefix in _prefixes(RESNET_KEY, tensors):
                path = dictionary + prefix
                read = partial(ResNet, architecture=arch, checkpoint=checkpoint, path=path)
                copies.append(_Copy(dictionary, prefix, read))
        if arch is None or is_vit:
            for prefix in _prefixes(VIT_KEY, tensors):
                copies.append(_Copy(dictionary, prefix, partial(Vit, prefix=prefix, named=vit)))
    return copies


def _prefixes(pattern: re.Pattern[str], keys: Iterable[str]) -> list[str]:
    return sorted({match["prefix"] for key in keys if (match := pattern.fullmatch(key))})


def _choose(copies: list[_Copy], wanted: str | None, name: str) -> _Copy:
    if wanted is None:
        fitting = [copy for copy in copies if not _SECOND_COPY.search(copy.path)] or copies
    else:
        part = f".{without_wrappers(wanted.strip('.'))}.".replace("..", ".")
        fitting = [copy for copy in copies if f".{copy.path}" == part]
        fitting = fitting or [copy for copy in copies if part in f".{copy.path}"]
    if len(fitting) != 1:
        paths = ", ".join(copy.path.removesuffix(".") or "(none)" for copy in copies)
        raise EncoderError(f"{name} holds backbones under {paths}. Name one with --prefix.")
    return fitting[0]


def _require_only_heads(backbone: Backbone, name: str, arch: str | None) -> None:
    """Refuse a backbone whose extra tensors look like layers of its own, and not like a head.

    Dropping a layer from inside the backbone would change every embedding.
    """
    extras = {k: t for k, t in backbone.extras.items() if not k.startswith(backbone.classifiers)}
    for module, tensors in _by_module(extras, "").items():
        ranks = {tensor.ndim for tensor in tensors.values()}
        if (max(ranks) > 2 or "norm_pre" in module) and not _TRAINING_STATE.search(module):
            raise EncoderError(
                f"{name} has the unexpected weight {next(iter(tensors))} in its backbone. "
                f"{_advice(arch)}"
            )


def _by_module(tensors: Tensors, prefix: str) -> dict[str, Tensors]:
    """Group tensors by module, which is a tensor's path up to its first step that leaves `prefix`.

    With the prefix `model.backbone.`, the module of `model.head.0.weight` is `model.head`.
    """
    modules: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        steps, prefix_steps = key.split("."), [*prefix.split(".")[:-1], None]
        shared = next((n for n, step in enumerate(steps) if step != prefix_steps[n]), len(steps))
        modules.setdefault(".".join(steps[: shared + 1]), {})[key] = tensor
    return modules
