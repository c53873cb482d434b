"""How a confidence is asked for and read. An adapter stores this, so that its users follow its training."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from calib.errors import InputError
from calib.models.chat import Chat, Message
from calib.models.thoughts import is_answered, split_thinking, without_marks
from calib.questions.query import Query
from calib.storage import Location
from calib.verbal.prompts import DEFAULT_PROMPT, PROMPTS, Prompt, confidence_query, load_prompt, parse_prompt
from calib.verbal.scale import CUE, LEVELS, Readout, Scale, ScaleName, confidence_line, find_scale

ELICITATION_FILE = "confidence.json"


@dataclass(frozen=True)
class Elicitation:
    prompt: Prompt
    scale: Scale
    readout: Readout = "mean"
    template_args: dict[str, Any] = field(default_factory=dict)
    thinks: bool = False  # the answer follows the model's thinking, which is shown in its own marks

    def messages(self, question: str) -> list[Message]:
        return self.prompt.messages(question, self.scale.name)

    def question_ids(self, chat: Chat, query: Query) -> list[int]:
        """The tokens after which the model answers."""
        if query.conversation:
            return chat.encode(query.turns())
        return chat.encode(self.messages(query.text), "" if self.thinks else self.prompt.prefill)

    def confidence_ids(self, chat: Chat, question: Query | str, response: str) -> list[int]:
        """The tokens after which the model states a level. The response must have a final answer."""
        # Written with a level and then cut, so that the space before it falls as it does in real text.
        query = Query(question) if isinstance(question, str) else question
        return chat.encode(*self._with_level(query, response))[:-1]

    def preview(self, chat: Chat, row: Mapping[str, Any]) -> str | None:
        if not (query := Query.of(row)) or not is_answered(row["response"]):
            return None
        text = chat.render(*self._with_level(query, row["response"]))
        return text[: text.rindex(CUE) + len(CUE)]

    def save(self, adapter: Location) -> None:
        (adapter / ELICITATION_FILE).write_json({**asdict(self), "levels": LEVELS[self.scale.name]})

    def _with_level(self, query: Query, response: str) -> tuple[list[Message], str, str | None]:
        """The messages, the assistant's words up to the lowest level, and its thought before them."""
        if not is_answered(response):
            raise InputError("The response ends in its thinking, so it has no answer to give a confidence.")
        line = confidence_line(self.scale.name)
        if query.conversation:
            return confidence_query(query, response, self.scale.name).turns(), line.lstrip(), ""
        if not self.thinks:
            return self.messages(query.text), self.prompt.reply(response) + line, None
        thinking, answer = split_thinking(response)
        return self.messages(query.text), self.prompt.reply(answer or "") + line, without_marks(thinking)


def load_elicitation(
    chat: Chat,
    adapter: str | None = None,
    *,
    model: str | None = None,
    prompt: str | None = None,
    scale: ScaleName | Literal["auto"] = "auto",
    readout: Readout | None = None,
) -> Elicitation:
    """What is given here; failing that, what the adapter or merged model was trained with, or defaults."""
    folder = trained_folder(adapter, model)
    stored = _read_stored(chat, folder) if folder else None
    return Elicitation(
        load_prompt(prompt) if prompt else stored.prompt if stored else PROMPTS[DEFAULT_PROMPT],
        stored.scale if stored and scale == "auto" else find_scale(chat.tokenizer, scale),
        readout or (stored.readout if stored else "mean"),
        chat.template_args,
        stored.thinks if stored else chat.thinking is not None,
    )


def trained_folder(*sources: str | None) -> str | None:
    """The first that stores an elicitation. A base model does not, nor another program's adapter."""
    return next((name for name in sources if name and (Location.of(name) / ELICITATION_FILE).exists()), None)


def stored_prompt(folder: str) -> Prompt:
    file = Location.of(folder) / ELICITATION_FILE
    return parse_prompt(file.read_json()["prompt"], str(file))


def _read_stored(chat: Chat, folder: str) -> Elicitation:
    content = (Location.of(folder) / ELICITATION_FILE).read_json()
    scale = find_scale(chat.tokenizer, content["scale"]["name"])
    if list(scale.token_ids) != content["scale"]["token_ids"]:
        raise InputError(
            f"{folder} was trained with another tokenizer than that of "
            f"{chat.tokenizer.name_or_path}. Set --model to the model that it was trained on."
        )
    if content["template_args"] != chat.template_args:
        raise InputError(
            f"{folder} was trained with the chat template arguments {content['template_args']}, "
            f"not {chat.template_args}. Set --template-args to match."
        )
    return Elicitation(stored_prompt(folder), scale, content["readout"], thinks=content.get("thinks", False))
