import threading
import time

import pytest
from processes import vllm_server
from stand_in import failure, reply

from calib.engines.protocol import EngineConfig, Request, Sampling, generate
from calib.engines.start import start_engine
from calib.errors import InputError, JobError

HELLO = Request([{"role": "user", "content": "Hello"}], Sampling(8))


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
