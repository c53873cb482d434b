"""How a confidence is asked for and read. An adapter stores this, so that its users follow its training."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from calib.errors import InputError
from calib.models.chat import Chat, Message
from calib.storage import Location
from calib.verbal.prompts import DEFAULT_PROMPT, PROMPTS, Prompt, load_prompt, parse_prompt
from calib.verbal.scale import LEVELS, Readout, Scale, ScaleName, confidence_line, find_scale

ELICITATION_FILE = "confidence.json"


@dataclass(frozen=True)
class Elicitation:
    prompt: Prompt
    scale: Scale
    readout: Readout = "mean"
    template_args: dict[str, Any] = field(default_factory=dict)

    def messages(self, question: str) -> list[Message]:
        return self.prompt.messages(question, self.scale.name)

    def question_ids(self, chat: Chat, question: str) -> list[int]:
        """The tokens after which the model answers."""
        return chat.encode(self.messages(question), self.prompt.prefill)

    def confidence_ids(self, chat: Chat, question: str, response: str) -> list[int]:
        """The tokens after which the model states a level."""
        # Written with a level and then cut, so that the space before it falls as it does in real text.
        reply = self.prompt.reply(response) + confidence_line(self.scale.name)
        return chat.encode(self.messages(question), reply)[:-1]

    def save(self, adapter: Location) -> None:
        (adapter / ELICITATION_FILE).write_json({**asdict(self), "levels": LEVELS[self.scale.name]})


def load_elicitation(
    chat: Chat,
    adapter: str | None = None,
    *,
    prompt: str | None = None,
    scale: ScaleName | Literal["auto"] = "auto",
    readout: Readout | None = None,
) -> Elicitation:
    """What is given here; failing that, what the adapter was trained with; failing that, the defaults."""
    stored = _read_stored(chat, adapter) if adapter else None
    return Elicitation(
        load_prompt(prompt) if prompt else stored.prompt if stored else PROMPTS[DEFAULT_PROMPT],
        stored.scale if stored and scale == "auto" else find_scale(chat.tokenizer, scale),
        readout or (stored.readout if stored else "mean"),
        chat.template_args,
    )


def _read_stored(chat: Chat, adapter: str) -> Elicitation | None:
    file = Location.of(adapter) / ELICITATION_FILE
    if not file.exists():  # trained by another program
        return None
    content = file.read_json()
    scale = find_scale(chat.tokenizer, content["scale"]["name"])
    if list(scale.token_ids) != content["scale"]["token_ids"]:
        raise InputError(
            f"The adapter {adapter} was trained with another tokenizer than that of "
            f"{chat.tokenizer.name_or_path}. Set --model to the model that it was trained on."
        )
    if content["template_args"] != chat.template_args:
        raise InputError(
            f"The adapter {adapter} was trained with the chat template arguments {content['template_args']}, "
            f"not {chat.template_args}. Set --template-args to match."
        )
    return Elicitation(parse_prompt(content["prompt"], str(file)), scale, content["readout"])
