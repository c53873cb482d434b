"""Messages to prompt text and token ids, through the model's own chat template."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

Message = dict[str, str]


class Chat:
    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any] | None = None) -> None:
        self.tokenizer = tokenizer
        self.template_args = dict(template_args or {})

    def render(self, messages: Sequence[Message], prefill: str = "") -> str:
        """The prompt up to the assistant's turn, which `prefill` begins."""
        if not self.tokenizer.chat_template:
            turns = "".join(f"{turn['content']}\n" + "\n" * (turn["role"] != "user") for turn in messages)
            return turns + prefill
        if messages[0]["role"] == "system" and not self._has_system_turn:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return self._apply_template(messages) + prefill

    def encode(self, messages: Sequence[Message], prefill: str = "") -> list[int]:
        # A template writes the start token itself.
        add_start = not self.tokenizer.chat_template
        return self.tokenizer.encode(self.render(messages, prefill), add_special_tokens=add_start)

    def _apply_template(self, messages: Sequence[Message]) -> str:
        return self.tokenizer.apply_chat_template(
            list(messages), tokenize=False, add_generation_prompt=True, **self.template_args
        )

    @cached_property
    def _has_system_turn(self) -> bool:
        """Templates without one either raise or silently drop it."""
        marker = "system-turn-probe"
        probe = [{"role": "system", "content": marker}, {"role": "user", "content": "?"}]
        try:
            return marker in self._apply_template(probe)
        except TemplateError:
            return False
