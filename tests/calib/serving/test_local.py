"""With a model of its own."""

import asyncio

import openai
import pytest
from serving import ask, user

from calib.errors import EngineDied, InputError
from calib.serving.calls import Call


@pytest.fixture
def client(served, wordy_model):
    return served(
        "--model", wordy_model, "--engine", "transformers", "--fallback", "flag", "--max-tokens", 12
    )


def test_streamed_whole_and_scored_answers_agree(client):
    text, whole = ask(client, "Why?")
    streamed, last = ask(client, "Why?", True)
    assert len(text) == 12 and streamed == text and last["confidence"] == pytest.approx(whole["confidence"])
    assert ask(client, "Why?", True, stop=text[6:9])[0] == text.partition(text[6:9])[0]
    chat = [*user("Why?"), {"role": "assistant", "content": text}]
    for body in ({"messages": user("Why?"), "response": text}, {"messages": chat}):
        scored = client.post("score", body=body, cast_to=object)["calib"]
        assert (scored["confidence"], scored["outside"]) == (pytest.approx(whole["confidence"], rel=1e-3), [])
    assert client.post("score", body={"messages": chat, "model": "x"}, cast_to=object)["calib"][
        "outside"
    ] == ["model"]
    seeded = [ask(client, "Why?", temperature=1, top_p=top_p, seed=1)[0] for top_p in (1, 1, 0)]
    assert seeded[0] == seeded[1] != seeded[2] == text
    assert ask(client, "Why?", presence_penalty=1, extra_body={"x": 1})[1]["ignored"] == [
        "presence_penalty",
        "x",
    ]
    for fields, reason in (({"n": 2}, "does not take `n`"), ({"messages": "?" * 3000}, "takes 2,048")):
        with pytest.raises(openai.BadRequestError, match=reason):
            ask(client, **{"messages": "?"} | fields)


def test_callers_share_the_batch_and_one_who_leaves_frees_it(client):
    service, call = client.service, Call.of({"messages": user("Why?"), "max_tokens": 2000})

    async def leave():
        callers = [asyncio.create_task(service.complete(call)) for _ in range(3)]
        callers.append(asyncio.create_task(service.stream(call, lambda chunk: asyncio.sleep(0))))
        while service.engine.progress().in_flight < 4 or not service.engine.progress().tokens:
            await asyncio.sleep(0.001)
        for caller in callers:
            caller.cancel()
        while service.engine.progress().in_flight:
            await asyncio.sleep(0.001)

    asyncio.run(asyncio.wait_for(leave(), 20))
    assert service.engine.progress().tokens < 1000
    service.check_health()
    service.engine.close()
    with pytest.raises(openai.InternalServerError, match="is restarted"):
        ask(client, "?")
    with pytest.raises(EngineDied):
        service.check_health()


def test_a_signal_that_raises_never_gives_answer(served, wordy_model, monkeypatch):
    client = served("--model", wordy_model, "--engine", "transformers", "--max-tokens", 2)
    monkeypatch.setattr(type(client.service.plan.policy), "apply", lambda *_: 1 / 0)
    result = ask(client, "?")[1]
    assert (result["decision"], result["confidence"], result["failed"]) == ("abstain", None, ["signals"])


def test_a_policy_of_another_adapter_is_refused(plan, tiny_model, tiny_adapter):
    with pytest.raises(InputError, match="without an adapter"):
        plan("--model", tiny_model, "--adapter", tiny_adapter, scoring_model=tiny_model)
