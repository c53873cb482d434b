"""One batch's evidence, gathered once for all estimators."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from os.path import commonprefix
from typing import Any, cast

import numpy as np
import pyarrow as pa

from calib.engines.protocol import (
    THINKING_TOKENS,
    Completion,
    Engine,
    Reading,
    ReadingResult,
    Request,
    Sampling,
    TokenEngine,
    generate,
)
from calib.engines.tokens import MEASURES
from calib.estimators.options import IMPORTED, SignalOptions
from calib.estimators.protocol import OF_TOKENS, Evidence, Gathered
from calib.estimators.samples import SAMPLE_ANSWERS, SAMPLE_ANSWERS_TYPE, draw_samples, records
from calib.estimators.spans import answer_tokens, field_logprobs
from calib.estimators.verdict import VERDICT_SAMPLING, verdict_query, verdict_reading, verdict_tokens
from calib.grading.stated import parse_confidence
from calib.models.chat import REFUSALS
from calib.models.thoughts import is_answered
from calib.policy.signals import read_signal
from calib.questions.query import Query, queries
from calib.sampling.confidence import ConfidenceReader, mended, reading_failure
from calib.sampling.rows import TOKEN_DETAILS, Failure
from calib.traces.schema import Status, with_columns
from calib.traces.scorers import WORDING, Scorer
from calib.verbal.prompts import confidence_query

STATING_SAMPLING = Sampling(64, thinking_tokens=THINKING_TOKENS)


class Batch:
    """Its methods add to `evidence`. A row without a question or a final answer gets none."""

    def __init__(self, rows: pa.Table, needs: Collection[Evidence], options: SignalOptions) -> None:
        self.rows, self.needs, self.options = rows, needs, options
        self.queries, self.responses = queries(rows), rows["response"].to_pylist()
        self.answered = {
            index: response
            for index, response in enumerate(self.responses)
            if is_answered(response) and response.strip()
        }
        self.asked = {index: self.queries[index] for index in self.answered if self.queries[index]}
        self.evidence: list[Gathered] = [{} for _ in self.responses]
        self.fields: dict[int, Any] = {}
        self.spent: list[dict[str, int]] = [{} for _ in self.responses]  # tokens, by piece of work
        self.failures: dict[int, Failure] = {}

    def take_generated(self) -> None:
        if TOKEN_DETAILS not in self.rows.column_names:
            return
        details, self.rows = self.rows[TOKEN_DETAILS], self.rows.drop_columns(TOKEN_DETAILS)
        for index, response in self.answered.items():
            if (tokens := details[index]).is_valid:
                pieces = tokens["pieces"].as_py()
                prefill = "" if self.queries[index].conversation else self.options.prompt.prefill
                span = answer_tokens(pieces, response, prefill)
                measures = tokens["measures"].values.to_numpy().reshape(-1, len(MEASURES))
                self._add_measures(index, pieces[span], measures[span])

    def take_imported(self, has_end_token: bool) -> None:
        """With `has_end_token`, a trace that stopped by itself has a last value that is not the answer's."""
        reasons = records(self.rows, ("response", "finish_reason")) if has_end_token else []
        for need, column in IMPORTED.items():
            if column in self.options.imported and column in self.rows.column_names:
                for index in self.answered:
                    if (cell := self.rows[column][index]).is_valid:
                        values = cell.values.to_numpy(zero_copy_only=False).astype(float)
                        ended = has_end_token and reasons[index]["finish_reason"] == "stop"
                        if (values := values[:-1] if ended else values).size:
                            self.evidence[index].setdefault(need, values)

    def forgo(self, needs: Collection[Evidence]) -> None:
        """An answer that lacks this evidence now is not to get it from the model."""
        for found in self.evidence:
            found.update({need: None for need in needs if need not in found})

    def read(self, engine: TokenEngine, reader: ConfidenceReader | None) -> None:
        """All in one call, so that the engine runs once what the texts have in common."""
        answers = self._each(lambda index, query: self._answer_reading(engine, index, query))
        verdicts: dict[int, Reading] = {}
        if Evidence.VERDICT in self.needs:
            yes, no = verdict_tokens(engine.chat.tokenizer)
            verdicts = self._each(
                lambda i, q: verdict_reading(engine.chat, self._shown(q), self.answered[i], yes + no)
            )
        shown = list(map(self._shown, self.queries))
        stated, refused = reader.readings(engine.chat, self.rows, shown) if reader else ({}, {})
        texts = {index: reading for index, (reading, _) in answers.items()}
        readings = [*texts.values(), *verdicts.values(), *stated.values()]
        results = dict(zip(readings, engine.read(readings), strict=True))
        for piece, own in (("answer", texts), ("p_true", verdicts), ("verbal", stated)):
            self._count_tokens(piece, own)

        def sound(index: int, reading: Reading) -> ReadingResult:
            if failure := reading_failure(reading, results[reading], engine.max_length):
                self.failures[index] = failure
            return ReadingResult() if failure else cast(ReadingResult, results[reading])

        for index, (reading, pieces) in answers.items():
            if (result := sound(index, reading)).measures is not None:
                self._add_measures(index, pieces, result.measures)
            if result.states is not None:
                self.evidence[index][Evidence.STATES] = result.states
        for index, reading in verdicts.items():
            if (choices := sound(index, reading).choices) is not None:
                words = np.split(choices.astype(float), [len(yes)])
                self.evidence[index][Evidence.VERDICT] = np.array(list(map(np.logaddexp.reduce, words)))
        self.rows = mended(self.rows, {*answers, *verdicts})
        if reader:
            self.rows, unread = reader.with_confidence(self.rows, stated, results, engine.max_length)
            self.failures |= refused | unread

    def ask_for_verdicts(self, engine: Engine) -> None:
        """For an engine that cannot read any token's probability."""
        asked = {i: verdict_query(self._shown(query), self.answered[i]) for i, query in self.asked.items()}
        for index, completion in self._ask(engine, "p_true", asked, VERDICT_SAMPLING).items():
            if completion.choices is not None:
                self.evidence[index][Evidence.VERDICT] = completion.choices

    def ask_for_confidences(self, engine: Engine, model: str) -> None:
        """In a further turn, but where the model has already written one in its reply."""
        wordings = records(self.rows, ("response", WORDING))
        if len(wordings) and all(row[WORDING] for row in wordings):
            return
        asked = {
            index: confidence_query(self._shown(query), self.answered[index], "percent")
            for index, query in self.asked.items()
            if not wordings[index][WORDING]
        }
        confidences = read_signal(self.rows, "confidence").to_pylist()
        confidences = [
            value if row[WORDING] else None for value, row in zip(confidences, wordings, strict=True)
        ]
        for index, completion in self._ask(engine, "verbal", asked, STATING_SAMPLING).items():
            confidences[index] = parse_confidence(completion.text) if completion.text else None
        self.rows = Scorer(model=model, wording="percent").attribute(
            with_columns(self.rows, confidence=confidences)
        )

    def take_confidences(self) -> None:
        for index, confidence in enumerate(read_signal(self.rows, "confidence").to_pylist()):
            self.evidence[index][Evidence.STATED] = confidence

    def sample(self, engine: Engine | None, seed: int) -> None:
        """Fill in `SAMPLE_ANSWERS` for the rows that hold none."""
        table = records(self.rows, ("response", SAMPLE_ANSWERS, "num_tokens"))
        answers = {index: held for index in self.answered if (held := table[index][SAMPLE_ANSWERS])}
        tokens = {
            index: (len(held) - 1) * (table[index]["num_tokens"] or 0) for index, held in answers.items()
        }
        lacking = {i: query for i, query in self.asked.items() if i not in answers and i not in self.failures}
        if engine and lacking:
            drawn, spent, failures = draw_samples(engine, self.rows, lacking, self.options, seed)
            answers, tokens, self.failures = answers | drawn, tokens | spent, self.failures | failures
        for index, count in tokens.items():
            self.spent[index]["samples"] = count
        column = pa.array(map(answers.get, range(len(table))), SAMPLE_ANSWERS_TYPE)
        self.rows = with_columns(self.rows, **{SAMPLE_ANSWERS: column})

    def _count_tokens(self, piece: str, readings: Mapping[int, Reading]) -> None:
        """What all begin with is run once, so they share its cost."""
        shared = len(commonprefix([tuple(reading.tokens) for reading in readings.values()]))
        for index, reading in readings.items():
            self.spent[index][piece] = len(reading.tokens) - shared + shared // len(readings)

    def _shown(self, query: Query) -> Query:
        return query.with_system(self.options.prompt.system)

    def _each(self, make: Callable[[int, Query], Any]) -> dict[int, Any]:
        """What `make` gives for each row that was asked, unless that is None or the template refuses it."""
        made = {}
        for index, query in self.asked.items():
            try:
                made[index] = make(index, query)
            except REFUSALS as error:
                self.failures[index] = Status.BAD_ROW, str(error)
        return {index: value for index, value in made.items() if value}

    def _answer_reading(
        self, engine: TokenEngine, index: int, query: Query
    ) -> tuple[Reading, list[str]] | None:
        lacks = {need for need in self.needs if need not in self.evidence[index]}
        unwanted: dict[str, Any] = {} if lacks & OF_TOKENS else {"measured": range(0)}
        unwanted |= {} if Evidence.STATES in lacks else {"states": range(0)}
        if len(unwanted) == 2:
            return None
        reading, pieces = self.options.prompt.reading(engine.chat, query, self.answered[index])
        return (replace(reading, **unwanted), pieces) if pieces else None

    def _add_measures(self, index: int, pieces: list[str], measures: np.ndarray) -> None:
        if not pieces:
            return
        named = dict(zip(MEASURES, measures.astype(float).T, strict=True))
        self.evidence[index] = {
            Evidence.LOGPROBS: named["logprob"],
            Evidence.CONFIDENCES: named["confidence"],
            Evidence.MARGINS: named["margin"],
            Evidence.ENTROPIES: named["top_entropy" if self.options.entropy == "top 20" else "entropy"],
        } | self.evidence[index]
        if fields := field_logprobs(pieces, named["logprob"]):
            self.fields[index] = [(path, value if np.isfinite(value) else None) for path, value in fields]

    def _ask(
        self, engine: Engine, piece: str, asked: Mapping[int, Query], sampling: Sampling
    ) -> dict[int, Completion]:
        completions = generate(engine, [Request(query.turns(), sampling) for query in asked.values()])
        for index, done in zip(asked, completions, strict=True):
            self.spent[index][piece] = done.prompt_tokens + done.num_tokens
            if done.status != Status.OK:
                self.failures[index] = done.status, done.error
        return dict(zip(asked, completions, strict=True))
