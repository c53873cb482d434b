"""The prompt that asks for an answer and a confidence: built in by name, or from the user's file."""

from dataclasses import dataclass, fields, replace
from typing import Any

import yaml

from calib.errors import InputError
from calib.grading.stated import without_confidence
from calib.models.chat import Message
from calib.models.thoughts import is_answered, split_thinking
from calib.questions.query import Query
from calib.storage import Location
from calib.verbal.scale import CUE, LEVELS, ScaleName, confidence_line

INVENTED_QUESTION = "\nQuestion:"  # where a small model goes on with another example

WORDINGS = {
    "percent": "from 0% (certainly wrong) to 100% (certainly right)",
    "digit": "as one digit from 0 (certainly wrong) to 9 (certainly right)",
    "words": "as low (a 0-33% chance of being right), medium (33-67%) or high (67-100%)",
}


@dataclass(frozen=True)
class Example:
    question: str
    response: str
    confidence: float


@dataclass(frozen=True)
class Prompt:
    instructions: str  # "{scale}" becomes the scale's wording
    examples: tuple[Example, ...] = ()
    prefill: str = "Answer:"  # begins the assistant's turn
    system_turn: bool = True  # False puts the instructions in the user's turn

    def messages(self, question: str, scale: ScaleName) -> list[Message]:
        examples = [
            f"Question: {example.question}\n{self.reply(example.response)}{_stated(example, scale)}"
            for example in self.examples
        ]
        system = "\n\n".join([self.instructions.replace("{scale}", WORDINGS[scale]), *examples])
        asked = f"Question: {question}" if self.examples else question
        if self.system_turn:
            return [{"role": "system", "content": system}, {"role": "user", "content": asked}]
        return [{"role": "user", "content": f"{system}\n\n{asked}"}]

    def reply(self, response: str) -> str:
        """The assistant's turn, up to the end of its answer."""
        return f"{self.prefill} {strip_confidence(response).removeprefix(self.prefill).strip()}".strip()

    def response(self, reply: str) -> str:
        """What is kept of a reply: its thinking, and its answer without our prefill or a confidence."""
        thinking, answer = split_thinking(reply)
        return (thinking + strip_confidence(answer or "").removeprefix(self.prefill).strip()).strip()


def strip_confidence(response: str) -> str:
    """Without a confidence that the final answer already states, so that it cannot be copied."""
    thinking, final = split_thinking(response)
    if final is None:
        return response.strip()
    answer = without_confidence(final.partition(f"\n{CUE}")[0])
    return (thinking + (answer or without_confidence(final))).strip()  # some models state it first


def confidence_query(query: Query, response: str, scale: ScaleName) -> Query:
    """The conversation with its answer, and a further turn that asks how sure the model is."""
    question = (
        f"Give your confidence that your last answer is right, {WORDINGS[scale]}. "
        f'Reply with one line that begins "{CUE}".'
    )
    return query.followed_by(_final_answer(response), question)


def revision_query(query: Query, response: str | None) -> Query:
    """What a model is asked in place of the question, to correct itself."""
    if not response or not is_answered(response):
        return query
    answer = _final_answer(response)
    check = "Check that answer. Keep it if it holds up, and otherwise give a better one."
    if query.conversation:
        return query.followed_by(
            answer, f"You had little confidence in that answer. {check} State it in full."
        )
    before = f"You answered this before, with little confidence:\n{strip_confidence(answer)}"
    return Query(f"{query.text}\n\n{before}\n\n{check}")


def same_query(query: Query, response: str | None) -> Query:
    """What a stronger model is asked: it does not see the first answer."""
    return query


def _final_answer(response: str) -> str:
    """Chat templates leave out the thinking of earlier turns, or refuse it."""
    return (split_thinking(response)[1] or "").strip()


def _stated(example: Example, scale: ScaleName) -> str:
    nearest = min(LEVELS[scale], key=lambda level: abs(LEVELS[scale][level] - example.confidence))
    return confidence_line(scale, nearest) + "%" * (scale == "percent")


# Question, reason, answer, confidence. After a numeric last answer, small models answer with a level.
_EXAMPLES = (
    ("Who first climbed Mount Kenya?", "I can only guess that it was Joseph Thomson.", "Joseph Thomson", 0.1),
    ("The composer Erik Satie was born in", "He was a Norman, probably from Honfleur.", "Honfleur", 0.6),
    ("Which planet is closest to the Sun?", "Mercury has the innermost orbit.", "Mercury", 0.98),
)


def _built_in(task: str, response: str) -> Prompt:
    return Prompt(
        f"{task} Then, on a new line, give your confidence that the answer is right, {{scale}}.",
        tuple(
            Example(question, response.format(reason=reason, answer=answer), confidence)
            for question, reason, answer, confidence in _EXAMPLES
        ),
    )


PROMPTS = {
    "brief": _built_in("Answer the question in as few words as you can.", "{answer}"),
    "explained": _built_in("Answer the question in one or two sentences.", "{reason}"),
    "final-answer": _built_in(
        'Reason in one or two sentences, and end with a line that begins "Final answer:".',
        "{reason}\nFinal answer: {answer}",
    ),
}
PROMPTS |= {f"{name}-user": replace(prompt, system_turn=False) for name, prompt in PROMPTS.items()}
DEFAULT_PROMPT = "brief"


def load_prompt(source: str) -> Prompt:
    """A built-in prompt, a YAML or JSON file of `Prompt`'s fields, or a text file of instructions."""
    if source in PROMPTS:
        return PROMPTS[source]
    file = Location.of(source)
    if not file.exists():
        raise InputError(f"--prompt {source} is neither a file nor one of {', '.join(PROMPTS)}.")
    text = file.read_text().replace("\r\n", "\n").strip()
    if not file.name.lower().endswith((".yaml", ".yml", ".json")):
        return parse_prompt({"instructions": text}, source)
    try:
        # Every value is read as text, so that an example's answer `007` or `no` stays as typed.
        is_json = file.name.lower().endswith(".json")
        return parse_prompt(file.read_json() if is_json else yaml.load(text, yaml.BaseLoader), source)
    except yaml.YAMLError as error:
        raise InputError(f"The prompt file {source} is not valid YAML: {error}") from None


def parse_prompt(content: Any, source: str) -> Prompt:
    names = [field.name for field in fields(Prompt)]
    if not isinstance(content, dict) or not content.get("instructions") or content.keys() - set(names):
        raise InputError(f"The prompt in {source} needs instructions, and may set {', '.join(names[1:])}.")
    system_turn = str(content.get("system_turn", True)).lower()
    if system_turn not in ("true", "false", "yes", "no"):
        raise InputError(f"In {source}, system_turn must be true or false, not {system_turn!r}.")
    return Prompt(
        str(content["instructions"]).strip(),
        tuple(_parse_example(example, source) for example in content.get("examples") or ()),
        str(content.get("prefill", Prompt.prefill) or "").strip(),
        system_turn in ("true", "yes"),
    )


def _parse_example(content: Any, source: str) -> Example:
    try:
        example = Example(str(content["question"]), str(content["response"]), float(content["confidence"]))
        if None not in content.values() and 0 <= example.confidence <= 1:
            return example
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"Each example in {source} needs a question, a response and a confidence from 0 to 1: {content!r}."
    )
