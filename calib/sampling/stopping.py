"""Sampling a question only until a stopping rule is satisfied."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calib.engines.protocol import Completion, Engine
from calib.grading.equivalence import canonical
from calib.grading.extraction import trace_answer
from calib.sampling.asking import Asking
from calib.sampling.rows import with_completions
from calib.traces.schema import with_columns
from calib.voting.features import lowest_window
from calib.voting.stopping import FixedBudget

# What a rule needs to know of a trace. A task carries these for the samples that are already stored.
EVIDENCE = ("sample", "answer", "lowest_window")

Evidence = dict[int, tuple[str | None, float]]


@dataclass(frozen=True)
class Stopping:
    asking: Asking
    new_rule: Callable[[], FixedBudget]
    window: int
    exact_answers: bool = False

    def tasks(self, questions: Iterable[pa.Table], stored: pa.Table) -> Iterator[pa.Table]:
        """A row for each question that its stored traces do not settle, with those traces' evidence."""
        known: dict[tuple[str, str], list[dict]] = {}
        for row in stored.to_pylist():
            known.setdefault((row.pop("dataset"), row.pop("question_id")), []).append(row)
        for batch in questions:
            for index, key in enumerate(
                zip(*batch.select(["dataset", "question_id"]).to_pydict().values(), strict=True)
            ):
                traces = known.get(key, [])
                if not self._catch_up(self.new_rule(), _evidence(traces)).done:
                    yield with_columns(batch.slice(index, 1), stored=[traces])

    def sample(self, engine: Engine, task: pa.Table) -> Iterator[pa.Table]:
        """Yield the question's traces as they finish. Only samples that the rule will need are started."""
        evidence = _evidence(task["stored"][0].as_py())
        question, rule = task.drop_columns("stored"), self.new_rule()
        running: dict[int, Future[Completion]] = {}
        while not self._catch_up(rule, evidence).done or running:
            wanted = range(rule.taken, rule.taken + rule.needed)
            if new := [sample for sample in wanted if sample not in evidence and sample not in running]:
                futures = self.asking.submit(engine, _rows(question, new), rule.floor)
                running.update(zip(new, futures, strict=True))
            wait(set(running.values()), return_when=FIRST_COMPLETED)
            finished = {
                sample: running.pop(sample).result() for sample in list(running) if running[sample].done()
            }
            rows = self._with_evidence(_rows(question, list(finished)), list(finished.values()))
            evidence |= _evidence(rows.select(EVIDENCE).to_pylist())
            yield rows

    def _catch_up(self, rule: FixedBudget, evidence: Evidence) -> FixedBudget:
        """Feed the rule in sample order, up to the first trace that has not finished."""
        while not rule.done and rule.taken in evidence:
            answer, lowest = evidence[rule.taken]
            rule.add(canonical(answer) if answer and not self.exact_answers else answer, lowest)
        return rule

    def _with_evidence(self, rows: pa.Table, completions: list[Completion]) -> pa.Table:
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
        )


def savings(traces: pa.Table, budget: int) -> dict[str, int]:
    """What a rule saved, taking the traces that it cut or skipped to be as long as the question's others."""
    keys = traces.select(["dataset", "question_id"]).to_pydict().values()
    question = np.unique([repr(key) for key in zip(*keys, strict=True)], return_inverse=True)[1]
    tokens = traces["num_tokens"].to_numpy()
    reasons = np.array(traces["finish_reason"].to_pylist())
    whole = (reasons == "stop") | (reasons == "length")
    mean_length = np.bincount(question, tokens * whole) / np.bincount(question, whole).clip(min=1)
    return {
        "budget": budget * len(mean_length),
        "drawn": len(traces),
        "ended_early": int((reasons == "low_confidence").sum()),
        "tokens": int(tokens.sum()),
        "estimated_tokens_without_rule": round(budget * mean_length.sum()),
    }


def _rows(question: pa.Table, samples: list[int]) -> pa.Table:
    return with_columns(question.take([0] * len(samples)), sample=samples)


def _evidence(traces: Iterable[dict]) -> Evidence:
    return {trace["sample"]: (trace["answer"], trace["lowest_window"] or np.nan) for trace in traces}
