"""The winners as tables: under every method, and under one method as traces."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from calib.traces.schema import Status, with_columns
from calib.voting.rules import Vote
from calib.voting.sample_set import SampleSet


def votes_table(sample_set: SampleSet, votes: Mapping[str, Vote]) -> pa.Table:
    """A row for each question and method."""
    winner, correct, share = (
        np.column_stack([getattr(one, name) for one in votes.values()]).ravel()
        for name in ("winner", "correct", "share")
    )
    questions = _questions(sample_set, sample_set.scorer)
    return with_columns(
        questions.take(np.arange(len(questions)).repeat(len(votes))),
        method=list(votes) * len(questions),
        **_outcomes(sample_set, winner, correct),
        share=_nullable(share),
    )


def answer_traces(sample_set: SampleSet, votes: Mapping[str, Vote], method: str) -> pa.Table:
    """A trace for each question. Its confidence is the share of the question's traces that agree with it.

    Majority answers where `method` has no voter. A lone trace agrees with nothing, and gets no confidence.
    """
    own, majority = votes[method], votes["majority"]
    winner = np.where(own.winner >= 0, own.winner, majority.winner)
    correct = np.where(own.winner >= 0, own.correct, majority.correct)
    agrees = (sample_set.candidate >= 0) & (sample_set.candidate == winner[sample_set.question])
    is_lone = sample_set.sizes == 1
    status = np.select(
        [~sample_set.labelled, winner < 0, np.isnan(correct), is_lone],
        [Status.NO_GOLD, Status.NO_ANSWER, Status.GRADER_ERROR, Status.NO_CONFIDENCE],
        Status.OK,
    )
    return with_columns(
        _questions(sample_set, ", ".join(filter(None, [f"{method} vote", sample_set.scorer]))),
        sample=np.zeros_like(winner),
        question=sample_set.question_texts,
        gold=sample_set.golds,
        **_outcomes(sample_set, winner, correct),
        confidence=_nullable(np.where(is_lone, np.nan, sample_set.mean_by_question(agrees))),
        num_tokens=_nullable(sample_set.by_question(sample_set.tokens)).cast(pa.int64()),
        status=status.tolist(),
    )


def _questions(sample_set: SampleSet, scorer: str | None) -> pa.Table:
    ids = pa.array(sample_set.question_ids, pa.string())
    shared = {"model": sample_set.model, "dataset": sample_set.dataset, "scorer": scorer}
    columns = {name: pa.repeat(pa.scalar(value, pa.string()), len(ids)) for name, value in shared.items()}
    return pa.table(columns | {"question_id": ids})


def _outcomes(sample_set: SampleSet, winner: np.ndarray, correct: np.ndarray) -> dict[str, pa.Array]:
    return {
        "answer": pa.array(sample_set.answers, pa.string()).take(pa.array(winner, mask=winner < 0)),
        "correct": _nullable(correct).cast(pa.bool_()),
    }


def _nullable(values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
