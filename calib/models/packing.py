"""Next-token logits for rows that share a prefix, without running it twice or filling the whole head."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear

from calib.models.layout import Layout, Row, group_rows, lay_out
from calib.models.masks import layer_masks

logger = logging.getLogger(__name__)

# With LoRA's backward pass, attention costs as much as the linear layers at about this many hidden sizes.
CROSSOVER_IN_HIDDEN_SIZES = 3
# In bfloat16 this is 0.2 of the logits' spread. Rounding moves them by 0.05, an ignored mask by 0.5 or more.
TOLERANCE_IN_EPSILONS = 25


class PackedModel:
    """Gives what the model's own forward pass gives. A shortcut that does not is found here and left off.

    `forward` is what to call in the model's place, such as its DeepSpeed engine. Not thread-safe.
    """

    def __init__(self, model: Any, forward: Callable[..., Any] | None = None) -> None:
        self.model = model
        self.forward = forward or model
        self.config = config = model.config.get_text_config()
        self.crossover = CROSSOVER_IN_HIDDEN_SIZES * config.hidden_size
        # A short check cannot see a window, so longer rows are shared only if each layer states its own.
        is_stated = set(getattr(config, "layer_types", None) or ["?"]) <= {
            "full_attention",
            "sliding_attention",
        }
        windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        self.window = math.inf if is_stated else min(filter(None, windows), default=math.inf)
        self.narrows_head, self.shares_prefix = self._check_shortcuts(config.vocab_size)
        self.met_longer_rows = False

    @property
    def facts(self) -> dict[str, Any]:
        """Which paths run, for a job's summary."""
        limit = {"shares_prefix_up_to": self.window} if self.shares_prefix and self.met_longer_rows else {}
        return {"shares_prefix": self.shares_prefix, "narrows_head": self.narrows_head, **limit}

    def logits(
        self, rows: Sequence[Row], token_ids: Sequence[int] | None = None, last: Sequence[int] | None = None
    ) -> torch.Tensor:
        """float32 [rows, token_ids] logits of the token after each row, in one differentiable pass.

        No `token_ids` means the whole vocabulary. With `last`, row i gives its last[i] positions, in order.
        """
        return self._run(self.layout(rows), token_ids, last or [1] * len(rows), self.narrows_head)

    def layout(self, rows: Sequence[Row]) -> Layout:
        """The rows in packs, sharing what this model lets them share."""
        within_window = max(map(len, rows)) <= self.window
        self.met_longer_rows |= not within_window
        if self.shares_prefix and within_window:
            groups = group_rows(rows, self.crossover)
        else:
            groups = [[index] for index in range(len(rows))]
        return lay_out(rows, groups)

    def inputs(self, layout: Layout) -> dict[str, Any]:
        """The model's arguments for one pass."""
        embedding = self.model.get_input_embeddings().weight
        device = embedding.device
        inputs: dict[str, Any] = {"input_ids": torch.as_tensor(layout.tokens, device=device)}
        if not layout.is_plain:
            inputs["position_ids"] = positions = torch.as_tensor(layout.positions, device=device)
            hidden = _other_rows(torch.as_tensor(layout.ends, device=device))
            queries, keys = positions[:, None, :, None], positions[:, None, None, :]
            inputs["attention_mask"] = layer_masks(self.config, hidden, queries, keys, embedding.dtype)
        return inputs

    def _run(
        self, layout: Layout, token_ids: Sequence[int] | None, last: Sequence[int], narrow: bool
    ) -> torch.Tensor:
        inputs = self.inputs(layout)
        device = inputs["input_ids"].device
        wanted = np.concatenate([path[-count:] for path, count in zip(layout.paths, last, strict=True)])
        places = torch.as_tensor(wanted, device=device)
        columns = None if token_ids is None else torch.as_tensor(token_ids, device=device)
        with _narrowed(self.model.get_output_embeddings(), places, columns) if narrow else nullcontext():
            logits = self.forward(**inputs, use_cache=False).logits.flatten(0, 1)
        if not narrow:
            logits = logits[places] if columns is None else logits[places[:, None], columns]
        return logits.float()

    @torch.no_grad()
    def _check_shortcuts(self, vocabulary: int) -> tuple[bool, bool]:
        """Whether the narrow head, and then the shared prefix, agree with the model's own forward pass."""
        draw = np.random.default_rng(0).integers
        stem = draw(vocabulary, size=4).tolist()
        rows = [stem + draw(vocabulary, size=size).tolist() for size in (32, 3)]
        token_ids = draw(vocabulary, size=256).tolist()
        epsilon = torch.finfo(self.model.get_input_embeddings().weight.dtype).eps
        tolerance = max(1e-3, TOLERANCE_IN_EPSILONS * epsilon)
        apart, together = lay_out(rows, [[0], [1]]), lay_out(rows, [[0, 1]])

        def agrees(shortcut: str, layout: Layout, narrow: bool) -> bool:
            try:
                found = self._run(layout, token_ids, [3, 3], narrow)
                errors = (found - expected).std(dim=1) / expected.std(dim=1)
                # Each row's median, since rounding may send one token to another expert.
                if (errors.view(2, 3).median(dim=1).values <= tolerance).all():
                    return True
            except (RuntimeError, ValueError, TypeError, IndexError, AttributeError, AssertionError) as error:
                logger.debug("The check of %s raised %r", shortcut, error)
            logger.warning("%s changes this model's output, so its slower, exact path is used.", shortcut)
            return False

        with evaluating(self.model):
            expected = self._run(apart, token_ids, [3, 3], narrow=False)
            narrow = agrees("Narrowing the output head", apart, narrow=True)
            return narrow, agrees("Sharing the prompt", together, narrow)


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


def _other_rows(ends: torch.Tensor) -> torch.Tensor:
    """[packs, 1, queries, keys]: the tokens that come later, or belong only to other rows."""
    index = torch.arange(ends.shape[1], device=ends.device)
    return ((index[:, None] < index) | (index[:, None] >= ends[:, None, :]))[:, None]


@contextmanager
def _narrowed(head: Any, places: torch.Tensor, columns: torch.Tensor | None) -> Iterator[None]:
    """Have the head compute only these positions and tokens.

    It is still called by the model, so logit caps and scales apply after it and ZeRO-3 gathers its weight.
    """
    whole = head.forward

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden.flatten(0, 1)[places][None]
        if columns is None:
            return whole(hidden)
        if type(head) is not torch.nn.Linear or head.weight.device != hidden.device:  # adapted or offloaded
            return whole(hidden)[..., columns]
        return linear(hidden, head.weight[columns], None if head.bias is None else head.bias[columns])

    head.forward = forward
    try:
        yield
    finally:
        head.forward = whole
