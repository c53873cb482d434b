"""A row of questions as the target sees it: as it stands, with no prompt of ours."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.questions.query import Query
from calib.sampling.preview import first_prompt
from calib.sts.pairing import Pair


def load_chat(pair: Pair) -> Chat:
    tokenizer = load_tokenizer(pair.target, trust_remote_code=pair.trust_remote_code)
    # The released drafters were trained on answers without thinking.
    return Chat(tokenizer, {"enable_thinking": False})


def preview_prompt(pair: Pair, rows: pa.Table) -> dict[str, Any] | None:
    """The first prompt, as a dry run shows it."""
    return first_prompt(_AsItStands(), load_chat(pair), rows)


class _AsItStands:
    def preview(self, chat: Chat, row: Mapping[str, Any]) -> str | None:
        return chat.render(query.turns()) if (query := Query.of(row)) else None
