"""Our own attention masks. transformers takes them as they are, so sliding windows must be part of them."""

from typing import Any

import torch
from torch import Tensor


def layer_masks(
    config: Any, hidden: Tensor, queries: Tensor, keys: Tensor, dtype: torch.dtype
) -> Tensor | dict[str, Tensor]:
    """The additive mask, or one for each type of layer. `queries` and `keys` are positions.

    All three broadcast to [row, 1, query, key]. `hidden` is what no layer may see.
    """

    def additive(hidden: Tensor) -> Tensor:
        return hidden.to(dtype) * torch.finfo(dtype).min

    if not (window := getattr(config, "sliding_window", None)):
        return additive(hidden)
    sliding = additive(hidden | (keys <= queries - window))
    if not getattr(config, "layer_types", None):
        return sliding
    return {"full_attention": additive(hidden), "sliding_attention": sliding}
