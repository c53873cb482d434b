"""The engines against bare vLLM, DeepConf's way and plain `generate`; and the job against its engine."""

import itertools
import runpy
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Figure, sample_data
from calib.engines.protocol import TOP_LOGPROBS, EngineConfig, Request, Sampling, generate
from calib.engines.seeds import request_seed
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.questions.loading import load_questions
from calib.sampling.reasoning import ReasoningPrompt
from calib.verbal.prompts import PROMPTS
from rayjobs import generate as generate_job
from rayjobs.settings.generate import GenerateSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS, SAMPLES = 16, 4
SAMPLING = Sampling(128, temperature=0.6, token_confidence=True)
ROUNDS = 2


def run() -> Iterator[Figure]:
    source = str(sample_data() / "questions/svamp.jsonl")
    questions = load_questions(source, limit=2 * QUESTIONS).table.to_pylist()
    requests = [
        Request(
            ReasoningPrompt().messages(row["question"]), SAMPLING, seed=request_seed(0, row["question_id"], n)
        )
        for row in questions
        for n in range(SAMPLES)
    ]
    start = time.perf_counter()
    vllm = start_engine(EngineConfig(MODEL, "vllm", max_length=1024))
    generate(vllm, [Request([{"role": "user", "content": "Hello"}], replace(SAMPLING, max_tokens=4))] * 2)
    yield Figure("vLLM engine, start-up", time.perf_counter() - start, "s")
    # First and once, since the job too meets its prompts with an empty prefix cache.
    start = time.perf_counter()
    alone = _tokens(vllm, requests) / (time.perf_counter() - start)
    requests = requests[: QUESTIONS * SAMPLES]
    rates = _best_rates(
        ours=lambda: _tokens(vllm, requests),
        bare=lambda: _bare_vllm(vllm, requests),
        deepconf=lambda: _bare_vllm(vllm, requests, _deepconf_reducer()),
    )
    for baseline, name, target in (("bare", "bare vLLM", "0.9x"), ("deepconf", "DeepConf's way", "1.4x")):
        title = f"vLLM engine with token confidence, against {name}"
        yield Figure(title, rates["ours"], "tokens/s", rates[baseline], target=target)
    held, bare = (_bytes_a_token(vllm, token_confidence) for token_confidence in (True, False))
    yield Figure(
        "Memory of a live trace, against one without confidences", held, "bytes/token", bare, True, "tens"
    )
    transformers = start_engine(EngineConfig(MODEL, "transformers"))
    yield Figure(
        "Mean gap between the engines' token confidences", _gap(vllm, transformers, requests[::16]), ""
    )
    vllm.close()
    yield _against_plain_generate(transformers, [row["question"] for row in questions])
    transformers.close()
    yield from _whole_job(source, alone)


def _best_rates(**ways: Callable[[], int]) -> dict[str, float]:
    """Tokens a second. The ways take turns, so that a slow spell of the machine does not fall on one."""
    rates = dict.fromkeys(ways, 0.0)
    for _ in range(ROUNDS):
        for name, work in ways.items():
            start = time.perf_counter()
            rates[name] = max(rates[name], work() / (time.perf_counter() - start))
    return rates


def _tokens(engine: Any, requests: list[Request]) -> int:
    return sum(completion.num_tokens for completion in generate(engine, requests))


def _bare_vllm(engine: Any, requests: list[Request], reduce: Callable | None = None) -> int:
    from vllm import SamplingParams

    logprobs = TOP_LOGPROBS if reduce else None
    outputs = engine.llm.generate(
        [{"prompt_token_ids": engine.chat.encode(request.messages)} for request in requests],
        [
            SamplingParams(
                max_tokens=SAMPLING.max_tokens,
                temperature=SAMPLING.temperature,
                seed=request.seed,
                logprobs=logprobs,
            )
            for request in requests
        ],
        use_tqdm=False,
    )
    for output in outputs if reduce else ():
        assert reduce and reduce(output.outputs[0].logprobs)
    return sum(len(output.outputs[0].token_ids) for output in outputs)


def _deepconf_reducer() -> Callable:
    """From its own file, since the package's other modules need an older vLLM."""
    if not (package := find_spec("deepconf")):
        raise InputError("This benchmark's baseline needs: pip install --no-deps deepconf")
    return runpy.run_path(str(Path(package.origin or "").with_name("utils.py")))["compute_confidence"]


def _bytes_a_token(engine: Any, token_confidence: bool) -> float:
    """The growth of Python's memory, vLLM's included, while 16 traces run."""
    sampling = Sampling(160, token_confidence=token_confidence)
    counting = Request([{"role": "user", "content": "Count to 999."}], sampling, "1, 2, 3, 4, 5, 6, 7, 8, 9,")
    memory, steps, step = np.zeros(1000), itertools.count(), engine.step

    def watched() -> None:
        step()
        if len(engine.running) == 16:
            memory[next(steps)] = tracemalloc.get_traced_memory()[0]

    engine.step = watched
    tracemalloc.start()
    generate(engine, [counting] * 16)
    tracemalloc.stop()
    del engine.step
    steady = memory[32 : next(steps)]
    return float(np.polyfit(range(len(steady)), steady, 1)[0]) / 16


def _gap(first: Any, second: Any, requests: list[Request]) -> float:
    greedy = [replace(request, sampling=Sampling(16, token_confidence=True)) for request in requests]
    pairs = zip(generate(first, greedy), generate(second, greedy), strict=True)
    same = [np.subtract(a.token_confidence, b.token_confidence) for a, b in pairs if a.text == b.text]  # type: ignore[arg-type]
    return float(np.abs(np.concatenate(same)).mean())


def _against_plain_generate(engine: Any, questions: list[str]) -> Figure:
    from calib.models.loading import load_model

    prompt, most = PROMPTS["explained"], 32
    requests = [Request(prompt.messages(text, "digit"), Sampling(most), prompt.prefill) for text in questions]
    model, tokenizer = load_model(MODEL), engine.chat.tokenizer

    def plain() -> int:
        texts = [engine.chat.render(request.messages, request.prefill) for request in requests]
        batch = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(model.device)
        answers = model.generate(**batch, max_new_tokens=most, do_sample=False)[
            :, batch["input_ids"].shape[1] :
        ]
        ended = (answers == tokenizer.eos_token_id).cumsum(dim=1)
        return int((ended <= 1).sum())

    rates = _best_rates(ours=lambda: _tokens(engine, requests), plain=plain)
    name = "transformers engine, few-shot prompts, against `generate`"
    return Figure(name, rates["ours"], "tokens/s", rates["plain"], target="2x")


def _whole_job(source: str, engine_rate: float) -> list[Figure]:
    with tempfile.TemporaryDirectory() as out:
        values = {
            "model": MODEL,
            "dataset": source,
            "mode": "reasoning",
            "engine": "vllm",
            "max_length": 1024,
        }
        values |= {"limit": 2 * QUESTIONS, "samples": SAMPLES, "max_tokens": SAMPLING.max_tokens, "top_p": 1}
        summary = generate_job.run(GenerateSettings.model_validate(values | {"out": out})).summary
    rate = summary["groups"][0]["tokens"] / summary["timing"]["working_seconds"]
    return [
        Figure("`generate` job, against the engine alone", rate, "tokens/s", engine_rate, target="0.85x"),
        Figure("`generate` job, start-up", summary["timing"]["startup_seconds"], "s"),
    ]
