"""Reading the distribution over confidence levels that follows an answer, in one more step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calib.engines.local import NOT_FINITE, too_long
from calib.engines.protocol import TokenEngine
from calib.models.chat import REFUSALS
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
        asked = queries(rows) if asked is None else asked
        prompts: dict[int, list[int]] = {}
        failures: dict[int, Failure] = {}
        for index, (query, response) in enumerate(zip(asked, rows["response"].to_pylist(), strict=True)):
            if query and is_answered(response):
                try:
                    prompts[index] = self.elicitation.confidence_ids(engine.chat, query, response)
                except REFUSALS as error:
                    failures[index] = Status.BAD_ROW, str(error)
        scale = self.elicitation.scale
        logprobs = np.full((len(rows), len(scale.token_ids)), np.nan)
        use_adapter = self.scorer.adapter is not None
        logprobs[list(prompts)] = engine.logprobs(list(prompts.values()), scale.token_ids, use_adapter)
        readouts = scale.read(logprobs, self.elicitation.readout)
        for index, prompt in prompts.items():
            if len(prompt) >= engine.max_length:
                reason = too_long("The question with its answer", len(prompt), engine.max_length)
                failures[index] = Status.PROMPT_TOO_LONG, reason
            elif np.isnan(readouts["confidence"][index]):
                # Logits that overflow here did so for the answer too, which must then get no label.
                failures[index] = Status.ENGINE_ERROR, NOT_FINITE
        columns = {name: pa.array(values, mask=np.isnan(values)) for name, values in readouts.items()}
        # An answer that was too long for an earlier scorer may fit this one.
        before = rows["status"].to_pylist() if "status" in rows.column_names else []
        mended = {
            index: (Status.OK, None)
            for index, status in enumerate(before)
            if status == Status.PROMPT_TOO_LONG and index in prompts
        }
        return self.scorer.attribute(with_failures(with_columns(rows, **columns), mended | failures))
