"""Reading the distribution over confidence levels that follows an answer, in one more step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calib.engines.local import NOT_FINITE, too_long
from calib.engines.protocol import Reading, ReadingResult, TokenEngine
from calib.models.chat import REFUSALS, Chat
from calib.models.thoughts import is_answered
from calib.questions.query import Query, queries
from calib.sampling.rows import Failure, with_failures
from calib.traces.schema import Status, with_columns
from calib.traces.scorers import Scorer
from calib.verbal.elicitation import Elicitation


@dataclass(frozen=True)
class ConfidenceReader:
    elicitation: Elicitation
    scorer: Scorer

    def read(self, engine: TokenEngine, rows: pa.Table, asked: Sequence[Query] | None = None) -> pa.Table:
        """`rows` needs `response`, and a question unless `asked` replaces them all.

        A row without a question or a final answer gets a null confidence. One that cannot be read fails.
        """
        readings, failures = self.readings(engine.chat, rows, queries(rows) if asked is None else asked)
        results = dict(zip(readings.values(), engine.read(list(readings.values())), strict=True))
        rows, unread = self.with_confidence(rows, readings, results, engine.max_length)
        return with_failures(rows, failures | unread)

    def readings(
        self, chat: Chat, rows: pa.Table, asked: Sequence[Query]
    ) -> tuple[dict[int, Reading], dict[int, Failure]]:
        """What the engine must read, and the rows that the template refuses, by their numbers."""
        readings: dict[int, Reading] = {}
        failures: dict[int, Failure] = {}
        for index, (query, response) in enumerate(zip(asked, rows["response"].to_pylist(), strict=True)):
            if query and is_answered(response):
                try:
                    tokens = self.elicitation.confidence_ids(chat, query, response)
                except REFUSALS as error:
                    failures[index] = Status.BAD_ROW, str(error)
                else:
                    use_adapter = self.scorer.adapter is not None
                    readings[index] = Reading(tokens, use_adapter, self.elicitation.scale.token_ids)
        return readings, failures

    def with_confidence(
        self,
        rows: pa.Table,
        readings: Mapping[int, Reading],
        results: Mapping[Reading, ReadingResult | None],
        max_length: int,
    ) -> tuple[pa.Table, dict[int, Failure]]:
        """The rows with their confidences, and those that could not be read."""
        scale = self.elicitation.scale
        logprobs = np.full((len(rows), len(scale.token_ids)), np.nan)
        failures: dict[int, Failure] = {}
        for index, reading in readings.items():
            if failure := reading_failure(reading, result := results[reading], max_length):
                failures[index] = failure
            elif result:
                logprobs[index] = result.choices
        readouts = scale.read(logprobs, self.elicitation.readout)
        columns = {name: pa.array(values, mask=np.isnan(values)) for name, values in readouts.items()}
        return self.scorer.attribute(mended(with_columns(rows, **columns), readings)), failures


def reading_failure(reading: Reading, result: ReadingResult | None, max_length: int) -> Failure | None:
    if result is None:
        reason = too_long("The question with its answer", len(reading.tokens), max_length)
        return Status.PROMPT_TOO_LONG, reason
    logprobs = None if result.measures is None else result.measures[:, 0]
    if any(
        np.isnan(values).any() for values in (result.choices, logprobs, result.states) if values is not None
    ):
        # Logits that overflow here did so for the answer too, which must then get no label.
        return Status.ENGINE_ERROR, NOT_FINITE
    return None


def mended(rows: pa.Table, read: Collection[int]) -> pa.Table:
    """An answer that was too long for an earlier scorer may fit this one."""
    before = rows["status"].to_pylist() if "status" in rows.column_names else [None] * len(rows)
    return with_failures(rows, {i: (Status.OK, None) for i in read if before[i] == Status.PROMPT_TOO_LONG})
