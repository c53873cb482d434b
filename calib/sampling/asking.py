"""Asking an engine for a table's rows, in either mode."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import pyarrow as pa

from calib.engines.protocol import Completion, Engine, Floor, Request, Sampling
from calib.engines.seeds import request_seed
from calib.models.chat import Message
from calib.sampling.rows import NO_QUESTION, with_completions


@dataclass(frozen=True)
class Asking:
    """How a question becomes a request."""

    messages: Callable[[str], list[Message]]
    sampling: Sampling
    prefill: str = ""
    seed: int = 0
    use_adapter: bool = False

    def submit(self, engine: Engine, rows: pa.Table, floor: Floor | None = None) -> list[Future[Completion]]:
        """`rows` needs `question`, `question_id` and `sample`."""
        questions, ids, samples = (rows[name].to_pylist() for name in ("question", "question_id", "sample"))
        messages = {question: self.messages(question) for question in set(questions) if question}
        requests = [
            Request(
                messages[question],
                self.sampling,
                self.prefill,
                request_seed(self.seed, *key),
                self.use_adapter,
                floor,
            )
            for question, *key in zip(questions, ids, samples, strict=True)
            if question
        ]
        started = iter(engine.submit(requests))
        unasked: Future[Completion] = Future()
        unasked.set_result(NO_QUESTION)
        return [next(started) if question else unasked for question in questions]

    def sample(self, engine: Engine, rows: pa.Table) -> pa.Table:
        return with_completions(rows, [future.result() for future in self.submit(engine, rows)])
