"""`calib serve`: its risk on held-out questions, its speed beside vLLM's server, and faults under load."""

import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import numpy as np
import psutil
import pyarrow as pa
from aiohttp import web

import calib
from benchmarks.measure import Figure, command, sample_data
from calib.engines.vllm import CPU_ENVIRONMENT, ENVIRONMENT
from calib.errors import JobError
from calib.grading.grader import MixedGrader
from calib.policy.model import load_policy
from calib.traces.readers import read_traces
from rayjobs.runtime.environment import environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RISK, CALLERS, ROUNDS = 0.4, 32, 3
TOKEN_SIGNALS = ("sequence", "perplexity", "min_token", "margin", "self_certainty", "length")
VLLM_FLAGS = (
    "--host 127.0.0.1 --max-model-len 512 --max-num-seqs 64 --block-size 32 --enforce-eager "
    "--no-enable-chunked-prefill --disable-uvicorn-access-log"
)


class Reply(NamedTuple):
    status: int  # 0 is a connection that was closed or refused
    content: Any
    seconds: float


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, train = Path(scratch), sample_data() / "questions/wikidata_train.jsonl"
        estimators = [word for name in TOKEN_SIGNALS for word in ("--estimator", name)]
        signals = [word for name in TOKEN_SIGNALS for word in ("--signal", f"signal_{name}")]
        answering = "--model", MODEL, "--dataset", train, "--limit", 1000
        command("generate", *answering, *estimators, "--out", folder / "answers")
        command("fit", folder / "answers", *signals, "--risk", RISK, "--out", folder / "policy")
        yield from beside_vllm(folder)
        yield from under_faults(folder)


def beside_vllm(folder: Path) -> Iterator[Figure]:
    port, policy, out = free_port(), str(folder / "policy"), folder / "served"
    bare, flags = f"http://127.0.0.1:{port}/v1", ("--policy", policy, "--model", MODEL)
    vllm = "vllm.entrypoints.openai.api_server", "--model", MODEL, "--port", port, *VLLM_FLAGS.split()
    with environment(**ENVIRONMENT, **CPU_ENVIRONMENT), running(vllm, lambda _: True) as server:
        own = "--engine", "vllm", "--max-length", 512, "--fallback", "flag", "--out", out
        with serving(*flags, *own) as (url, _):
            while not listens(port) and server.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
            yield throughput(url, bare)
            yield from held_out(url, load_policy(policy).risk)
        with serving(*flags, "--base-url", bare) as (url, _):
            yield added_latency("in front of vLLM", url, bare, chat("Name a colour.", "", max_tokens=4), 80)
    yield from beside_score(out, policy)


def throughput(ours: str, bare: str) -> Figure:
    """The servers take turns, so that a change in the machine's load meets both. The first warms them."""
    rates: dict[str, list[float]] = {bare: [], ours: []}
    for turn in range(1 + ROUNDS):
        years = range(1000 + 100 * turn, 1000 + 100 * turn + CALLERS * (3 if turn else 1))
        calls = [chat(f"Tell a long story of the year {year}.", "", max_tokens=32) for year in years]
        for address, found in rates.items():
            start = time.perf_counter()
            assert all(reply.status == 200 for reply in load(address, calls))
            found.append(len(calls) / (time.perf_counter() - start))
    through, direct = (float(np.median(rates[address][1:])) for address in (ours, bare))
    return Figure("Requests a second, 32 callers, 32 tokens", through, "", direct, target="0.9x")


def held_out(url: str, risk: float) -> Iterator[Figure]:
    lines = (sample_data() / "questions/wikidata_test.jsonl").read_text().splitlines()
    questions = list(map(json.loads, lines))
    replies = [reply.content for reply in load(url, [chat(row["question"]) for row in questions])]
    answered = [
        row
        | {"gold": [row["gold"]], "grader": "short", "response": reply["choices"][0]["message"]["content"]}
        for reply, row in zip(replies, questions, strict=True)
        if reply["calib"]["guaranteed"]
    ]
    yield Figure(f"Answered, of {len(replies):,} held-out questions", len(answered), "")
    right = MixedGrader().grade(pa.Table.from_pylist(answered))["correct"].to_pylist()
    yield Figure(
        "Wrong among those", 100 * (1 - right.count(True) / len(right)), "%", target=f"at most {risk:.0%}"
    )


def beside_score(out: Path, policy: str) -> Iterator[Figure]:
    served = read_traces([str(out)])
    served = served.filter(served["confidence"].is_valid())
    scored = calib.score(served.select(["question", "response"]), policy=policy)
    ours, theirs = (rows["confidence"].to_numpy() for rows in (served, scored))
    threshold = load_policy(policy).threshold
    yield Figure("Difference from `score`'s confidence, median", np.nanmedian(abs(ours - theirs)), "")
    yield Figure("The same, largest", np.nanmax(abs(ours - theirs)), "")
    yield Figure("Decisions that differ", ((ours >= threshold) != (theirs >= threshold)).sum(), "")


def under_faults(folder: Path) -> Iterator[Figure]:
    """In front of a server that answers at once, so that all time and memory are ours."""
    port = free_port()
    bare, policy = f"http://127.0.0.1:{port}/v1", made_up_policy(folder)

    def calls(count: int) -> list[dict[str, Any]]:
        return [chat(("-0.1", "-3.9")[number % 2]) for number in range(count)]

    def wrong(replies: Sequence[Reply]) -> int:
        return sum(
            reply.content["calib"]["decision"] != ("answer", "abstain")[number % 2]
            for number, reply in enumerate(replies)
            if reply.status == 200
        )

    upstream = instant_server(port)
    flags = "--policy", policy, "--model", "m", "--base-url", bare, "--out", folder / "load"
    with serving(*flags) as (url, server):
        yield added_latency("in front of an instant server", url, bare, calls(1)[0], 300)
        family = server.children(recursive=True)
        replica = next(process for process in family if "ServeReplica" in process.cmdline()[0])
        for name, victim in (("replica", replica), ("upstream server", upstream)):
            replies = load(url, calls(400), 8, midway=victim.kill)
            start = time.perf_counter()
            if victim is upstream:
                upstream = instant_server(port)
            while load(url, calls(1))[0].status != 200:
                time.sleep(0.1)
            yield Figure(f"Killed {name}: answers again after", time.perf_counter() - start, "s")
            after = load(url, calls(100), 8)
            errors = sorted({reply.status for reply in replies} - {200})
            failed = sum(reply.status != 200 for reply in replies)
            yield Figure(f"Killed {name}: errors, of status {errors}", failed, "")
            yield Figure(f"Killed {name}: longest wait", max(reply.seconds for reply in replies), "s")
            yield Figure(f"Killed {name}: wrong decisions", wrong(replies) + wrong(after), "", target="0")
            yield Figure(
                f"Killed {name}: errors afterwards", sum(r.status != 200 for r in after), "", target="0"
            )
        for done in range(2_500, 10_001, 2_500):
            replies = load(url, calls(2_500), 16)
            assert all(reply.status == 200 for reply in replies) and not wrong(replies)
            held = sum(
                process.memory_full_info().pss for process in (server, *server.children(recursive=True))
            )
            yield Figure(f"Memory of all processes after {done:,} requests", held / 1e6, "MB", target="flat")
    upstream.kill()


def added_latency(name: str, ours: str, bare: str, call: dict[str, Any], pairs: int) -> Figure:
    seconds = [reply.seconds for reply in load([ours, bare], [call] * 2 * (10 + pairs), 1)]
    through, direct = 1000 * np.median(np.reshape(seconds, (-1, 2))[10:], axis=0)
    return Figure(f"Median latency {name}", through, "ms", direct, True, "10 ms more")


def chat(text: str, system: str | None = None, **fields: Any) -> dict[str, Any]:
    """With a system turn, even an empty one, it is put in no prompt, so both servers get the same tokens."""
    turns = [{"role": "system", "content": system}] * (system is not None) + [
        {"role": "user", "content": text}
    ]
    return {"model": MODEL, "messages": turns, "temperature": 0, **fields}


def load(
    urls: str | list[str],
    calls: Sequence[Any],
    callers: int = CALLERS,
    midway: Callable[[], Any] | None = None,
) -> list[Reply]:
    """The replies in order. The calls go to the `urls` by turns."""
    urls, waiting, replies = [urls] if isinstance(urls, str) else urls, enumerate(calls), {}

    async def caller(session: aiohttp.ClientSession) -> None:
        for number, call in waiting:
            if midway and number == len(calls) // 2:
                midway()
            start = time.perf_counter()
            try:
                async with session.post(
                    f"{urls[number % len(urls)]}/chat/completions", json=call
                ) as response:
                    status, content = (
                        response.status,
                        await (response.json() if response.ok else response.text()),
                    )
            except aiohttp.ClientConnectionError:
                status, content = 0, None
            replies[number] = Reply(status, content, time.perf_counter() - start)

    async def all_callers() -> None:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(caller(session) for _ in range(callers)))

    asyncio.run(all_callers())
    return [replies[number] for number in range(len(calls))]


def made_up_policy(folder: Path) -> Path:
    signal = np.random.default_rng(0).uniform(-4, 0, 2000)
    calib.fit(pa.table({"signal_perplexity": signal, "correct": signal > -2})).save(folder / "made-up")
    return folder / "made-up"


def instant_server(port: int) -> psutil.Process:
    """Its tokens have the log-probability that the call's message is."""
    process = multiprocessing.get_context("spawn").Process(target=_answer_at_once, args=(port,), daemon=True)
    process.start()
    while not listens(port):
        time.sleep(0.05)
    return psutil.Process(process.pid)


def _answer_at_once(port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        body = await request.json()
        asked = body["messages"][-1]["content"]  # or the greeting of a trial call
        tokens = [{"token": " word", "logprob": float(asked) if asked.startswith("-") else -1.0}] * 32
        logprobs = {"content": tokens} if body.get("logprobs") else None
        choice = {"message": {"content": " word" * 32}, "finish_reason": "stop", "logprobs": logprobs}
        return web.json_response({"choices": [choice], "usage": {"completion_tokens": 32}})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


@contextmanager
def serving(*flags: object) -> Iterator[tuple[str, psutil.Process]]:
    port = free_port()
    with running(["rayjobs", "serve", "--port", port, *flags], lambda log: "Ctrl-C" in log) as server:
        yield f"http://127.0.0.1:{port}/v1", server


@contextmanager
def running(arguments: Sequence[object], is_ready: Callable[[str], bool]) -> Iterator[psutil.Process]:
    with tempfile.NamedTemporaryFile("w") as log:
        process = psutil.Popen([sys.executable, "-m", *map(str, arguments)], stdout=log, stderr=log)
        try:
            while not is_ready(text := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise JobError(f"{arguments[0]} did not start: {text[-2000:]}")
                time.sleep(0.2)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
