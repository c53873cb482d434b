"""Batches of traces in; the same traces with `answer`, `correct` and `status` out."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from calib.engines.protocol import Engine
from calib.errors import InputError
from calib.grading.checker import TIMEOUT_SECONDS, shared_checker
from calib.grading.equivalence import equivalent
from calib.grading.extraction import final_text, last_box, read_answer, trace_answer
from calib.grading.judge import MAX_TOKENS, Case, Judge
from calib.grading.short import matches_short
from calib.traces.cells import MISSING
from calib.traces.schema import NOT_GENERATED, Status, with_columns

GRADERS = ("math", "short", "yesno", "choice", "judge")


class Row(NamedTuple):
    """The columns that grading reads. A table may lack any of them."""

    question: str | None
    gold: list[str | None] | None
    incorrect: list[str] | None
    response: str | None
    answer: str | None
    correct: bool | None
    finish_reason: str | None
    status: str | None

    @property
    def golds(self) -> tuple[str, ...]:
        return tuple(filter(str.strip, filter(None, self.gold or ())))

    @property
    def case(self) -> Case:
        said = (self.answer or "") if self.response is None else final_text(self.response)
        incorrect = [self.incorrect] if isinstance(self.incorrect, str) else self.incorrect or ()
        return Case(self.question or "", self.golds, said, incorrect)


class Grader:
    """Safe to share between threads.

    `exact_answers` takes the last box anywhere, as the CDG paper does. `timeout` is the processor time
    that math-verify has for one pair. The judge needs an `engine`, which stays the caller's to close.
    """

    def __init__(
        self,
        name: str,
        *,
        exact_answers: bool = False,
        timeout: float = TIMEOUT_SECONDS,
        engine: Engine | None = None,
        verdicts: Mapping[str, bool] | None = None,
        judge_max_tokens: int = MAX_TOKENS,
    ) -> None:
        if name not in GRADERS:
            raise InputError(f"Unknown grader {name!r}. Choose from: {', '.join(GRADERS)}.")
        if name == "judge" and engine is None:
            raise InputError("The judge grader needs a model to ask. Name one, or choose another --grader.")
        self.name = name
        self.exact_answers = exact_answers
        self._checker = shared_checker(timeout)
        self._judge = Judge(engine, verdicts, judge_max_tokens) if engine and name == "judge" else None

    def grade(self, table: pa.Table) -> pa.Table:
        rows = _rows(table)
        if self.name == "math":
            rows = [row._replace(gold=None) if _is_placeholder(row.golds) else row for row in rows]
        answers = [row.answer if row.status in NOT_GENERATED else self._answer(row) for row in rows]
        gradable = {
            index: (row, answer)
            for index, (row, answer) in enumerate(zip(rows, answers, strict=True))
            if answer and row.golds and row.status not in NOT_GENERATED
        }
        verdicts = dict(zip(gradable, self._decide(list(gradable.values())), strict=True))
        outcomes = [_outcome(row, verdicts.get(index)) for index, row in enumerate(rows)]
        return with_columns(
            table,
            answer=answers,
            correct=[correct for correct, _ in outcomes],
            status=[str(status) for _, status in outcomes],
        )

    def close(self) -> None:
        self._checker.close()

    def _answer(self, row: Row) -> str | None:
        if row.response is not None:
            question = row.question or ""
            return trace_answer(row.response, self.name, row.finish_reason, question, self.exact_answers)
        answered = row.answer and not row.answer.isspace() and row.finish_reason != "low_confidence"
        return row.answer if answered else None

    def _decide(self, answered: list[tuple[Row, str]]) -> list[bool | Status]:
        if self._judge:
            return self._judge.decide([row.case for row, _ in answered])
        cases = [(answer, row.golds, row.question or "") for row, answer in answered]
        verdicts = {case: self._compare(*case) for case in dict.fromkeys(cases)}
        return [verdicts[case] for case in cases]

    def _compare(self, answer: str, golds: tuple[str, ...], question: str) -> bool | Status:
        if self.name == "short":
            return matches_short(answer, golds, question)
        if self.name == "math":
            verdict: bool | Status = False
            for gold in golds:
                found = equivalent(last_box(gold) or gold, last_box(answer) or answer, self._checker)
                if found is True:
                    return True
                verdict = verdict or found
            return verdict
        wanted = {read_answer(gold, self.name, question) for gold in golds} - {None}
        return read_answer(answer, self.name, question) in wanted if wanted else Status.GRADER_ERROR


def kept_verdicts(judged: pa.Table) -> dict[str, bool]:
    """The verdicts in traces that the same judge graded before, for `Grader(verdicts=...)`."""
    return {row.case.key: row.correct for row in _rows(judged) if row.answer and row.correct is not None}


def check_gold(table: pa.Table, grader: str, source: str) -> None:
    """Refuse gold answers that this grader could never compare, before any work starts."""
    if grader == "math" and "gold" in table.column_names:
        _check_separators(pc.unique(pc.list_flatten(table["gold"])).drop_null().to_pylist(), source)
    if grader in ("yesno", "choice"):
        for row in _rows(table.select([name for name in ("question", "gold") if name in table.column_names])):
            if row.golds and not any(read_answer(gold, grader, row.question or "") for gold in row.golds):
                expected = "yes or no" if grader == "yesno" else "the letter or the text of an option"
                raise InputError(
                    f"{source}: the gold answer {row.golds[0]!r:.60} is not {expected}. "
                    "Correct it, or choose another --grader."
                )


def _check_separators(golds: list[str], source: str) -> None:
    """In a sheet with decimal commas, `1.250` may be 1250."""
    grouped = [gold for gold in golds if re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", gold)]
    comma = next((gold for gold in golds if re.fullmatch(r"-?\d+,\d\d?", gold)), None)
    if grouped and comma and len(grouped) == sum("." in gold or "\\" in gold for gold in golds):
        raise InputError(
            f"{source}: beside the gold answer {comma!r}, the point in {grouped[0]!r} may separate "
            "thousands. Save the numbers without thousands separators, or all with decimal points."
        )


def _is_placeholder(golds: tuple[str, ...]) -> bool:
    """What tables hold in place of a number. "None" can be a problem's answer."""
    return len(golds) == 1 and golds[0].lower() in MISSING and golds[0].lower() != "none"


def _rows(table: pa.Table) -> list[Row]:
    absent: list[Any] = [None] * table.num_rows
    columns = [table[name].to_pylist() if name in table.column_names else absent for name in Row._fields]
    return list(map(Row._make, zip(*columns, strict=True)))


def _outcome(row: Row, verdict: bool | Status | None) -> tuple[bool | None, str]:
    if row.status and row.status in NOT_GENERATED:
        return row.correct, row.status
    if not row.golds:
        return None, Status.NO_GOLD
    if verdict is None:
        return False, Status.NO_ANSWER
    if isinstance(verdict, Status):
        return None, verdict
    return verdict, Status.NO_CONFIDENCE if row.status == Status.NO_CONFIDENCE else Status.OK
