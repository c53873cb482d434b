"""The first prompt of a job as its model will see it, for a dry run."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from calib.errors import InputError
from calib.models.chat import REFUSALS, Chat, Message

ChatOrNone = TypeVar("ChatOrNone", bound=Chat | None, contravariant=True)


class Previews(Protocol[ChatOrNone]):
    def preview(self, chat: ChatOrNone, row: Mapping[str, Any]) -> str | list[Message] | None:
        """The text that the model is given, or with no `chat` the messages; None if the row is not sent."""
        ...


def first_prompt(asker: Previews[ChatOrNone], chat: ChatOrNone, rows: pa.Table) -> dict[str, Any] | None:
    """The `prompt`, `gold` and `grader` of the first row that reaches the model."""
    for index in range(len(rows)):
        (row,) = rows.slice(index, 1).to_pylist()
        try:
            prompt = asker.preview(chat, row)
        except REFUSALS as error:
            raise InputError(f"The model's chat template refuses the first prompt: {error}") from None
        if prompt:
            return {"prompt": prompt, "gold": row.get("gold"), "grader": row.get("grader")}
    return None
