"""Vision transformers of any shape, as DINO, DINOv2 and MoCo v3 train them."""

from typing import Any

import torch
from timm.layers.mlp import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from encoderguard.encoders.layers import VitShape
from encoderguard.errors import EncoderError

# timm's name for each. `avg` is over the patches, after the last norm.
POOLINGS = {"cls": "token", "avg": "avg", "cls+avg": "token", "avg-then-norm": "avg"}


class _ClassTokenBesideMean(VisionTransformer):
    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return torch.cat([x[:, 0], x[:, self.num_prefix_tokens :].mean(dim=1)], dim=1)


def build_vit(shape: VitShape, pooling: str, input_size: int) -> nn.Module:
    """Its position embedding is for `input_size`, and covers the patches alone."""
    if pooling not in POOLINGS:
        raise EncoderError(f"A ViT pools by {', '.join(POOLINGS)}, not by {pooling!r}.")
    options: dict[str, Any] = {"global_pool": POOLINGS[pooling]}
    if shape.swiglu:
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return (_ClassTokenBesideMean if pooling == "cls+avg" else VisionTransformer)(
        img_size=input_size,
        patch_size=shape.patch_size,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.attention_heads,
        mlp_ratio=(shape.mlp_width + 0.5) / shape.width,  # timm rounds the product down.
        qkv_bias=shape.qkv_bias,
        init_values=1.0 if shape.layer_scale else None,
        reg_tokens=shape.registers,
        no_embed_class=True,
        fc_norm=pooling == "avg-then-norm",
        **options,
    )
