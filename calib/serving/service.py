"""One call, from its request to its decision."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import pyarrow as pa

from calib.engines.registry import Ability, can
from calib.engines.start import start_engine
from calib.errors import EngineDied, InputError, JobError
from calib.serving.calls import ApiError, Call, Feedback, Json, answered_call
from calib.serving.completions import Send, closing_chunks, whole_chunk
from calib.serving.exchange import Exchange, Model
from calib.serving.fallbacks import Decision, fall_back
from calib.serving.lease import leased
from calib.serving.local import LocalModel
from calib.serving.plan import ServicePlan
from calib.serving.traces import served_row
from calib.serving.upstream import UpstreamModel, stronger_model
from calib.traces.schema import with_columns
from calib.traces.turns import message_text

MOST_THREADS = 4096  # started only as needed; the web server bounds the calls
logger = logging.getLogger(__name__)


class Recorder(Protocol):
    def add(self, row: pa.Table) -> bool:
        """False if it cannot be kept."""
        ...

    async def attach(self, feedback: Feedback) -> bool: ...


class Service:
    def __init__(
        self, plan: ServicePlan, recorder: Recorder | None = None, count: Callable[[Json], None] | None = None
    ) -> None:
        """`count` hears of each decision."""
        self.plan, self.recorder, self.count = plan, recorder, count
        self.engine = start_engine(plan.config)
        self.threads = ThreadPoolExecutor(MOST_THREADS, "call")
        self.model: Model = (
            LocalModel(self.engine, self.threads)
            if can(plan.config, Ability.HOLDS_MODEL)
            else UpstreamModel(self.engine, sends_limit=plan.guarantee.has_limit)
        )
        self.stronger = stronger_model(plan.fallbacks.stronger, plan.config)
        self.fault: Exception | None = None

    def check_health(self) -> None:
        """Raises if the engine can do no more, and must be started again."""
        self.engine.submit([])
        if self.fault:
            raise self.fault

    async def close(self) -> None:
        for model in (self.model, self.stronger):
            if isinstance(model, UpstreamModel):
                await model.session.close()
        self.threads.shutdown(wait=False)
        self.engine.close()

    async def complete(self, call: Call) -> Json:
        return await self._reply(Exchange(call, self.plan), None)

    async def stream(self, call: Call, send: Send) -> None:
        """Text that a fallback may replace is held back until the decision, and then sent at once."""
        exchange, is_live = Exchange(call, self.plan), False

        async def send_chunk(chunk: Json) -> None:
            await send({"model": self.plan.model} | chunk | exchange.heading("chat.completion.chunk"))

        async def send_live(chunk: Json) -> None:
            nonlocal is_live
            is_live = True
            await send_chunk(chunk)

        may_stream = self.plan.fallbacks.keep_text and not exchange.is_trimmed
        reply = await self._reply(exchange, send_live if may_stream else None)
        options = call.fields.stream_options
        for chunk in [] if is_live else [whole_chunk(reply)]:
            await send_chunk(chunk)
        for chunk in closing_chunks(reply, bool(options and options.include_usage)):
            await send_chunk(chunk)

    async def score(self, body: Json) -> Json:
        if self.plan.cannot_score:
            raise ApiError(400, "unsupported", self.plan.cannot_score)
        call, response = answered_call(body)
        exchange, guarantee = Exchange(call, self.plan), self.plan.guarantee
        calibrated = guarantee.other_model or self.plan.model
        is_other = call.fields.model not in (None, calibrated, self.plan.policy.holds_for.model)
        outside = guarantee.outside(call) + ["model"] * is_other
        row = await self._scored(exchange, with_columns(exchange.row(calibrated), response=[response]))
        decision = "answer" if self.plan.policy.accepts(_confidence(row)) else "abstain"
        result = self._decided(exchange, row, decision, call.fields.model or calibrated, outside)
        return exchange.heading("score") | {"calib": result}

    async def attach(self, feedback: Feedback) -> Json:
        if not self.recorder:
            raise ApiError(404, "not_found", "The server keeps no traces. Start it with --out.")
        if feedback == Feedback(feedback.id):
            raise ApiError(400, "invalid_request", "Give `correct`, `withheld_correct` or `gold`.")
        if not await self.recorder.attach(feedback):
            raise ApiError(404, "not_found", "No stored reply has that id.")
        return {"id": feedback.id, "object": "feedback"}

    async def _reply(self, exchange: Exchange, send: Send | None) -> Json:
        call, plan = exchange.call, self.plan
        ignored = self.model.ignored(call)
        first = await exchange.answer(self.model, send)
        outside = [name for name in plan.guarantee.outside(call, first.completion) if name not in ignored]
        row = exchange.answered_row(first)
        if first.calls_tool:  # it is no answer, and so neither right nor wrong
            row = with_columns(
                row, response=[message_text(first.message)], status=["no_answer"], error=[None]
            )
            outside.append("tool_call")
        else:
            row = await self._scored(exchange, row)
        if first.calls_tool or plan.policy.accepts(_confidence(row)):
            decision, model, reply = Decision("answer", plan.model, first.reply)
        else:
            decision, model, reply = await fall_back(exchange, first, self.model, self.stronger)
        instead = None if reply is first.reply else message_text(reply["choices"][0]["message"])
        result = self._decided(exchange, row, decision, model, outside, instead)
        result |= {"ignored": ignored} if ignored else {}
        return reply | exchange.heading("chat.completion") | {"model": model or plan.model, "calib": result}

    async def _scored(self, exchange: Exchange, row: pa.Table) -> pa.Table:
        """Whatever goes wrong, the row comes back, and then without a confidence."""
        try:
            row = await leased(self.engine, self.threads, lambda engine: self.plan.signals.score(engine, row))
        except Exception as error:
            logger.error("The signals failed with %s.", type(error).__name__)  # its words may quote the call
            if isinstance(error, EngineDied | InputError | JobError):
                self.fault = error
            row = with_columns(row, confidence=[None])  # one that the model stated is not the policy's
        if _confidence(row) is None:
            exchange.failed.append("signals")
        return row

    def _decided(
        self,
        exchange: Exchange,
        row: pa.Table,
        decision: str,
        model: str | None,
        outside: list[str],
        instead: str | None = None,
    ) -> Json:
        """Record the decision, and give what the caller is told of it."""
        result: dict[str, Any] = {
            "confidence": _confidence(row),
            "decision": decision,
            "answered_by": model,
            "samples": exchange.samples,
            "policy": self.plan.policy.id,
            "guaranteed": decision == "answer" and not outside,
            "outside": outside + ["escalated"] * (decision == "escalated"),
            "failed": exchange.failed,
        }
        if self.recorder:
            served = served_row(row, self.plan.policy, result, outside, instead, exchange.time)
            exchange.failed += [] if self.recorder.add(served) else ["traces"]
        if self.count:
            self.count(result)
        return result


def _confidence(row: pa.Table) -> float | None:
    return row["confidence"][0].as_py() if "confidence" in row.column_names else None
