"""Attention that hands back its pattern and does not copy shared keys and values for each head."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

GROUPED = "grouped_eager"


def grouped_attention(
    module: nn.Module,
    query: Tensor,  # [batch, heads, queries, head width]
    key: Tensor,  # [batch, groups, keys, head width]
    value: Tensor,
    attention_mask: Tensor,
    scaling: float,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    batch, heads, queries, width = query.shape
    groups, keys = key.shape[1:3]
    scores = (query * scaling).reshape(batch, groups, -1, width) @ key.mT
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores.view(batch, heads, queries, keys) + attention_mask[..., :keys]
    pattern = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
    mixed = pattern.view(batch, groups, -1, keys) @ value
    return mixed.view(batch, heads, queries, width).transpose(1, 2).contiguous(), pattern


AttentionInterface.register(GROUPED, grouped_attention)
AttentionMaskInterface.register(GROUPED, eager_mask)
