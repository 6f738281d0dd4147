"""The launderings of an encoder that is stored as tensors: pruning, fine-tuning and mapping."""

from collections.abc import Mapping

import torch
from torch import Tensor

from attacker_client.laundering.transforms import OutputMap, prune_weights
from encoderguard.encoders.architectures import OUTPUT_MAP
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.image_set import ImageSet
from encoderguard.training.loop import TrainingRun
from encoderguard.training.simclr import fit_simclr
from encoderguard.training.supervised import fit_supervised

_WEIGHT, _BIAS = f"{OUTPUT_MAP}.weight", f"{OUTPUT_MAP}.bias"


def _rebuilt(
    encoder: TorchEncoder, spec: EncoderSpec, tensors: Mapping[str, Tensor]
) -> TorchEncoder:
    return TorchEncoder.from_tensors(spec, tensors, name=encoder.name, device=encoder.device)


def prune(encoder: TorchEncoder, share: float) -> TorchEncoder:
    """Return the encoder with the smallest `share` of each layer's weights set to zero.

    An output map from an earlier laundering is not pruned.
    """
    tensors = dict(encoder.stored_tensors())
    for key, tensor in tensors.items():
        if key.endswith("weight") and tensor.ndim > 1 and key != _WEIGHT:
            pruned = prune_weights(tensor.float().numpy(), share)
            tensors[key] = torch.from_numpy(pruned).to(tensor.dtype)
    return _rebuilt(encoder, encoder.spec, tensors)


def fine_tune(
    encoder: TorchEncoder, images: ImageSet, training: TrainingRun, *, supervised: bool = False
) -> TorchEncoder:
    """Return the encoder fine-tuned on the images' labels if `supervised`, or else by SimCLR.

    The latter is as in Dziedzic et al. (2022), Tables 15 and 16.
    """
    tuned = _rebuilt(encoder, encoder.spec, dict(encoder.stored_tensors()))
    fit = fit_supervised if supervised else fit_simclr
    fit(tuned, images, training)
    return tuned.with_current_weights()


def map_output(encoder: TorchEncoder, mapping: OutputMap) -> TorchEncoder:
    """Return the encoder with an affine map after its output, merged with any earlier map."""
    tensors = dict(encoder.stored_tensors())
    if encoder.spec.mapped_from:
        earlier = OutputMap(tensors[_WEIGHT].double().numpy().T, tensors[_BIAS].double().numpy())
        mapping = earlier.then(mapping)
    tensors[_WEIGHT] = torch.from_numpy(mapping.matrix.T).float()
    tensors[_BIAS] = torch.from_numpy(mapping.offset).float()
    widths = {"mapped_from": len(mapping.matrix), "dimension": mapping.dimension}
    spec = EncoderSpec.of(**dict(encoder.spec.with_text(None)) | widths)
    return _rebuilt(encoder, spec, tensors)
