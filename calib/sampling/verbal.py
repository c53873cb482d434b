"""Verbal mode: an answer, and the confidence that the model puts on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa

from calib.engines.protocol import Engine, Request, Sampling, TokenEngine
from calib.grading.stated import parse_confidence
from calib.models.chat import Chat, Message
from calib.models.thoughts import is_answered
from calib.questions.query import Query, queries
from calib.sampling.answers import Answerer
from calib.sampling.confidence import ConfidenceReader
from calib.sampling.rows import with_failures
from calib.traces.schema import Status, with_columns
from calib.traces.scorers import Scorer
from calib.verbal.prompts import INVENTED_QUESTION, Prompt, confidence_query
from calib.verbal.scale import CUE, ScaleName


@dataclass(frozen=True)
class VerbalAnswerer:
    """With `wording` the model writes its confidence and that text is parsed; else `reader` gives it."""

    prompt: Prompt
    sampling: Sampling
    reader: ConfidenceReader | None = None  # None for an engine that gives text only
    wording: ScaleName | None = None
    seed: int = 0
    answering_adapter: str | None = None
    thinks: bool = False  # so that we cannot begin its answer for it
    system: str | None = None  # for conversations; `prompt` has it for questions
    reads_confidence: bool = True  # False leaves `reader` to the estimators, whose pass it then shares

    def sample(self, engine: Engine, rows: pa.Table) -> pa.Table:
        asked = [query.with_system(self.system) for query in queries(rows)]
        rows = self.answerer(self._parses_text).sample(engine, rows, asked)
        replies = rows["response"].to_pylist()
        rows = self._with_answers(rows, asked)
        if self.reader and self.reads_confidence:
            rows = self.reader.read(cast(TokenEngine, engine), rows, asked)
        return self._with_stated(engine, rows, asked, replies) if self._parses_text else rows

    def answer(self, engine: Engine, rows: pa.Table, asked: Sequence[Query]) -> pa.Table:
        """The answers to `asked`, without a confidence."""
        return self._with_answers(self.answerer().sample(engine, rows, asked), asked)

    def request(self, query: Query) -> Request:
        return self.answerer(self._parses_text).request(query.with_system(self.system))

    def preview(self, chat: Chat | None, row: Mapping[str, Any]) -> str | list[Message] | None:
        return replace(self.answerer(), system=self.system).preview(chat, row)

    @cached_property
    def scale(self) -> ScaleName:
        return self.wording or (self.reader.elicitation.scale.name if self.reader else "percent")

    @property
    def _parses_text(self) -> bool:
        return self.wording is not None or self.reader is None

    def answerer(self, states_confidence: bool = False) -> Answerer:
        # With no prefill to follow, a model may state its confidence first, or put the cue in bold.
        stop = (INVENTED_QUESTION,) if states_confidence or self.thinks else (CUE, INVENTED_QUESTION)
        return Answerer(
            partial(self.prompt.messages, scale=self.scale),
            replace(self.sampling, stop=stop),
            "" if self.thinks else self.prompt.prefill,
            self.seed,
            self.answering_adapter is not None,
        )

    def _with_answers(self, rows: pa.Table, asked: Sequence[Query]) -> pa.Table:
        responses = [
            self.prompt.response(reply) if reply and not query.conversation else reply
            for query, reply in zip(asked, rows["response"].to_pylist(), strict=True)
        ]
        return with_columns(rows, response=responses)

    def _with_stated(
        self, engine: Engine, rows: pa.Table, asked: Sequence[Query], replies: list[str | None]
    ) -> pa.Table:
        """A conversation's confidence is asked for in a further turn, whose reply is then the one kept."""
        further = {
            index: confidence_query(query, reply, self.scale)
            for index, (query, reply) in enumerate(zip(asked, replies, strict=True))
            if query.conversation and reply and is_answered(reply)
        }
        failures = {}
        if further:
            answerer = self.answerer(True)
            futures = answerer.submit(engine, rows.take(list(further)), asked=list(further.values()))
            for index, future in zip(further, futures, strict=True):
                completion = future.result()
                replies[index] = completion.text
                if completion.status != Status.OK:
                    failures[index] = completion.status, completion.error
        stated = [parse_confidence(reply) if reply else None for reply in replies]
        rows = with_columns(rows, confidence=stated, reply=pa.array(replies, pa.string()))
        merged = self.reader.scorer.merged if self.reader else None
        scorer = Scorer(self.answering_adapter, merged, wording=self.wording or "percent")
        return scorer.attribute(with_failures(rows, failures))
