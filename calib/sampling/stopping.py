"""Sampling a question only until a stopping rule is satisfied."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.engines.protocol import Completion, Engine, EngineConfig
from calib.engines.registry import require
from calib.grading.extraction import trace_answer
from calib.grading.groups import AnswerGroups
from calib.sampling.answers import Answerer
from calib.sampling.rows import with_completions
from calib.traces.schema import with_columns
from calib.voting.features import WINDOW, lowest_window
from calib.voting.stopping import RULES, FixedBudget, Race, RuleOptions

# What a rule needs to know of a trace. A question's row carries this for its stored samples.
EVIDENCE_TYPE = pa.struct(
    {"sample": pa.int64(), "answer": pa.string(), "lowest_window": pa.float64(), "finish_order": pa.int64()}
)
EVIDENCE = tuple(EVIDENCE_TYPE.names)
QUESTION_KEY = ["dataset", "question_id"]
SAVINGS_COLUMNS = (*QUESTION_KEY, "num_tokens", "finish_reason")

Evidence = list[dict[str, Any]]


@dataclass(frozen=True)
class Stopping:
    answerer: Answerer
    new_rule: Callable[[], FixedBudget]
    window: int = WINDOW
    exact_answers: bool = False

    @classmethod
    def from_options(
        cls, answerer: Answerer, *, samples: int, exact_answers: bool = False, **options: Any
    ) -> Self:
        """The keywords are `generate`'s settings; `options` are those of `RuleOptions`."""
        rule = RuleOptions(**options)
        return cls(answerer, partial(rule.maker(), samples), rule.window, exact_answers)

    @property
    def in_flight(self) -> int:
        """About how many samples of a question run at once."""
        return len(self.new_rule().start())

    def unsettled(self, questions: pa.Table, stored: pa.Table) -> pa.Table:
        """The questions that stored traces do not settle, with those traces' evidence added to `stored`."""
        if "stored" not in questions.column_names:
            nothing = pa.repeat(pa.scalar([], pa.list_(EVIDENCE_TYPE)), len(questions))
            questions = questions.append_column("stored", nothing)
        if not len(stored):
            return questions
        evidence: list[Evidence] = questions["stored"].to_pylist()
        by_key = dict(zip(_keys(questions), evidence, strict=True))
        stored = stored.filter(pc.is_in(stored["question_id"], questions["question_id"].combine_chunks()))
        found = stored.select([name for name in EVIDENCE if name in stored.column_names]).to_pylist()
        for key, trace in zip(_keys(stored), found, strict=True):
            by_key.get(key, []).append(dict.fromkeys(EVIDENCE) | trace)
        asked = zip(questions["question"].to_pylist(), evidence, strict=True)
        keep = [not (traces and self._settle(text, traces)) for text, traces in asked]
        questions = with_columns(questions, stored=pa.array(evidence, pa.list_(EVIDENCE_TYPE)))
        return questions.filter(pa.array(keep, pa.bool_()))

    def sample(self, engine: Engine, task: pa.Table) -> Iterator[pa.Table]:
        """Yield the traces of one row of `unsettled` as they finish, and at last those that were aborted."""
        stored: Evidence = task["stored"][0].as_py()
        question, rule = task.drop_columns("stored"), self._resumed(task["question"][0].as_py(), stored)
        order = max((trace["finish_order"] or 0 for trace in stored), default=-1) + 1
        running: dict[int, Future[Completion]] = {}
        rows = None
        while True:
            if new := rule.start():
                futures = self.answerer.submit(engine, _rows(question, new), rule.floor)
                running.update(zip(new, futures, strict=True))
            if rule.done and isinstance(rule, Race) and running:
                engine.abort(list(running.values()))
                wait(running.values())
            if rows is not None:
                yield rows  # only now, so that the engine does not wait for whoever takes them
            if not running:
                return
            wait(running.values(), return_when=FIRST_COMPLETED)
            finished = {
                sample: running.pop(sample).result() for sample in list(running) if running[sample].done()
            }
            rows = self._with_evidence(_rows(question, list(finished)), list(finished.values()), order)
            order += len(rows)
            _report(rule, rows.select(EVIDENCE).to_pylist())

    def _settle(self, question: str | None, traces: Evidence) -> bool:
        """The traces may be only some of those stored, and a race is not settled by what follows a gap."""
        if isinstance(self.new_rule(), Race):
            gap = min(set(range(len(traces) + 1)) - {trace["finish_order"] for trace in traces})
            traces = [trace for trace in traces if trace["finish_order"] < gap]
        return self._resumed(question, traces).done

    def _resumed(self, question: str | None, stored: Evidence) -> FixedBudget:
        rule = self.new_rule()
        rule.group = AnswerGroups(question or "", self.exact_answers).add
        _report(rule, stored)
        return rule

    def _with_evidence(self, rows: pa.Table, completions: list[Completion], order: int) -> pa.Table:
        grader, question = rows["grader"][0].as_py(), rows["question"][0].as_py()
        answers = [
            trace_answer(done.text or "", grader, done.finish_reason, question, self.exact_answers)
            for done in completions
        ]
        lowest = np.array([lowest_window(done.token_confidence, self.window) for done in completions])
        return with_columns(
            with_completions(rows, completions),
            answer=answers,
            lowest_window=pa.array(lowest, mask=np.isnan(lowest)),
            finish_order=order + np.arange(len(rows)),
        )


def engine_for(config: EngineConfig, stop: str | None) -> EngineConfig:
    """`config`, with an engine that can run this rule. Refuses one that cannot."""
    ability = RULES[stop].ability if stop else None
    return require(config, ability, f"--stop {stop}") if ability else config


def savings(pieces: Iterable[pa.Table], budget: int) -> dict[str, int]:
    """What a rule saved, taking the traces that it cut or skipped to be as long as the question's others.

    The pieces need `SAVINGS_COLUMNS`.
    """
    counts = dict.fromkeys(("drawn", "ended_early", "aborted", "tokens"), 0)
    sums = []
    for piece in pieces:
        reasons = piece["finish_reason"].to_numpy()
        tokens = piece["num_tokens"].fill_null(0).to_numpy()
        whole = (reasons == "stop") | (reasons == "length")
        counts["drawn"] += len(piece)
        counts["ended_early"] += int((reasons == "low_confidence").sum())
        counts["aborted"] += int((reasons == "aborted").sum())
        counts["tokens"] += int(tokens.sum())
        sums.append(_by_question(with_columns(piece, tokens=tokens * whole, whole=whole.astype(np.int64))))
    mean_length = np.empty(0)
    if sums:
        totals = _by_question(pa.concat_tables(sums))
        mean_length = totals["tokens"].to_numpy() / totals["whole"].to_numpy().clip(min=1)
    estimate = round(budget * mean_length.sum())
    return {"budget": budget * mean_length.size, **counts, "estimated_tokens_without_rule": estimate}


def _report(rule: FixedBudget, traces: Evidence) -> None:
    for trace in sorted(traces, key=lambda trace: trace["finish_order"] or 0):
        rule.finish(trace["sample"], trace["answer"], trace["lowest_window"] or np.nan)


def _by_question(table: pa.Table) -> pa.Table:
    sums = table.group_by(QUESTION_KEY).aggregate([("tokens", "sum"), ("whole", "sum")])
    return sums.rename_columns({"tokens_sum": "tokens", "whole_sum": "whole"})


def _keys(table: pa.Table) -> Iterator[tuple[str, str]]:
    return zip(table["dataset"].to_pylist(), table["question_id"].to_pylist(), strict=True)


def _rows(question: pa.Table, samples: list[int]) -> pa.Table:
    return with_columns(question.take([0] * len(samples)), sample=samples)
