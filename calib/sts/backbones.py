"""DSpark's networks: a family's plain backbone and the heads around it, under the checkpoints' names."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from transformers import Gemma4TextConfig, Gemma4TextModel, Qwen3Config, Qwen3Model
from transformers.models.gemma4.modeling_gemma4 import apply_rotary_pos_emb as rotate

FULL_ATTENTION = "full_attention"


class DSparkHeads:
    """What DSpark adds to any backbone. It comes before the backbone among a network's bases."""

    def __init__(self: Any, config: Any) -> None:
        super().__init__(config)  # type: ignore[call-arg]
        hidden, vocabulary, rank = config.hidden_size, config.vocab_size, config.markov_rank
        self.fc = nn.Linear(len(config.target_layer_ids) * hidden, hidden, bias=False)
        self.hidden_norm = type(self.norm)(hidden, eps=config.rms_norm_eps)
        self.lm_head = nn.Linear(hidden, vocabulary, bias=False)
        self.markov_head = nn.ModuleDict(
            {
                "markov_w1": nn.Embedding(vocabulary, rank),
                "markov_w2": nn.Linear(rank, vocabulary, bias=False),
            }
        )
        self.with_markov = bool(getattr(config, "confidence_head_with_markov", False))
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(hidden + rank * self.with_markov, 1)})
        self.post_init()

    def token_logits(self: Any, hidden: Tensor) -> Tensor:
        """Before the Markov term, which stays outside any cap."""
        logits, cap = self.lm_head(hidden), getattr(self.config, "final_logit_softcapping", None)
        return cap * (logits / cap).tanh() if cap else logits

    def keys_and_values(self: Any, context: Tensor, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each layer's, for the context as it is: [row, head, token, dim]."""
        cos, sin = self.rotation(context, positions)
        for attention in (layer.self_attn for layer in self.layers):
            keys = _by_head(attention.k_proj(context), attention)
            yield rotate(attention.k_norm(keys), cos, sin), self.values(attention, context, keys)


class Qwen3DSparkModel(DSparkHeads, Qwen3Model):
    @staticmethod
    def config_of(stored: dict[str, Any]) -> Qwen3Config:
        return Qwen3Config(**stored)

    def rotation(self, context: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.rotary_emb(context, positions)

    def values(self, attention: Any, context: Tensor, raw_keys: Tensor) -> Tensor:
        return _by_head(attention.v_proj(context), attention)


class Gemma4DSparkModel(DSparkHeads, Gemma4TextModel):
    @staticmethod
    def config_of(stored: dict[str, Any]) -> Gemma4TextConfig:
        """A checkpoint repeats its target's settings, but its own layers are all plain and global."""
        own = {
            "layer_types": [FULL_ATTENTION] * stored["num_hidden_layers"],
            "rope_parameters": {FULL_ATTENTION: stored["rope_parameters"][FULL_ATTENTION]},
            "hidden_size_per_layer_input": 0,
            "num_kv_shared_layers": 0,
        }
        return Gemma4TextConfig(**stored | own)

    def rotation(self, context: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.rotary_emb(context, positions, FULL_ATTENTION)

    def values(self, attention: Any, context: Tensor, raw_keys: Tensor) -> Tensor:
        shared = attention.v_proj is None
        return attention.v_norm(raw_keys if shared else _by_head(attention.v_proj(context), attention))


DSPARK_MODELS: dict[str, Any] = {model.__name__: model for model in (Qwen3DSparkModel, Gemma4DSparkModel)}


def _by_head(projected: Tensor, attention: Any) -> Tensor:
    return projected.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
