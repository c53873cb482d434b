"""The evidence that existing answers already hold, found in one look at all their batches."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc

from calib.estimators.options import IMPORTED
from calib.estimators.samples import (
    ANSWER_COLUMNS,
    SAMPLE_ANSWERS,
    SAMPLE_ANSWERS_TYPE,
    Answers,
    final_answer,
    is_sample,
    question_key,
    records,
)
from calib.traces.schema import KEY, with_columns

EVIDENCE_COLUMNS = (*IMPORTED.values(), SAMPLE_ANSWERS)


@dataclass
class Holdings:
    columns: set[str] = field(default_factory=set)  # in which some row has a value
    gaps: set[str] = field(default_factory=set)  # of `EVIDENCE_COLUMNS`, those that some answer lacks
    longest_response: int = 0  # in characters
    fewest_samples: int = 0  # of a question
    usual_samples: int = 0  # the median, so that a few repeated questions do not pass for samples


class AnswerIndex:
    """A question's rows may lie in any batches, so with `keeps_samples` every final answer is kept."""

    def __init__(self, keeps_samples: bool) -> None:
        self.keeps_samples, self.found = keeps_samples, Holdings()
        self.samples: dict[tuple, dict[int, str | None]] = defaultdict(dict)

    def add(self, batch: pa.Table) -> None:
        found, answered = self.found, batch["response"].is_valid()
        found.columns |= {name for name in batch.column_names if batch[name].null_count < len(batch)}
        for name in EVIDENCE_COLUMNS:
            lacks = pc.and_(answered, batch[name].is_null()) if name in batch.column_names else answered
            found.gaps |= {name} if pc.any(lacks).as_py() else set()
        longest = pc.max(pc.utf8_length(batch["response"])).as_py() or 0
        found.longest_response = max(found.longest_response, longest)
        for row in filter(is_sample, records(batch, ANSWER_COLUMNS)) if self.keeps_samples else ():
            self.samples[question_key(row)][row["sample"]] = final_answer(row)

    def holdings(self) -> Holdings:
        sizes = list(map(len, self.samples.values())) or [0]
        self.found.fewest_samples, self.found.usual_samples = min(sizes), median_low(sizes)
        return self.found

    def with_samples(self, batch: pa.Table) -> pa.Table:
        """Each row with the answers of all its question's rows, if there are several."""
        keys = list(map(question_key, records(batch, KEY)))
        held: dict[tuple, Answers | None] = {}
        for key in set(keys):
            own = self.samples.get(key, {})
            held[key] = [own[number] for number in sorted(own)] if len(own) > 1 else None
        return with_columns(batch, **{SAMPLE_ANSWERS: pa.array(map(held.get, keys), SAMPLE_ANSWERS_TYPE)})
