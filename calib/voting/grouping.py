"""Traces as sample sets: one for each model and data set, with equal answers joined and marked."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.grader import MixedGrader, check_gold
from calib.grading.groups import AnswerGroups, is_answer
from calib.questions.defaults import choose_grader
from calib.traces.schema import FAILED, NOT_GENERATED
from calib.traces.scorers import name_scorers
from calib.voting.features import WINDOW
from calib.voting.reduction import unpack
from calib.voting.sample_set import SampleSet, ratio


def build_sample_sets(
    reduced: pa.Table,
    positions: Sequence[float],
    window: int = WINDOW,
    *,
    exact_answers: bool = False,
    grader: str | None = None,
) -> list[SampleSet]:
    """`reduced` comes from `reduce_traces`. Answers with gold and no verdict are marked by `grader`."""
    if not _answered(reduced).any():
        raise InputError(
            "No trace has an answer. If the responses hold some, run `calib grade` first. "
            "If they were cut short, generate again with a larger --max-tokens."
        )
    reduced = name_scorers(reduced)
    left_out = {"failed": _is_in(reduced["status"], NOT_GENERATED), "aborted": _ended(reduced, "aborted")}
    cut_short = {
        "ended_early": _ended(reduced, "low_confidence"),
        "hit_token_limit": _ended(reduced, "length"),
    }
    sample_sets = []
    with closing(_Marker(grader)) as marker:
        for rows in _split(reduced, np.arange(len(reduced)), "model", "dataset"):
            kept = rows[~left_out["failed"][rows] & ~left_out["aborted"][rows]]
            apart = pc.count_distinct(reduced["scorer"].take(kept)).as_py() > 1
            for own in _split(reduced, kept, "scorer") if apart else [kept] * bool(kept.size):
                sample_set = _sample_set(reduced.take(own), list(positions), window, exact_answers, marker)
                sample_set.scorer = reduced["scorer"][own[0]].as_py() if apart else None
                sample_set.row_counts = {name: int(which[own].sum()) for name, which in cut_short.items()}
                sample_set.row_counts |= {name: int(which[rows].sum()) for name, which in left_out.items()}
                sample_sets.append(sample_set)
    return sample_sets


class _Marker(MixedGrader):
    """Grades for every sample set with the same graders: starting math-verify takes a second or two."""

    def __init__(self, name: str | None) -> None:
        super().__init__()
        self.name = name

    def verdicts(self, heads: pa.Table, cases: pa.Table, dataset: str) -> np.ndarray:
        name = self.name or choose_grader(heads, judge=False)
        check_gold(heads, name, dataset)
        return _floats(self.grade(cases.append_column("grader", pa.repeat(name, len(cases))))["correct"])


def _sample_set(
    table: pa.Table, positions: list[float], window: int, exact: bool, marker: _Marker
) -> SampleSet:
    question = _codes(table["question_id"])
    order = np.lexsort((table["sample"].to_numpy(), question))
    table, question = table.take(order), question[order]
    heads = _heads(table, question)

    # A spelling is one answer text within one question: it is compared and graded once.
    answered = np.flatnonzero(_answered(table))
    pairs = question[answered] * len(table) + _codes(table["answer"])[answered]
    spelling = _codes(pa.array(pairs))
    firsts = answered[np.unique(spelling, return_index=True)[1]]
    texts = table["answer"].take(firsts).to_pylist()
    question_texts = heads["question"].to_pylist()
    joined = np.arange(firsts.size) if exact else _join(texts, question[firsts], question_texts)
    candidate = np.full(len(table), -1)
    candidate[answered] = joined[spelling]

    correct = _floats(table["correct"])
    has_gold = _floats(pc.list_value_length(heads["gold"])) > 0
    labelled = has_gold | (np.bincount(question, ~np.isnan(correct)) > 0)
    unmarked = (np.isnan(correct) & has_gold[question] & ~_is_in(table["status"], FAILED))[answered]
    asked, which = np.unique(spelling[unmarked], return_inverse=True)
    if asked.size:
        cases = heads.take(question[firsts[asked]]).append_column(
            "answer", table["answer"].take(firsts[asked])
        )
        correct[answered[unmarked]] = marker.verdicts(heads, cases, table["dataset"][0].as_py())[which]
    correct[candidate < 0] = np.where(labelled, 0, np.nan)[question[candidate < 0]]

    # Traces of one answer can be marked differently, by a judge or by rounding. Most of them decide.
    right, marked = (np.bincount(candidate[answered], of[answered]) for of in (correct == 1, correct >= 0))
    features, tokens = unpack(table["features"]), _floats(table["num_tokens"])
    if features:
        tokens = np.where(np.isnan(tokens) & (features["length"] > 0), features["length"], tokens)
    if (tokens > 0).any():
        features["brevity"] = ratio(np.ones(tokens.size), tokens)
    if table["confidence"].null_count < len(table):
        features["confidence"] = _floats(table["confidence"])
    return SampleSet(
        model=table["model"][0].as_py(),
        dataset=table["dataset"][0].as_py(),
        scorer=None,
        question_ids=heads["question_id"].to_pylist(),
        question_texts=question_texts,
        golds=heads["gold"].to_pylist(),
        question=question,
        candidate=candidate,
        correct=correct,
        tokens=tokens,
        features=features,
        positions=positions,
        window=window,
        answers=[texts[first] for first in np.unique(joined, return_index=True)[1]],
        verdict=ratio(right, marked).round(),
        labelled=labelled,
    )


def _heads(table: pa.Table, question: np.ndarray) -> pa.Table:
    """A row for each question. A spreadsheet may give its gold on only one of its rows."""
    lacks_gold = ~(_floats(pc.list_value_length(table["gold"])) > 0)
    starts = np.unique(question, return_index=True)[1]
    return table.select(["question_id", "question", "gold"]).take(np.lexsort((lacks_gold, question))[starts])


def _join(texts: list[str], question: np.ndarray, question_texts: list[str | None]) -> np.ndarray:
    """[spelling]: its candidate, which equivalent spellings of one question share."""
    candidates: list[int] = []
    count = 0
    for start, size in zip(*np.unique(question, return_index=True, return_counts=True)[1:], strict=True):
        answers = AnswerGroups(question_texts[question[start]] or "")
        groups = [answers.add(text) or 0 for text in texts[start : start + size]]
        candidates += [count + group for group in groups]
        count += max(groups) + 1
    return np.array(candidates, np.int64)


def _split(table: pa.Table, rows: np.ndarray, *names: str) -> list[np.ndarray]:
    """`rows` in groups that agree in these columns, in order of first appearance."""
    if not names:
        return [rows]
    codes = _codes(table[names[0]].take(rows))
    groups = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return [part for group in groups for part in _split(table, group, *names[1:])]


def _codes(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Equal values get equal numbers, in order of first appearance."""
    return pc.index_in(column, pc.unique(column)).to_numpy(zero_copy_only=False).astype(np.int64)


def _answered(table: pa.Table) -> np.ndarray:
    said = np.array([is_answer(text) for text in pc.unique(table["answer"]).to_pylist()], bool)
    return said[_codes(table["answer"])] & ~_is_in(table["status"], NOT_GENERATED) & ~_ended(table, "aborted")


def _ended(table: pa.Table, reason: str) -> np.ndarray:
    return _is_in(table["finish_reason"], {reason})


def _is_in(column: pa.ChunkedArray, values: frozenset[str] | set[str]) -> np.ndarray:
    return pc.is_in(column, pa.array(map(str, values), pa.string())).to_numpy()


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    """NaN for null."""
    return np.array(column.cast(pa.float64()).to_numpy())
