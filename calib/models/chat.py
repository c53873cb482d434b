"""Messages to prompt text and token ids, through the model's own chat template."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError

from calib.models.thoughts import ThoughtFormat, find_format

Message = dict[str, str]

# What rendering raises for messages that the template refuses.
REFUSALS = (TemplateError, TypeError, ValueError)


class Chat:
    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any] | None = None) -> None:
        self.tokenizer = tokenizer
        self.template_args = dict(template_args or {})
        self._shown: dict[tuple[str, ...], bool] = {}

    @cached_property
    def thinking(self) -> ThoughtFormat | None:
        """How the model marks its thinking; None unless it thinks first under these template arguments."""
        if not self.tokenizer.chat_template:
            return None
        render = partial(self._apply_template, [{"role": "user", "content": "?"}])
        try:
            return find_format(self.tokenizer.get_chat_template(), render)
        except REFUSALS:  # a real prompt will report it
            return None

    def render(self, messages: Sequence[Message], prefill: str = "", thought: str | None = None) -> str:
        """The prompt up to the assistant's turn, which `prefill` begins.

        With a `thought`, even an empty one, a model that thinks has done so, and `prefill` begins its answer.
        """
        if not self.tokenizer.chat_template:
            turns = "".join(f"{turn['content']}\n" + "\n" * (turn["role"] != "user") for turn in messages)
            return turns + prefill
        prompt = self._apply_template(self._accepted(messages))
        if thought is not None and self.thinking:
            prompt = self.thinking.after(prompt, thought)
        return prompt + prefill

    def encode(self, messages: Sequence[Message], prefill: str = "", thought: str | None = None) -> list[int]:
        # A template writes the start token itself.
        add_start = not self.tokenizer.chat_template
        return self.tokenizer.encode(self.render(messages, prefill, thought), add_special_tokens=add_start)

    def _apply_template(self, messages: Sequence[Message], **arguments: Any) -> str:
        return self.tokenizer.apply_chat_template(
            list(messages), tokenize=False, add_generation_prompt=True, **self.template_args | arguments
        )

    def _accepted(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages in the nearest form of which the template shows every turn."""
        if self._shows(messages):
            return messages
        system = [turn for turn in messages[:1] if turn["role"] == "system"]
        with_system = [*system, *_alternating(messages[len(system) :])]
        return with_system if self._shows(with_system) else _alternating(messages)

    def _shows(self, messages: Sequence[Message]) -> bool:
        """Templates raise at a role or an order that they do not know, or silently drop the turn."""
        roles = tuple(turn["role"] for turn in messages)
        if roles not in self._shown:
            probe = [{"role": role, "content": f"turn-{index}-probe"} for index, role in enumerate(roles)]
            try:
                text = self._apply_template(probe)
            except REFUSALS:
                text = ""
            self._shown[roles] = all(turn["content"] in text for turn in probe)
        return self._shown[roles]


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """User and assistant by turns, the user first. Every other role's text becomes the user's."""
    turns = [{"role": "user", "content": ""}]
    for turn in messages:
        role = "assistant" if turn["role"] == "assistant" else "user"
        if role != turns[-1]["role"]:
            turns.append({"role": role, "content": ""})
        turns[-1]["content"] = "\n\n".join(filter(None, (turns[-1]["content"], turn["content"])))
    return turns
