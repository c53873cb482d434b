"""Second answers to a table's least confident rows: what to ask, and the table and results that follow."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calib.engines.protocol import Engine
from calib.models.chat import Chat, Message
from calib.questions.defaults import choose_grader, stored_grader
from calib.questions.query import Query
from calib.sampling.verbal import VerbalAnswerer
from calib.traces.schema import MESSAGES, NOT_GENERATED, SCHEMA, SIGNAL_PREFIX, Status, with_columns
from calib.traces.scorers import name_scorers
from calib.verbal.routing import Route, accuracy_curve

GROUP = ("model", "dataset", "scorer")
# These describe the first answer, and say nothing of the one that replaces it.
STALE = (
    "confidence",
    "confidence_mean",
    "confidence_stated",
    "level_mass",
    "token_confidence",
    "token_logprobs",
    "reply",
    "error",
)
RENEWED = ("response", "answer", "correct", "num_tokens", "finish_reason", "status")
KEPT = ("response", "correct", "confidence")

# From a question and its first response, what the second model is asked.
Rephrase = Callable[[Query, str | None], Query]
Answers = Mapping[str, dict[str, Any]]  # graded rows, by `request_id`


@dataclass(frozen=True)
class SecondAnswerer:
    """Answers the rows of `SecondAnswers.requests`. The model sees the request; the grader, the question."""

    answerer: VerbalAnswerer

    def sample(self, engine: Engine, rows: pa.Table) -> pa.Table:
        return self.answerer.answer(engine, rows, [Query.of(_request(row)) for row in rows.to_pylist()])

    def preview(self, chat: Chat | None, row: Mapping[str, Any]) -> str | list[Message] | None:
        return self.answerer.preview(chat, {**row, **_request(row)})


def _request(row: Mapping[str, Any]) -> dict[str, Any]:
    return {"question": row["request"], "context": None, "messages": row.get("request_messages")}


class SecondAnswers:
    """Each model, data set and scorer is routed apart. A request that several of them make is made once."""

    def __init__(
        self, table: pa.Table, rephrase: Rephrase, route: Callable[[np.ndarray], Route], grader: str | None
    ) -> None:
        self.table = name_scorers(table).sort_by(
            [(name, "ascending") for name in (*GROUP, "question_id", "sample") if name in table.column_names]
        )
        self.members: dict[tuple, list[int]] = {}
        for index, key in enumerate(zip(*map(self._column, GROUP), strict=True)):
            self.members.setdefault(key, []).append(index)
        confidence = np.array(self._column("confidence"), float)
        self.routes = {key: route(confidence[rows]) for key, rows in self.members.items()}
        self.request_ids: dict[int, str] = {}
        self.guessed_graders: dict[str, str] = {}  # by data set
        self._requests: dict[str, dict[str, Any]] = {}
        for key, rows in self.members.items():
            group = self.table.take(rows)
            named = grader or stored_grader(group)
            marker = named or choose_grader(group)
            if not named:
                self.guessed_graders[key[1]] = marker
            wanted = np.union1d(self.routes[key].chosen, self.routes[key].random)
            for position, row in zip(wanted, group.take(wanted).to_pylist(), strict=True):
                self._add_request(rows[position], row, rephrase, marker)

    def requests(self, model: str) -> pa.Table:
        """One row for each distinct request, ready to be answered and graded."""
        table = pa.Table.from_pylist([{**row, "model": model} for row in self._requests.values()])
        columns = {name: table[name].to_pylist() for name in table.column_names if name in SCHEMA.names}
        turns = pa.array([row["request_messages"] for row in self._requests.values()], MESSAGES)
        return with_columns(table, **columns, request_messages=turns)

    def merged(self, answers: Answers, model: str) -> pa.Table:
        """Every input row. A chosen one has its new answer, unless none could be generated."""
        stale = [name for name in self.table.column_names if name in STALE or name.startswith(SIGNAL_PREFIX)]
        columns = {name: self._column(name) for name in (*RENEWED, *stale)}
        columns |= {f"first_{name}": self.table[name] for name in KEPT if name in self.table.column_names}
        columns["status"] = [status or Status.OK for status in columns["status"]]
        columns["answered_by"] = [
            by or own for by, own in zip(self._column("answered_by"), self._column("model"), strict=True)
        ]
        for key, rows in self.members.items():
            for index in np.array(rows)[self.routes[key].chosen]:
                answer = answers[self.request_ids[index]]
                if answer["status"] in NOT_GENERATED:
                    continue
                status = Status.NO_CONFIDENCE if answer["status"] == Status.OK else answer["status"]
                renewed = dict.fromkeys(stale) | {name: answer[name] for name in RENEWED}
                for name, value in (renewed | {"status": status, "answered_by": model}).items():
                    columns[name][index] = value
        return with_columns(self.table, **columns)

    def results(self, answers: Answers, budgets: Sequence[int]) -> list[dict[str, Any]]:
        first = np.array(self._column("correct"), float)
        second = np.full(len(first), np.nan)
        questions = np.array(self._column("question_id"))
        for index, request_id in self.request_ids.items():
            second[index] = np.array(answers[request_id]["correct"], float)
        return [
            {
                "name": " / ".join(filter(None, key)),
                **dict(zip(GROUP, key, strict=True)),
                "rows": len(rows),
                "redone": len(self.routes[key].chosen),
                **accuracy_curve(first[rows], second[rows], questions[rows], self.routes[key], budgets),
            }
            for key, rows in self.members.items()
        ]

    def _add_request(self, index: int, row: dict[str, Any], rephrase: Rephrase, grader: str) -> None:
        asked = {name: row.get(name) for name in ("dataset", "question", "gold", "incorrect")}
        query = Query.of(row)
        request = rephrase(query, row.get("response")) if query else query
        asked |= {"request": request.text if request else row["question"], "grader": grader}
        beyond = {name: row.get(name) for name in ("context", "messages")}
        beyond["request_messages"] = request.turns() if request.conversation else None
        given = asked | {name: value for name, value in beyond.items() if value}
        request_id = self.request_ids[index] = hashlib.sha256(repr(given).encode()).hexdigest()[:24]
        key = {"request_id": request_id, "question_id": row["question_id"], "sample": 0}
        self._requests.setdefault(request_id, key | asked | beyond)

    def _column(self, name: str) -> list[Any]:
        return self.table[name].to_pylist() if name in self.table.column_names else [None] * len(self.table)
