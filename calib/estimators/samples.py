"""The final answers of a question's samples: those that the traces hold, or new ones."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from calib.engines.protocol import Engine
from calib.estimators.options import SignalOptions
from calib.grading.extraction import ENDED_EARLY, trace_answer
from calib.grading.registry import GRADERS
from calib.grading.reply import final_text
from calib.questions.query import Query
from calib.sampling.rows import Failure
from calib.traces.schema import KEY, Status

SAMPLE_ANSWERS = "sample_answers"  # a list for each row; null in it is a sample that gave no answer
SAMPLE_ANSWERS_TYPE = pa.list_(pa.string())
ANSWER_COLUMNS = (*KEY, "question", "response", "answer", "grader", "finish_reason", "status", "num_tokens")

Answers = list[str | None]


def records(rows: pa.Table, names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The rows with these columns, of which the table may lack any."""
    absent = dict.fromkeys(names)
    return [absent | row for row in rows.select([n for n in names if n in rows.column_names]).to_pylist()]


def final_answer(row: Mapping[str, Any]) -> str | None:
    """What the row would vote with; or what it had said, if it reached the token limit first."""
    grader = row["grader"] if row["grader"] in GRADERS else "short"
    response, question, reason = row["response"] or "", row["question"] or "", row["finish_reason"]
    answer = row["answer"] or trace_answer(response, grader, reason, question, exact=False)
    return answer or (final_text(response, question) if reason == "length" else "") or None


def is_sample(row: Mapping[str, Any]) -> bool:
    """A row that failed or was ended early says nothing of what the model would answer."""
    is_whole = row["finish_reason"] not in ENDED_EARLY and row["status"] != Status.ABORTED
    return row["response"] is not None and is_whole


def question_key(row: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(row[name] for name in KEY[:-1])


def draw_samples(
    engine: Engine, rows: pa.Table, asked: Mapping[int, Query], options: SignalOptions, seed: int
) -> tuple[dict[int, Answers], dict[int, int], dict[int, Failure]]:
    """For the row numbers in `asked`: the samples, the tokens that they took, and the failures.

    Held samples have the numbers and seeds of the job's own, so one in another batch is simply drawn again.
    """
    table = records(rows, ANSWER_COLUMNS)
    numbers = range(options.samples) if options.samples_held else range(-options.samples, 0)
    known = {(question_key(row), row["sample"]): row for row in table if is_sample(row)}
    missing = {
        (question_key(table[index]), number): index
        for index in asked
        for number in numbers
        if (question_key(table[index]), number) not in known
    }
    failed: dict[tuple, Failure] = {}
    if missing:
        keys = [
            {"question_id": table[i]["question_id"], "sample": number} for (_, number), i in missing.items()
        ]
        futures = options.prompt.answerer(options.sampling, seed).submit(
            engine, pa.Table.from_pylist(keys), asked=[asked[index] for index in missing.values()]
        )
        for (key, index), future in zip(missing.items(), futures, strict=True):
            if (done := future.result()).status != Status.OK:
                failed[key[0]] = done.status, f"A further sample failed. {done.error}"
            known[key] = table[index] | {
                "response": options.prompt.response(done.text or "", asked[index]),
                "answer": None,
                "finish_reason": done.finish_reason,
                "num_tokens": done.num_tokens,
            }
    answers, tokens, failures = {}, {}, {}
    by_question: dict[tuple, Answers] = {}
    for index in asked:
        if (question := question_key(table[index])) in failed:
            failures[index] = failed[question]
            continue
        samples = [known[question, number] for number in numbers]
        if question not in by_question:
            by_question[question] = list(map(final_answer, samples))
        answers[index] = by_question[question]
        tokens[index] = sum(row["num_tokens"] or 0 for row in samples if row is not table[index])
    return answers, tokens, failures
