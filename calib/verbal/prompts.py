"""The prompt that asks for an answer and a confidence: built in by name, or from the user's file."""

from dataclasses import dataclass, fields, replace
from typing import Any

import yaml

from calib.errors import InputError
from calib.grading.stated import without_confidence
from calib.models.chat import Message
from calib.storage import Location
from calib.verbal.scale import CUE, LEVELS, ScaleName, confidence_line

# An answer ends where its confidence begins, or where a small model goes on to invent another example.
STOP = (CUE, "\nQuestion:")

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


def strip_confidence(response: str) -> str:
    """The answer alone, so that a confidence which it already states cannot be copied."""
    answer = response.partition(f"\n{CUE}")[0]
    return without_confidence(answer) or without_confidence(response)  # some models state it first


def revision_request(question: str, response: str | None) -> str:
    """What a model is asked in place of the question, to correct itself."""
    if not response:
        return question
    return (
        f"{question}\n\nYou answered this before, with little confidence:\n{strip_confidence(response)}\n\n"
        "Check that answer. Keep it if it holds up, and otherwise give a better one."
    )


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
