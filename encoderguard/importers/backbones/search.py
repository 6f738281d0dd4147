"""Finding the backbone among a checkpoint's tensors."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from encoderguard.encoders.architectures import ARCHITECTURES
from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.backbone import Backbone
from encoderguard.importers.backbones.named_architectures import NamedArchitecture, NamedBackbone
from encoderguard.importers.backbones.resnets import RESNET_KEY, ResNet
from encoderguard.importers.backbones.vits import VIT_KEY, Vit
from encoderguard.importers.choices import Choices
from encoderguard.importers.state_dicts import Tensors

# The names of the second copy of a backbone, which a training method's own evaluation leaves out.
_SECOND_COPY = re.compile(r"momentum|encoder_k|key_encoder|student|target|(\b|_)ema(\b|_)")
# The names of a training method's own state, which is no sign of another architecture.
_TRAINING_STATE = re.compile(r"queue|center")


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


@dataclass(frozen=True)
class _Copy:
    """One of a checkpoint's backbones, of which many training methods save two."""

    dictionary: str
    prefix: str
    read: Callable[[Tensors], Backbone]

    @property
    def path(self) -> str:
        return self.dictionary + self.prefix


def locate_backbone(
    dictionaries: dict[str, Tensors], choices: Choices, name: str
) -> LocatedBackbone:
    """Find the backbone to import, among the dictionaries that `read_checkpoint` returns.

    Of several copies, this takes the one that `--prefix` names, or else the one that the training
    method itself evaluates.
    """
    copies = _find_copies(dictionaries, choices)
    if not copies:
        largest = max(dictionaries.values(), key=len)
        raise EncoderError(
            f"{name} holds no {choices.arch or 'ResNet or ViT'}: its weights have names such as "
            f"{min(largest)}. Name its timm architecture with --arch, or export it to ONNX."
        )
    chosen = _choose(copies, choices.prefix, name)
    tensors, prefix = dictionaries[chosen.dictionary], chosen.prefix
    inside = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    backbone = chosen.read(inside)
    _require_only_heads(backbone, name)
    others = [copy.path for copy in copies if copy is not chosen]
    # A copy under no prefix cannot be told from what is beside it.
    taken = tuple(c.prefix for c in copies if c.dictionary == chosen.dictionary and c.prefix)
    outside = {key: t for key, t in tensors.items() if prefix and not key.startswith(taken)}
    extras = {prefix + key: tensor for key, tensor in backbone.extras.items()} | outside
    return LocatedBackbone(backbone, chosen.path, others, _by_module(extras, prefix))


def _find_copies(dictionaries: dict[str, Tensors], choices: Choices) -> list[_Copy]:
    arch, copies = choices.arch, []
    is_resnet = arch in ARCHITECTURES and arch != "tiny"
    is_vit = arch is not None and arch.startswith(("vit", "dino"))
    named = NamedArchitecture(arch, choices) if arch and not is_resnet and not is_vit else None
    for dictionary, tensors in dictionaries.items():
        if named:
            read = partial(NamedBackbone, architecture=named)
            copies += [_Copy(dictionary, prefix, read) for prefix in named.prefixes(tensors)]
        if arch is None or is_resnet:
            for prefix in _prefixes(RESNET_KEY, tensors):
                copies.append(_Copy(dictionary, prefix, partial(ResNet, architecture=arch)))
        if arch is None or is_vit:
            for prefix in _prefixes(VIT_KEY, tensors):
                copies.append(_Copy(dictionary, prefix, partial(Vit, prefix=prefix)))
    return copies


def _prefixes(pattern: re.Pattern[str], keys: Iterable[str]) -> list[str]:
    return sorted({match["prefix"] for key in keys if (match := pattern.fullmatch(key))})


def _choose(copies: list[_Copy], wanted: str | None, name: str) -> _Copy:
    if wanted is None:
        fitting = [copy for copy in copies if not _SECOND_COPY.search(copy.path)] or copies
    else:
        part = f".{wanted.strip('.')}."
        fitting = [copy for copy in copies if f".{copy.path}" == part]
        fitting = fitting or [copy for copy in copies if part in f".{copy.path}"]
    if len(fitting) != 1:
        paths = ", ".join(copy.path.removesuffix(".") or "(none)" for copy in copies)
        raise EncoderError(f"{name} holds backbones under {paths}. Name one with --prefix.")
    return fitting[0]


def _require_only_heads(backbone: Backbone, name: str) -> None:
    """Refuse a backbone whose extra tensors look like layers of its own, and not like a head.

    Dropping a layer from inside the backbone would change every embedding.
    """
    for module, tensors in _by_module(backbone.extras, "").items():
        ranks = {tensor.ndim for tensor in tensors.values()}
        if (max(ranks) > 2 or "norm_pre" in module) and not _TRAINING_STATE.search(module):
            raise EncoderError(
                f"{name} has the unexpected weight {next(iter(tensors))} in its backbone. "
                "Name its timm architecture with --arch, or export it to ONNX."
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
