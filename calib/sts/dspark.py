"""The DSpark drafter for Qwen3: a whole block in one pass, from the target's hidden states."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.qwen3.modeling_qwen3 import Qwen3Model, Qwen3RMSNorm, apply_rotary_pos_emb

from calib.errors import InputError
from calib.models.loading import local_copy
from calib.models.slots import SlotCache, Span, forward, share_key_heads
from calib.sts.drafters import Pick


class Qwen3DSparkModel(Qwen3Model):
    """A plain Qwen3 backbone and the heads around it, under the released checkpoints' names."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        hidden, vocabulary, rank = config.hidden_size, config.vocab_size, config.markov_rank
        self.fc = nn.Linear(len(config.target_layer_ids) * hidden, hidden, bias=False)
        self.hidden_norm = Qwen3RMSNorm(hidden, eps=config.rms_norm_eps)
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


class DSparkDrafter:
    """The context's keys and values go into the cache, where the block's layers then find them."""

    needs_hidden_states = True

    def __init__(self, model: Any) -> None:
        self.model, self.block_size = model, model.config.block_size
        share_key_heads(model)

    @classmethod
    def load(cls, name: str, target: Any) -> "DSparkDrafter":
        model, found = Qwen3DSparkModel.from_pretrained(
            local_copy(name), dtype=target.dtype, output_loading_info=True
        )
        if missing := sorted(found["missing_keys"]):
            raise InputError(
                f"The drafter {name} lacks the weights {', '.join(missing[:5])}. Download it again."
            )
        return cls(model.to(target.device))

    def observe(
        self, cache: SlotCache, tokens: Tensor, span: Span, hidden_states: Any, *, prompt: bool
    ) -> None:
        model = self.model
        features = torch.cat([hidden_states[layer + 1] for layer in model.config.target_layer_ids], dim=-1)
        context = model.hidden_norm(model.fc(features))
        cos, sin = model.rotary_emb(context, span.positions)
        cache.aim(span)
        for index, attention in enumerate(layer.self_attn for layer in model.layers):
            shape = (*tokens.shape, -1, attention.head_dim)
            keys = attention.k_norm(attention.k_proj(context).view(shape)).transpose(1, 2)
            values = attention.v_proj(context).view(shape).transpose(1, 2)
            cache.update(apply_rotary_pos_emb(keys, keys, cos, sin)[1], values, index)

    def propose(self, cache: SlotCache, recent: Tensor, starts: list[int], pick: Pick) -> Tensor:
        model, previous = self.model, recent[:, -1]
        block = nn.functional.pad(
            previous[:, None], (0, self.block_size - 1), value=model.config.mask_token_id
        )
        span = Span.starting_at(starts, self.block_size, block.device)
        hidden = forward(model, cache, block, span, causal=False).last_hidden_state
        markov = []
        for logits in model.lm_head(hidden).unbind(1):
            markov.append(model.markov_head["markov_w1"](previous))
            previous = pick(logits + model.markov_head["markov_w2"](markov[-1]))
        features = torch.cat([hidden, torch.stack(markov, dim=1)], dim=-1) if model.with_markov else hidden
        return model.confidence_head["proj"](features)[..., 0].float()
