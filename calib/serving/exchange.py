"""One call as it is put to the model, and what has become of it so far."""

import uuid
from dataclasses import replace
from datetime import UTC, datetime
from typing import Protocol

import pyarrow as pa

from calib.engines.protocol import Request
from calib.engines.seeds import request_seed
from calib.grading.stated import parse_confidence
from calib.questions.query import Query
from calib.sampling.rows import with_completions
from calib.serving.calls import Call, Json
from calib.serving.completions import Answer, Send
from calib.serving.plan import ServicePlan
from calib.serving.traces import reply_id
from calib.traces.schema import MESSAGES, with_columns
from calib.traces.scorers import Scorer
from calib.verbal.prompts import Prompt


class Model(Protocol):
    def ignored(self, call: Call) -> list[str]:
        """The fields that will have no effect. Refuses a call that cannot do without one."""
        ...

    async def answer(self, body: Json, request: Request, send: Send | None = None) -> Answer:
        """`body` and `request` say the same, but that the first also has the fields that we do not handle."""
        ...


class Exchange:
    def __init__(self, call: Call, plan: ServicePlan) -> None:
        self.call, self.plan, self.prompt = call, plan, plan.signals.options.prompt
        self.id, self.time = reply_id(), datetime.now(UTC)
        self.samples = 1
        self.failed: list[str] = []
        self.is_prompted = plan.guarantee.prompts(call)
        query = Query(call.query.question) if self.is_prompted else call.query
        sampling = plan.guarantee.sampling_for(call)
        request = self.prompt.answerer(sampling, states_confidence=plan.states_confidence).request(query)
        self.request = replace(
            request,
            sampling=replace(request.sampling, stop=request.sampling.stop + call.fields.stops),
            seed=request_seed(uuid.uuid4().int if call.fields.seed is None else call.fields.seed, "", 0),
        )
        self.body = call.body
        if self.is_prompted:
            self.body = call.body | {"messages": request.messages, "stop": None}
        elif self.prompt.system:
            self.body = call.body | {"messages": _after_system(call.fields.messages, request)}

    @property
    def is_trimmed(self) -> bool:
        """Whether the reply loses a prefill or a stated confidence, and so is known only once it is whole."""
        return self.is_prompted and isinstance(self.prompt.text, Prompt)

    def heading(self, kind: str) -> Json:
        return {"id": self.id, "object": kind, "created": int(self.time.timestamp())}

    async def answer(self, model: Model, send: Send | None) -> Answer:
        request = replace(self.request, sampling=self.plan.signals.sampling(self.request.sampling))
        return self._trimmed(await model.answer(self.body, request, send))

    async def sample(self, model: Model, number: int) -> Answer:
        seed = request_seed(self.request.seed, "", 1 + number)
        sampling = replace(self.request.sampling, temperature=self.plan.fallbacks.temperature)
        body = self.body | {
            "temperature": None,
            "n": None,
            "seed": None if self.call.fields.seed is None else seed,
        }
        answer = await model.answer(body, replace(self.request, sampling=sampling, seed=seed))
        self.samples += 1
        return self._trimmed(answer)

    def row(self, model: str) -> pa.Table:
        """A question that is put in a prompt has no `messages`, as in `generate`'s traces."""
        query = self.call.query
        key = {"model": [model], "dataset": ["served"], "question_id": [self.id], "sample": [0]}
        messages = pa.array([None if self.is_prompted else query.turns()], MESSAGES)
        return pa.table({**key, "question": pa.array([query.question], pa.string()), "messages": messages})

    def answered_row(self, answer: Answer) -> pa.Table:
        row = with_completions(self.row(self.plan.model), [answer.completion])
        if not (self.is_trimmed and (text := answer.completion.text)):
            return row
        row = with_columns(row, response=[self.prompt.response(text)])
        if not self.plan.states_confidence:
            return row
        scorer = Scorer(wording=self.plan.policy.holds_for.wording or "percent")
        return scorer.attribute(with_columns(row, confidence=[parse_confidence(text)]))

    def _trimmed(self, answer: Answer) -> Answer:
        if self.is_trimmed and answer.completion.text:
            answer.message["content"] = self.prompt.response(answer.completion.text)
        return answer


def _after_system(messages: list[Json], request: Request) -> list[Json]:
    """The caller's messages, with the request's system turn in the place of theirs."""
    return [request.messages[0], *messages[len(messages) + 1 - len(request.messages) :]]
