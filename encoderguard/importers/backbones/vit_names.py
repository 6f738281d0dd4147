"""Renaming a vision transformer's weights from Meta's or transformers' names to timm's."""

import re

import torch

from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.backbone import OTHER_ARCHITECTURE
from encoderguard.importers.state_dicts import Tensors

_RENAMES = [
    (r"^blocks\.\d+\.(\d+)\.", r"blocks.\1."),  # DINOv2's training code groups blocks in chunks.
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^register_tokens", "reg_token"),
    (r"^layernorm\.", "norm."),
    (r"^(encoder\.layer|layers)\.", "blocks."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.(attention\.query|q_proj)\.", ".attn.q."),
    (r"\.attention\.(attention\.key|k_proj)\.", ".attn.k."),
    (r"\.attention\.(attention\.value|v_proj)\.", ".attn.v."),
    (r"\.attention\.(output\.dense|o_proj)\.", ".attn.proj."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"\.(mlp\.(w12|weights_in)|intermediate\.dense)\.", ".mlp.fc1."),
    (r"\.(mlp\.(w3|weights_out|down_proj)|output\.dense)\.", ".mlp.fc2."),
]
# Each matrix of timm's that joins several layers, with those layers in order.
_PACKED = {
    ".attn.qkv.": (".attn.q.", ".attn.k.", ".attn.v."),
    ".mlp.fc1.": (".mlp.gate_proj.", ".mlp.up_proj."),
}
_BACKBONE_KEY = re.compile(r"(cls_token|reg_token|pos_embed)$|(patch_embed|blocks|norm|fc_norm)\.")


def split_vit(tensors: Tensors) -> tuple[Tensors, Tensors]:
    """Return the ViT's own weights under timm's names, and the other tensors under their own."""
    own, extras = {}, {}
    for key, tensor in tensors.items():
        name = key
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if _BACKBONE_KEY.match(name):
            own[name] = tensor
        elif name != "mask_token":  # Only training uses it.
            extras[key] = tensor
    for packed, (first, *others) in _PACKED.items():
        for key in [key for key in own if first in key]:
            pieces = [key.replace(first, piece) for piece in (first, *others)]
            if missing := [piece for piece in pieces if piece not in own]:
                raise EncoderError(
                    f"The ViT has a missing weight: {missing[0]}. {OTHER_ARCHITECTURE}"
                )
            own[key.replace(first, packed)] = torch.cat([own.pop(piece) for piece in pieces])
    return own, extras
