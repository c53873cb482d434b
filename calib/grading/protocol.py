"""What every grader is given and gives."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from calib.engines.protocol import Engine
from calib.errors import InputError
from calib.grading.checker import TIMEOUT_SECONDS
from calib.grading.markers import marked_answers
from calib.grading.notation import without_markup
from calib.grading.registry import find_grader
from calib.grading.reply import final_text
from calib.grading.stated import without_confidence
from calib.traces.schema import Status

JUDGE_MAX_TOKENS = 1024  # a verdict is one word; the rest is room for a judge that explains itself

Verdict = bool | Status  # right or wrong, or why that is unknown


class Case(NamedTuple):
    """The columns of a trace that grading reads. A table may lack any of them."""

    question: str | None = None
    messages: list[dict[str, str]] | None = None
    context: str | None = None
    gold: list[str | None] | None = None
    incorrect: list[str] | None = None
    response: str | None = None
    answer: str | None = None
    correct: bool | None = None
    finish_reason: str | None = None
    status: str | None = None

    @property
    def golds(self) -> tuple[str, ...]:
        return tuple(filter(str.strip, filter(None, self.gold or ())))

    @property
    def said(self) -> str:
        """The response as its reader sees it, or else the answer."""
        return (
            (self.answer or "")
            if self.response is None
            else without_confidence(final_text(self.response, self.question or ""))
        )


def read_cases(table: pa.Table) -> list[Case]:
    absent: list[Any] = [None] * table.num_rows
    columns = [table[name].to_pylist() if name in table.column_names else absent for name in Case._fields]
    return list(map(Case._make, zip(*columns, strict=True)))


@dataclass(frozen=True)
class GraderOptions:
    name: str
    timeout: float = TIMEOUT_SECONDS
    engine: Engine | None = None
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    max_tokens: int = JUDGE_MAX_TOKENS


class Method(Protocol):
    """One way to find and mark answers, shared between threads. A subclass needs only `compare`."""

    reads_confidence: bool = False  # whether `extract` is given the text with its stated confidence

    def __init__(self, options: GraderOptions) -> None:
        """Starts nothing: a method is also made just to extract answers or check gold."""

    def extract(self, text: str, truncated: bool, question: str) -> str | None:
        """The answer in a response's final text: a marked one, else the whole, unless that was cut off."""
        for marked in marked_answers(text, truncated):
            if not marked.text:
                return None
            if answer := self.read(without_markup(marked.text), question):
                return answer
        return None if truncated else self.read(text, question)

    def read(self, text: str, question: str) -> str | None:
        """Text that is known to be the answer, in the form that is stored and voted on."""
        return text.strip() or None

    def has_gold(self, golds: tuple[str, ...]) -> bool:
        return bool(golds)

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> Verdict:
        raise NotImplementedError

    def decide(self, cases: Sequence[Case]) -> list[Verdict]:
        """For cases that have an answer and gold. Override it to see more of them than `compare` does."""
        keys = [(case.answer or "", case.golds, case.question or "") for case in cases]
        verdicts = {key: self.compare(*key) for key in dict.fromkeys(keys)}
        return [verdicts[key] for key in keys]

    def check_gold(self, table: pa.Table, source: str) -> None:
        """Raise `InputError` for gold answers that could never be compared."""
        return

    def close(self) -> None:
        return


def refuse_unread_gold(method: Method, table: pa.Table, source: str, expected: str) -> None:
    """For a method whose answers have a fixed form, which `expected` describes."""
    for case in read_cases(
        table.select([name for name in ("question", "gold") if name in table.column_names])
    ):
        if case.golds and not any(method.read(gold, case.question or "") for gold in case.golds):
            raise InputError(
                f"{source}: the gold answer {case.golds[0]!r:.60} is not {expected}. "
                "Correct it, or choose another --grader."
            )


def make_method(options: GraderOptions) -> Method:
    return pkgutil.resolve_name(find_grader(options.name).target)(options)
