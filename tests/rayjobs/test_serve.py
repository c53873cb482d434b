"""From chats to a policy to a server on Ray Serve, which is started once."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pkgutil import resolve_name

import httpx
import numpy as np
import openai
import psutil
import pyarrow as pa
import pytest
import yaml
from processes import ROOT, free_port, started, wait_for
from ray.serve.schema import ServeDeploySchema
from serving import KEY, Upstream, ask, client_of, fitted_policy, listening, user, write_wordy_model

import calib
from calib.engines.protocol import EngineConfig, Request, Sampling, generate
from calib.engines.start import start_engine
from calib.traces.readers import read_traces
from rayjobs.settings.loading import build_settings

TOKENS = 6
ENVIRONMENT = {
    "CALIB_API_KEY": KEY,
    "RAY_AUTH_TOKEN": "for-this-test",
    "RAY_metrics_report_interval_ms": "500",
}


def scored_chats(model):
    """A random model knows nothing, so the answers that it finds likeliest are called right."""
    chats = [user(f"Secret {number * 7919}?") for number in range(240)]
    with closing(start_engine(EngineConfig(model, "transformers"))) as engine:
        answers = [
            done.text for done in generate(engine, [Request(chat, Sampling(TOKENS)) for chat in chats])
        ]
    rows = calib.score(
        pa.table({"messages": chats, "response": answers}), model=model, estimators=["perplexity"]
    )
    signals = rows["signal_perplexity"].to_numpy()
    return rows.append_column("correct", pa.array(signals > np.median(signals)))


def replica_of(server):
    return next(
        child for child in psutil.Process(server.pid).children(True) if "ServeReplica" in child.cmdline()[0]
    )


def test_from_chats_to_a_server_that_outlives_its_replica_and_the_stronger_model(tiny_model, tmp_path, cli):
    model = write_wordy_model(tiny_model, tmp_path / "model")
    chats = scored_chats(model)
    fitted = calib.fit(chats, risk=0.1)
    fitted.save(tmp_path / "policy")
    rows = sorted(fitted.apply(chats).to_pylist(), key=lambda row: row["confidence"])
    unsure, sure = rows[0], rows[-1]
    stronger, stronger_port, port, out = Upstream(), free_port(), free_port(), tmp_path / "served"
    command = [
        *(sys.executable, "-m", "rayjobs", "serve", "--policy", tmp_path / "policy", "--model", model),
        *("--engine", "transformers", "--max-tokens", TOKENS, "--port", port, "--out", out),
        *("--escalate-model", "large", "--escalate-base-url", f"http://127.0.0.1:{stronger_port}/v1"),
        *("--max-batch", 4, "--max-queue", 2, "--max-request-bytes", 2000),
    ]
    client, log, replies = client_of(f"http://127.0.0.1:{port}/v1"), tmp_path / "log", {}

    def decide(row, stream=False):
        text, result = ask(client, row["messages"], stream)
        assert result["confidence"] == pytest.approx(row["confidence"], abs=1e-3)
        replies[result["id"]] = row
        return text, result["decision"]

    def status(*arguments):
        try:
            ask(client, *arguments)
        except openai.APIStatusError as error:
            return error.status_code
        except openai.APIConnectionError as error:
            return type(error).__name__

    options = {"stdout": log.open("w"), "stderr": subprocess.STDOUT}
    with ThreadPoolExecutor(12) as callers, ExitStack() as stack:
        with listening(stronger.app, stronger_port):
            server = stack.enter_context(started(command, ENVIRONMENT, **options))
            wait_for(lambda: "Ctrl-C" in log.read_text() or server.poll())
            assert server.poll() is None, log.read_text()
            for stream in (False, True):
                assert decide(sure, stream) == (sure["response"], "answer")
                assert decide(unsure, stream) == ("It is Paris", "escalated")
        for stream in (False, True):
            assert decide(unsure, stream) == ("I am not sure enough to answer that.", "abstain")
        assert status("?" * 2000) == 413
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models").status_code == 401
        assert httpx.get(f"http://127.0.0.1:{port}/-/healthz").status_code == 200
        metrics = re.search(r"Metrics: (\S+),", log.read_text())[1]

        with listening(stronger.app, stronger_port):
            stronger.is_stuck = True
            with suppress(openai.APITimeoutError):
                ask(client.with_options(timeout=1), unsure["messages"])
            wait_for(lambda: len(stronger.calls) == 4 and not stronger.waiting, seconds=10)  # the caller left
            counted = re.compile(r'ray_calib_decisions_total\{.*decision="escalated".*\} 2')
            token = {"Authorization": f"Bearer {ENVIRONMENT['RAY_AUTH_TOKEN']}"}
            wait_for(lambda: counted.search(httpx.get(metrics, headers=token).text), seconds=20)

            load = [callers.submit(status, unsure["messages"]) for _ in range(12)]
            wait_for(lambda: stronger.waiting == 4 and sum(call.done() for call in load) == 6, seconds=30)
            stronger.is_stuck = False
            replica_of(server).kill()
            statuses = [call.result() for call in load]
            assert Counter(statuses) == {429: 6, "APIConnectionError": 6}
            wait_for(lambda: status(sure["messages"]) is None, server, seconds=60)
            assert (decide(sure)[1], decide(unsure)[1]) == ("answer", "escalated")

        for reply, row in replies.items():
            verdict = {"correct" if row is sure else "withheld_correct": row["correct"]}
            client.post("feedback", body={"id": reply, **verdict}, cast_to=object)
        decide(sure)  # which only the end can have saved
        family = psutil.Process(server.pid).children(True)
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0, log.read_text()
    assert not psutil.wait_procs(family, 10)[1] or all(
        p.status() == "zombie" for p in family if p.is_running()
    )
    assert not re.search(f"{KEY}|Secret|Traceback", log.read_text()), log.read_text()
    stored = read_traces([str(out)])
    assert set(replies) <= set(stored["question_id"].to_pylist())
    assert len(stored) - stored["correct"].null_count == len(replies) - 1
    assert cli("evaluate", out, "--policy", tmp_path / "policy", "--out", tmp_path / "watch").status == 0
    assert json.loads((out / "summary.json").read_text())["rows"] == len(stored)


def test_another_address_than_loopback_needs_a_key(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("CALIB_API_KEY", raising=False)
    fitted_policy().save(tmp_path)
    command = (
        "serve",
        "--policy",
        tmp_path,
        "--model",
        "m",
        "--base-url",
        "http://127.0.0.1:1/v1",
        "--dry-run",
    )
    assert "set CALIB_API_KEY" in cli(*command, "--host", "0.0.0.0").err
    assert "answers from a confidence of" in cli(*command).out


def test_the_ray_service_is_a_valid_config_of_this_application():
    spec = yaml.safe_load((ROOT / "cluster/rayservice.yaml").read_text())["spec"]
    config = ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"]))
    (application,), cluster = config.applications, spec["rayClusterConfig"]
    assert callable(resolve_name(application.import_path))
    assert build_settings("serve", application.args).host == config.http_options.host
    assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "requirements.txt").read_text()
