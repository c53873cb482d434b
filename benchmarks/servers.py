"""Reading long replies with 20 log-probabilities a token, beside the official client's typed parse."""

import json
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import openai

from benchmarks.measure import Figure
from calib.engines.protocol import TOP_LOGPROBS, EngineConfig, Request, Sampling, generate
from calib.engines.start import start_engine

TOKENS = 8_000


def run() -> Iterator[Figure]:
    content = _reply()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        client = openai.OpenAI(base_url=url, api_key="none")
        request = Request([{"role": "user", "content": "?"}], Sampling(TOKENS, token_confidence=True))

        def typed() -> np.ndarray:
            logprobs = client.chat.completions.create(model="m", messages=[]).choices[0].logprobs
            assert logprobs and logprobs.content
            tops = [[entry.logprob for entry in token.top_logprobs] for token in logprobs.content]
            return -np.mean(tops, axis=1)

        with closing(start_engine(EngineConfig("m", base_url=url))) as engine:

            def ours() -> np.ndarray:
                return np.asarray(generate(engine, [request])[0].token_confidence)

            np.testing.assert_allclose(ours(), typed(), rtol=1e-5)
            speeds, peaks = [_speed(ours), _speed(typed)], [_megabytes(ours), _megabytes(typed)]
        server.shutdown()
    yield Figure("Tokens read in a second of CPU", speeds[0], "", speeds[1], target="25,000")
    yield Figure("Memory for a reply of 8,000 tokens", peaks[0], "MB", peaks[1], lower_is_better=True)


def _reply() -> bytes:
    def entry(logprob: float) -> dict[str, object]:
        return {"token": " word", "logprob": logprob, "bytes": list(b" word")}

    logprobs = np.log(np.random.default_rng(0).dirichlet(np.ones(TOP_LOGPROBS + 1), TOKENS))
    tokens = [entry(top[0]) | {"top_logprobs": list(map(entry, top[1:]))} for top in logprobs.tolist()]
    message = {"role": "assistant", "content": " word" * TOKENS}
    choice = {"index": 0, "finish_reason": "stop", "message": message, "logprobs": {"content": tokens}}
    return json.dumps({"choices": [choice], "usage": {"completion_tokens": TOKENS}}).encode()


def _speed(read: Callable[[], object], repeats: int = 2) -> float:
    start = time.process_time()
    for _ in range(repeats):
        read()
    return repeats * TOKENS / (time.process_time() - start)


def _megabytes(read: Callable[[], object]) -> float:
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
