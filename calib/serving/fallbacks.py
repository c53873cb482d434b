"""What is tried when the first answer is below the threshold."""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from calib.grading.extraction import trace_answer
from calib.grading.groups import AnswerGroups
from calib.serving.calls import ApiError, Json
from calib.serving.completions import Answer, text_choice
from calib.serving.exchange import Exchange, Model
from calib.serving.upstream import UpstreamModel


class Decision(NamedTuple):
    name: str
    model: str | None  # whose text the reply is
    reply: Json


async def fall_back(
    exchange: Exchange, first: Answer, model: Model, stronger: UpstreamModel | None
) -> Decision:
    """One that fails gives way to the next."""
    plan = exchange.plan
    ways = {"samples": lambda: _race(exchange, model), "escalate": lambda: _escalate(exchange, stronger)}
    *tried, last = plan.fallbacks.order
    for name in tried:
        try:
            if decision := await ways[name]():
                return decision
        except ApiError:
            exchange.failed.append(name)
    if last == "flag":
        return Decision("abstain", plan.model, first.reply)
    choices = [text_choice(plan.fallbacks.message)]
    return Decision("abstain", None, {"choices": choices, "usage": first.reply.get("usage")})


async def _escalate(exchange: Exchange, stronger: UpstreamModel | None) -> Decision | None:
    assert stronger
    answer = await stronger.as_sent(exchange.call.body)
    if not (answer.calls_tool or answer.completion.text):
        raise ApiError(502, "upstream_error", "The stronger model gave no answer.")
    return Decision("escalated", stronger.engine.config.model, answer.reply)


async def _race(exchange: Exchange, model: Model) -> Decision | None:
    """A sample that gives the answer on which they agree; None if the budget ends first."""
    fallbacks, question = exchange.plan.fallbacks, exchange.call.query.question or ""
    budget = fallbacks.samples
    rule = fallbacks.rule.maker()(budget + 1)  # with one to spare, it is done only if they agree
    groups = AnswerGroups(question)
    first_of_group: dict[Hashable, Answer] = {}

    def group(sample: Answer) -> int | None:
        done = sample.completion
        return groups.add(
            trace_answer(done.text or "", fallbacks.grader, done.finish_reason, question, False)
        )

    running: dict[asyncio.Task[Answer], int] = {}
    try:
        while True:
            running |= {
                asyncio.create_task(exchange.sample(model, number)): number
                for number in rule.start()
                if number < budget
            }
            if not running:
                return None
            task = (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0].pop()
            key = await asyncio.to_thread(group, task.result())  # comparing formulas can take seconds
            first_of_group.setdefault(key, task.result())
            rule.finish(running.pop(task), key)
            if rule.done:
                return Decision("escalated", exchange.plan.model, first_of_group[rule.leader].reply)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
