import threading
import time
from contextlib import closing

import pytest
from processes import vllm_server
from stand_in import TOP, failure, reply, with_logprobs

from calib.engines import openai
from calib.engines.protocol import EngineConfig, Request, Sampling, generate
from calib.engines.start import start_engine
from calib.engines.trial import try_server
from calib.errors import InputError, JobError

HELLO = Request([{"role": "user", "content": "Hello"}], Sampling(8))
CONFIDENT = Request(HELLO.messages, Sampling(8, 0.6, 0.95, 20, stop=("\nEnd",), token_confidence=True))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(openai, "NOT_FOUND_PAUSES", (0, 0))


def call(url, requests=(HELLO,), model="m", max_batch=4, **engine_args):
    engine = start_engine(
        EngineConfig(model, "openai", base_url=url, max_batch=max_batch, engine_args=engine_args)
    )
    try:
        return generate(engine, requests)
    finally:
        engine.close()


def test_a_real_vllm_server(tiny_model):
    request = Request(HELLO.messages, Sampling(8, 1.0, top_k=5, token_confidence=True), seed=3)
    long = Request([{"role": "user", "content": "x" * 5000}], Sampling(8))
    with vllm_server(tiny_model) as address:
        done, too_long = call(f"http://{address}/v1", [request, long], tiny_model)
        with pytest.raises(InputError, match="no model 'absent'"):
            call(f"http://{address}/v1", model="absent")
    assert (done.status, done.prompt_tokens, len(done.token_confidence)) == ("ok", 8, done.num_tokens)
    assert too_long.status == "prompt_too_long"


def test_retry_after_is_honoured(server):
    answers = iter([failure(429, Retry_After="1.2"), failure(500), reply("Paris")])
    server.answer = lambda body: next(answers)
    (done,) = call(server.url)
    assert (done.text, done.num_tokens, done.prompt_tokens) == ("Paris", 5, 11)
    assert server.calls[1][0] - server.calls[0][0] >= 1.2


@pytest.mark.parametrize(
    "answer",
    [
        failure(500),
        failure(429),
        reply(""),
        reply(None),
        reply(" \n"),
        reply("<think>Paris, surely.</think>\n"),
        reply("", "length"),
        reply(None, "length", reasoning_content="It is Paris, or"),
        reply("Par", "length", reasoning="Let me think of every capital."),
        (200, {}, {"choices": "none"}),
        reply("Par", "content_filter"),
        (200, {}, {"choices": []}),
    ],
)
def test_a_failed_call_gives_no_text(server, answer):
    server.answer = lambda body: answer
    (done,) = call(server.url, max_retries=0)
    assert (done.status, done.text) == ("engine_error", None)


def test_a_time_out_gives_no_text(server):
    server.answer = lambda body: time.sleep(0.5) or reply("late")
    (done,) = call(server.url, max_retries=0, timeout=0.05)
    assert (done.status, done.text) == ("engine_error", None) and "Timeout" in done.error


def test_a_refusal_is_no_answer(server):
    server.answer = lambda body: reply(None, refusal="I will not name Paris.")
    (done,) = call(server.url)
    assert (done.status, done.text, done.finish_reason) == ("ok", "", "refusal")


def test_a_wrong_key_stops_everything_and_is_never_quoted(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.answer = lambda body: failure(401, "Incorrect key sk-secret")
    with pytest.raises(InputError, match="OPENAI_API_KEY") as raised:
        call(server.url, [HELLO] * 100)
    assert "secret" not in str(raised.value) and len(server.calls) <= 8
    server.answer = lambda body: failure(400, "You sent sk-secret")
    assert "secret" not in call(server.url)[0].error


def test_openai_s_key_is_not_for_other_parties(monkeypatch):
    def key_for(url):
        return start_engine(EngineConfig("m", "openai", base_url=url)).client.api_key

    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert key_for("http://127.0.0.1:1/v1") == "sk-secret" != key_for("https://models.invalid/v1")
    monkeypatch.setenv("CALIB_SERVER_KEY", "theirs")
    assert key_for("https://models.invalid/v1") == "theirs"


def test_a_server_that_stays_down_stops_the_job(server):
    server.answer = lambda body: failure(503)
    with pytest.raises(JobError, match="in a row"):
        call(server.url, [HELLO] * 500, max_retries=0)
    assert len(server.calls) < 100


def test_a_limit_spent_on_hidden_reasoning_is_a_failure(server):
    server.answer = lambda body: answer
    answer = reply("The capital is", "length")
    assert call(server.url)[0].status == "ok"
    answer[2]["usage"] = {"completion_tokens": 400, "completion_tokens_details": {"reasoning_tokens": 397}}
    (done,) = call(server.url)
    assert (done.status, done.num_tokens) == ("engine_error", 400) and "--max-tokens" in done.error


def test_a_model_that_thinks_gets_room_and_is_stopped_only_in_its_answer(server):
    def answer(body):
        if body.get("max_completion_tokens", 0) > 500:
            return failure(400, "This model's maximum context length is 500 tokens.")
        if "stop" in body or body.get("max_completion_tokens") == 8:
            return reply(None, reasoning="Hmm.")
        return reply("Paris\nEnd of it", reasoning="Hmm.\nEnd.")

    server.answer = answer
    for room, limit in ((100, 108), (1000, None)):
        (done,) = call(
            server.url, [Request(HELLO.messages, Sampling(8, stop=("\nEnd",), thinking_tokens=room))]
        )
        assert (done.text, server.calls[-1][3].get("max_completion_tokens")) == ("Paris", limit)


def test_a_reasoning_trace_keeps_its_separate_thinking(server):
    server.answer = lambda body: reply([{"type": "text", "text": "Paris"}], reasoning_content="Hmm.")
    assert call(server.url, [CONFIDENT])[0].text == "<think>\nHmm.\n</think>\n\nParis"


@pytest.mark.parametrize("last", [[-9999.0], [-float("inf")], [float("nan")], [None], []])
def test_a_sentinel_or_a_gap_hardly_moves_a_confidence(server, last):
    server.answer = lambda body: with_logprobs(reply("Paris"), [TOP, TOP[:-1] + last, last * 20])
    assert call(server.url, [CONFIDENT])[0].token_confidence == pytest.approx([10.5] * 3, abs=0.06)


def test_half_an_emoji_and_a_passing_404_end_nothing(server):
    answers = iter(
        [failure(404), reply("Paris \ud83d"), *[failure(404)] * 3, reply("Rome \N{SUN WITH FACE}")]
    )
    server.answer = lambda body: next(answers)
    done = call(server.url, [HELLO] * 3, max_batch=1)
    assert [row.text for row in done] == ["Paris \N{REPLACEMENT CHARACTER}", None, "Rome \N{SUN WITH FACE}"]


def test_after_the_trial_a_404_is_only_a_row_s_failure(server):
    config, _ = try_server(EngineConfig("m", base_url=server.url), HELLO)
    server.answer = lambda body: failure(404)
    assert call(server.url, **config.engine_args)[0].status == "engine_error"


REFUSALS = {
    "temperature": failure(
        400, "Unsupported value: 'temperature' does not support 0.6.", "unsupported_value", "temperature"
    ),
    "top_p": failure(400, "Unsupported parameter: 'top_p' is not supported with this model.", None, "top_p"),
    "stop": failure(400, "Unsupported parameter: 'stop'.", "unsupported_parameter", "stop"),
    "top_k": failure(400, "Unknown parameter: 'top_k'.", "unknown_parameter", "top_k"),
    "max_completion_tokens": failure(400, "Unrecognized request argument supplied: max_completion_tokens"),
    "seed": (422, {}, {"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}),
}


def test_what_the_server_refuses_is_left_out_once_and_for_all(server):
    server.answer = lambda body: next(
        (REFUSALS[name] for name in body if name in REFUSALS), reply("A\nEnd B")
    )
    config, (note,) = try_server(EngineConfig("m", base_url=server.url), CONFIDENT)
    assert all(name in note for name in REFUSALS)
    server.calls.clear()
    with closing(start_engine(config)) as engine:
        assert generate(engine, [CONFIDENT])[0].text == "A"
    ((*_, body),) = server.calls
    assert (body["max_tokens"], engine.facts["left_out"], engine.progress()) == (8, sorted(REFUSALS), (0, 5))


def test_a_value_out_of_range_is_not_left_out(server):
    server.answer = lambda body: failure(
        400, "Expected a value <= 2.", "decimal_above_max_value", "temperature"
    )
    with pytest.raises(InputError, match="Expected a value"):
        try_server(EngineConfig("m", base_url=server.url), HELLO)


@pytest.mark.parametrize(
    "answer",
    [
        failure(403, "You are not allowed to request logprobs from this model"),
        failure(400, "Invalid value for 'top_logprobs': must be less than or equal to 5"),
        with_logprobs(reply("Hello"), None),
    ],
)
def test_a_run_is_refused_without_the_log_probabilities_that_it_needs(server, answer):
    server.answer = lambda body: answer if "logprobs" in body else reply("Hello")
    with pytest.raises(InputError, match="logprobs=false"):
        try_server(EngineConfig("m", base_url=server.url), CONFIDENT)
    (done,) = call(server.url, [CONFIDENT], logprobs=False)
    assert (done.text, done.token_confidence) == ("Hello", None)


def test_few_log_probabilities_are_spoken_of(server):
    server.answer = lambda body: with_logprobs(reply("Hello"), [TOP[:5]])
    assert "only 5 of 20" in try_server(EngineConfig("m", base_url=server.url), CONFIDENT)[1][0]


def test_calls_that_wait_are_counted_and_can_be_withdrawn(server):
    arrived, go = threading.Event(), threading.Event()
    server.answer = lambda body: arrived.set() or (go.wait(10) and reply("Paris"))
    with closing(start_engine(EngineConfig("m", base_url=server.url, max_batch=1))) as engine:
        futures = engine.submit([HELLO] * 3)
        assert arrived.wait(10) and engine.progress() == (3, 0)
        engine.abort(futures)
        go.set()
        assert [future.result().finish_reason for future in futures] == ["stop", "aborted", "aborted"]
    assert len(server.calls) == 1


def test_concurrency_is_bounded(server):
    three_at_once, places = threading.Barrier(3, timeout=10), threading.Semaphore(3)

    def answer(body):
        if not places.acquire(blocking=False):
            return failure(400)
        three_at_once.wait()
        places.release()
        return reply("fine")

    server.answer = answer
    assert {done.text for done in call(server.url, [HELLO] * 12, max_batch=3)} == {"fine"}


def test_azure_is_reached_through_its_own_variables(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("OPENAI_AZURE_ENDPOINT", server.url.removesuffix("/v1"))
    with pytest.raises(InputError, match="OPENAI_API_VERSION"):
        call(None)
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    call(None, model="judge")
    _, path, headers, _ = server.calls[0]
    assert path == "/openai/deployments/judge/chat/completions?api-version=2024-10-21"
    assert headers["api-key"] == "azure-key"
