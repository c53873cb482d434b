"""A model on the worker that would run it: the device, the tokenizer and template, and the engine."""

import platform
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from calib.checks.results import Check, Finding, run_check, skipped
from calib.engines.protocol import Completion, Engine, EngineConfig, Request, Sampling, TokenEngine, generate
from calib.engines.registry import Ability, can
from calib.engines.start import start_engine
from calib.engines.trial import GREETING, try_server
from calib.errors import JobError
from calib.models.devices import gpu_memory, require_cuda
from calib.sampling.options import load_chat, verbal_answerer
from calib.sampling.preview import first_prompt
from calib.traces.schema import Status

QUESTION = {"question": "What is the capital of France?", "question_id": "1", "sample": 0, "status": "ok"}
ESSAY = [{"role": "user", "content": "Explain at length why the sky is blue."}]
SERVER_SAMPLING = Sampling(128, 0.6, 0.95, stop=("\nQuestion:",), thinking_tokens=8192)
# Requests at once, and tokens of each: a few seconds' work, and on a server a few cents'.
LOAD_ON = {"gpu": (256, 128), "cpu": (16, 32), "server": (4, 128)}
FIXES = {
    "Device": "Mend the node's driver or image, or pass --device cpu.",
    "Tokenizer": "Use a copy of the model with its original tokenizer files.",
    "Template": "Check --template-args, --adapter and the model's chat template.",
    "Engine": "If memory is short, raise --tensor-parallel or set --max-length. Else try another --engine.",
    "Server": "Check --base-url, --model, and the key in the environment of the driver and of every node.",
}


def check_model(config: EngineConfig, has_gpu: bool) -> list[Check]:
    checks = [
        run_check("Device", FIXES["Device"], _device, has_gpu),
        run_check("Tokenizer", FIXES["Tokenizer"], _tokenizer, config),
    ]
    has_tokenizer = checks[-1].passed
    checks.append(
        run_check("Template", FIXES["Template"], _template, config) if has_tokenizer else skipped("Template")
    )
    if not all(check.passed for check in checks):
        return [*checks, skipped("Engine")]
    return [*checks, run_check("Engine", FIXES["Engine"], _engine, config, "gpu" if has_gpu else "cpu")]


def check_server(config: EngineConfig) -> Check:
    """From the driver, which makes every job's first call."""
    return run_check("Server", FIXES["Server"], _server, config)


def check_server_engine(config: EngineConfig) -> list[Check]:
    return [run_check("Engine", FIXES["Server"], _engine, config, "server")]


def _device(has_gpu: bool) -> Finding:
    import torch

    if not (has_gpu and require_cuda()):
        return Finding(f"The CPU of {platform.node()}, with torch {torch.__version__}.")
    gpus = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()} of {gpu_memory() / 1e9:.0f} GB"
    return Finding(f"{gpus} on {platform.node()}. Its driver runs CUDA {torch.version.cuda}.")


def _tokenizer(config: EngineConfig) -> Finding:
    chat = load_chat(config)  # which refuses one that garbles text
    assert chat
    return Finding(f"{len(chat.tokenizer):,} tokens. Ordinary text comes back as it went in.")


def _template(config: EngineConfig) -> Finding:
    chat = load_chat(config)
    answerer = verbal_answerer(config, chat, Sampling(1))
    shown = first_prompt(answerer, chat, pa.Table.from_pylist([QUESTION]))
    assert chat and shown and answerer.reader
    if QUESTION["question"] not in shown["prompt"]:
        raise JobError("The chat template leaves the question out of the prompt.")
    kind = "A chat template" if chat.tokenizer.chat_template else "No chat template, so turns are plain lines"
    thinking = "; the model thinks first" if answerer.thinks else ""
    scale = answerer.reader.elicitation.scale.name
    return Finding(f"{kind}{thinking}. Confidence is on the {scale} scale.", {"prompt": shown["prompt"]})


def _server(config: EngineConfig) -> Finding:
    config, notes = try_server(config, Request([GREETING], SERVER_SAMPLING))
    with closing(start_engine(config)) as engine:
        (reply,) = _completed(engine, [Request([GREETING], SERVER_SAMPLING)])
    return Finding(" ".join([f"It answers {str(reply.text)[-60:]!r}.", *notes]))


def _engine(config: EngineConfig, place: str) -> Finding:
    count, length = LOAD_ON[place]
    sampling = Sampling(length, 0.6, 0.95, token_confidence=True)
    notes: list[str] = []
    if not can(config, Ability.HOLDS_MODEL):
        sampling = replace(sampling, thinking_tokens=SERVER_SAMPLING.thinking_tokens)
        config, notes = try_server(config, Request([GREETING], sampling))
    requests = [
        Request(ESSAY, sampling, seed=seed, use_adapter=bool(config.adapter)) for seed in range(count)
    ]
    with closing(start_engine(config)) as engine:
        if can(config, Ability.READS_ANY_TOKEN):  # first, so that the timed requests meet a warm engine
            notes.append(_stated_confidence(config, engine))
        start = time.perf_counter()
        completions = _completed(engine, requests)
        speed = sum(done.num_tokens for done in completions) / (time.perf_counter() - start)
        facts = engine.facts
    confidences = [done.token_confidence for done in completions if done.token_confidence is not None]
    if confidences:
        notes.insert(0, f"Mean token confidence {np.concatenate(confidences).mean():.1f}.")
    elif config.engine_args.get("logprobs", True):
        raise JobError("The engine gave no token confidences.")
    text = (
        f"{facts['engine']}: {speed:,.0f} tokens a second, {min(count, config.max_batch)} requests at once."
    )
    return Finding(" ".join([text, *notes]), {"tokens_per_second": speed, **facts})


def _stated_confidence(config: EngineConfig, engine: TokenEngine) -> str:
    answerer = verbal_answerer(config, engine.chat, Sampling(1))
    assert answerer.reader
    answered = pa.Table.from_pylist([QUESTION | {"model": config.model, "response": "Paris"}])
    (row,) = answerer.reader.read(engine, answered).to_pylist()
    if row["confidence"] is None:
        raise JobError(f"A stated confidence could not be read. {row.get('error') or ''}")
    return f"Its stated confidence in Paris as France's capital is {row['confidence']:.0%}."


def _completed(engine: Engine, requests: list[Request]) -> list[Completion]:
    completions = generate(engine, requests)
    if failed := next((done for done in completions if done.status != Status.OK), None):
        raise JobError(str(failed.error))
    return completions
