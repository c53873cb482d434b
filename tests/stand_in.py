"""An OpenAI-compatible server on loopback, for faults and delays that a real one will not give on demand."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOP = [-1.0 - rank for rank in range(20)]


def reply(content, finish_reason="stop", **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"content": content, **message}}
    return 200, {}, {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 5}}


def with_logprobs(answer, tops):
    """`answer`, with these top log-probabilities for each token. None is a server that gives none."""
    content = tops and [{"top_logprobs": [{"token": "a", "logprob": value} for value in top]} for top in tops]
    answer[2]["choices"][0]["logprobs"] = content and {"content": content}
    return answer


def failure(status, message="no", code=None, param=None, **headers):
    return status, headers, {"error": {"message": message, "code": code, "param": param}}


class StandIn(ThreadingHTTPServer):
    """`answer(body)` gives (status, headers, content). `calls` keeps (time, path, headers, body)."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: reply("Hello")
        self.calls = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def asked(self):
        """The last turn of each call, without the trial call that precedes a job."""
        turns = [body["messages"][-1]["content"] for *_, body in self.calls]
        return [turn for turn in turns if turn != "Hello"]

    def handle_error(self, request, client_address):
        """Clients are killed and time out on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((time.monotonic(), self.path, self.headers, body))
        status, headers, content = self.server.answer(body)
        if body.get("logprobs") and content.get("choices") and "logprobs" not in content["choices"][0]:
            with_logprobs((status, headers, content), [TOP] * 5)
        payload = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(payload),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


def solve(body):
    """The right answer to one of the `sums` questions, in a form that both modes read."""
    found = re.search(r"What is (\d+) \+ 1", body["messages"][-1]["content"])
    return reply(f"\\boxed{{{int(found[1]) + 1}}}\nConfidence: 90%" if found else "Hello")


def sampling_from(server, dataset):
    return ["generate", "--model", "m", "--base-url", server.url, "--dataset", dataset, "--mode", "reasoning"]
