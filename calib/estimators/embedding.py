"""Similarity by an embedding model: the cosine, mapped to [0, 1]."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel
from transformers.utils import cached_file

from calib.estimators.encoder import Encoder
from calib.estimators.meanings import Texts
from calib.models.loading import local_copy

POOLING_FILE = "1_Pooling/config.json"  # where sentence-transformers says which tokens stand for a text


class Embedder(Encoder):
    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(AutoModel, name, dtype)
        try:
            self.pooling = json.loads(Path(cached_file(local_copy(name), POOLING_FILE) or "").read_text())
        except OSError:
            self.pooling = {}

    def similarities(self, questions: Sequence[Texts]) -> list[np.ndarray]:
        texts = list(dict.fromkeys(answer for question in questions for answer in question.answers))
        size = self.model.config.hidden_size
        vectors: dict[str, np.ndarray] = {}
        for chosen, output, mask in self.outputs(texts) if texts else ():
            pooled = torch.nn.functional.normalize(self._pool(output.last_hidden_state.float(), mask))
            vectors.update(zip((texts[index] for index in chosen), pooled.cpu().numpy(), strict=True))
        stacks = (
            np.reshape([vectors[text] for text in question.answers], (-1, size)) for question in questions
        )
        return [((1 + stack @ stack.T) / 2).clip(0, 1) for stack in stacks]

    def _pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.pooling.get("pooling_mode_cls_token") or self.pooling.get("pooling_mode") == "cls":
            return states[:, 0]
        if self.pooling.get("pooling_mode_lasttoken") or self.pooling.get("pooling_mode") == "lasttoken":
            return states[range(len(states)), mask.sum(dim=1) - 1]
        return (states * mask[..., None]).sum(dim=1)  # the mean, but for its length
