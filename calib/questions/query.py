"""What was asked: a question or a conversation, with its passage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from calib.models.chat import Message

QUERY_COLUMNS = ("question", "context", "messages")


@dataclass(frozen=True)
class Query:
    """False if nothing was asked."""

    question: str | None  # of a conversation, the last user turn
    context: str | None = None
    conversation: tuple[tuple[str, str], ...] = ()  # each turn's role and content

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        turns = tuple((turn["role"], turn["content"] or "") for turn in row.get("messages") or ())
        return cls(row.get("question"), row.get("context"), turns)

    def __bool__(self) -> bool:
        return bool(self.question or self.conversation)

    @property
    def text(self) -> str:
        """The passage, unless the question holds it, and the question."""
        return _joined(self._passage_beyond(self.question or ""), self.question)

    def turns(self) -> list[Message]:
        """The conversation as it stands. A passage that no turn holds leads the last user turn."""
        turns = [{"role": role, "content": content} for role, content in self.conversation]
        if not turns:
            return [{"role": "user", "content": self.text}]
        if passage := self._passage_beyond(*(turn["content"] for turn in turns)):
            last = next((turn for turn in reversed(turns) if turn["role"] == "user"), turns[0])
            last["content"] = _joined(passage, last["content"])
        return turns

    def transcript(self) -> str:
        """All of it as one text, for a model that is not the one who was asked."""
        if len(turns := self.turns()) == 1:
            return turns[0]["content"]
        return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)

    def with_system(self, text: str | None) -> Self:
        """A conversation whose system turn begins with `text`. A plain question gets that from its prompt."""
        if not (text and self.conversation):
            return self
        (role, content), *rest = self.conversation
        first = (
            [("system", _joined(text, content))] if role == "system" else [("system", text), (role, content)]
        )
        return replace(self, conversation=(*first, *rest))

    def followed_by(self, answer: str, question: str) -> Self:
        """The conversation with the assistant's answer, and one more question from the user."""
        turns = [(turn["role"], turn["content"]) for turn in self.turns()]
        return type(self)(question, None, (*turns, ("assistant", answer), ("user", question)))

    def _passage_beyond(self, *texts: str) -> str | None:
        passage = (self.context or "").strip()
        return None if any(passage in text for text in texts) else passage


def queries(rows: pa.Table) -> list[Query]:
    """Each row's. The table may lack any of `QUERY_COLUMNS`."""
    present = [name for name in QUERY_COLUMNS if name in rows.column_names]
    return [Query.of(row) for row in rows.select(present).to_pylist()]


def _joined(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
