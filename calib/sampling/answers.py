"""Asking an engine for the answers to a table's rows, in either mode."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from calib.engines.protocol import Completion, Engine, Floor, Request, Sampling
from calib.engines.seeds import request_seed
from calib.models.chat import Chat, Message
from calib.questions.query import Query, queries
from calib.sampling.rows import NO_QUESTION, with_completions


@dataclass(frozen=True)
class Answerer:
    """A question goes into our prompt, with its prefill and stop texts. A conversation gets none of them."""

    messages: Callable[[str], list[Message]]
    sampling: Sampling
    prefill: str = ""
    seed: int = 0
    use_adapter: bool = False
    system: str | None = None  # for conversations; `messages` has it for questions

    def request(self, query: Query) -> Request:
        if query.conversation:
            turns = query.with_system(self.system).turns()
            return Request(turns, replace(self.sampling, stop=()), use_adapter=self.use_adapter)
        return Request(self.messages(query.text), self.sampling, self.prefill, use_adapter=self.use_adapter)

    def submit(
        self, engine: Engine, rows: pa.Table, floor: Floor | None = None, asked: Sequence[Query] | None = None
    ) -> list[Future[Completion]]:
        """`rows` needs `question_id` and `sample`, and a question unless `asked` replaces them all."""
        asked = queries(rows) if asked is None else asked
        distinct = {query: self.request(query) for query in set(asked) if query}
        keys = zip(rows["question_id"].to_pylist(), rows["sample"].to_pylist(), strict=True)
        requests = [
            replace(distinct[query], seed=request_seed(self.seed, *key), floor=floor)
            for query, key in zip(asked, keys, strict=True)
            if query
        ]
        started = iter(engine.submit(requests))
        unasked: Future[Completion] = Future()
        unasked.set_result(NO_QUESTION)
        return [next(started) if query else unasked for query in asked]

    def sample(self, engine: Engine, rows: pa.Table, asked: Sequence[Query] | None = None) -> pa.Table:
        return with_completions(rows, [future.result() for future in self.submit(engine, rows, asked=asked)])

    def preview(self, chat: Chat | None, row: Mapping[str, Any]) -> str | list[Message] | None:
        if not (query := Query.of(row)):
            return None
        request = self.request(query)
        return chat.render(request.messages, request.prefill) if chat else list(request.messages)
