import json
import math

import pytest
from stand_in import reply, sampling_from, solve


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_signals_from_a_server_become_a_policy_that_generate_and_score_apply(
    ray_session, cli, traces, server, sums, tmp_path
):
    def answer(body):
        is_sure = body["seed"] % 3 > 0
        status, headers, content = solve(body) if is_sure else reply("\\boxed{0}")
        text, p = content["choices"][0]["message"]["content"], 0.9 if is_sure else 0.5
        top = [{"token": "", "logprob": math.log(value)} for value in (p, 1 - p)]
        tokens = [
            {"token": piece, "logprob": math.log(p), "top_logprobs": top} for piece in (text, "<|end|>")
        ]
        content["choices"][0]["logprobs"] = {"content": tokens}
        return status, headers, content

    server.answer, command = answer, [*sampling_from(server, sums(60)), "--samples", 3]
    estimators = ["--estimator", "sequence", "--estimator", "margin,agreement"]
    assert cli(*command, *estimators, "--out", tmp_path / "run").status == 0
    rows = traces(tmp_path / "run")
    assert len(server.asked()) == len(rows) == 180 and "token_details" not in rows[0]
    for number, row in enumerate(rows):
        p, others = 0.9 if row["correct"] else 0.5, rows[number - number % 3 :][:3]
        assert (row["signal_sequence"], row["signal_margin"]) == pytest.approx(
            (math.log(p), 2 * p - 1), abs=1e-6
        )
        assert row["signal_agreement"] == sum(other["correct"] == row["correct"] for other in others) / 3
    costs = summary(tmp_path / "run")["signal_costs"]
    assert (costs["signal_margin"], costs["signal_agreement"]) == (
        {},
        {"samples": {"tokens": 10, "passes": 3}},
    )

    assert cli("fit", tmp_path / "run", "--signal", "signal_margin", "--out", tmp_path / "policy").status == 0
    applying = ["--policy", tmp_path / "policy", "--out", tmp_path / "new"]
    assert cli(*command, "--model", "other", *applying).status == 2
    assert cli(*command, "--limit", 5, "--seed", 1, *applying).status == 0
    for row in traces(tmp_path / "new"):
        assert (row["confidence"] > 0.5) == row["correct"] and row["scorer"].startswith("policy")
    refused = cli("score", tmp_path / "run", "--base-url", server.url, *applying[:2], "--dry-run")
    assert refused.status == 2 and "margin, for answers that exist" in refused.err


def test_score_hands_samples_to_a_pool_of_its_own_that_compares_them(
    ray_session, cli, traces, tiny_model, tmp_path
):
    rows = [{"question": "Why?", "response": response} for response in ("So", "So", "Thus")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = [
        "score",
        tmp_path / "a.jsonl",
        "--model",
        tiny_model,
        "--estimator",
        "cocoa,degree,hidden,perplexity",
    ]
    assert cli(*command, "--embedding-model", tiny_model, "--out", tmp_path / "run").status == 0
    first, _, last = traces(tmp_path / "run")
    apart = 9 * (1 - first["signal_degree"]) / 4
    assert 0 < apart < 1 and len(first["signal_hidden"]) == 128
    assert last["signal_cocoa"] == pytest.approx(last["signal_perplexity"] * apart * 2 / 3, abs=1e-5)


def test_score_uses_what_files_hold_wherever_a_question_s_rows_lie(cli, traces, tmp_path):
    for sample, (response, status) in enumerate([("4", "ok"), ("4.0", "ok"), ("5", "ok"), ("4", "aborted")]):
        row = {"dataset": "d", "question": "2 + 2?", "sample": sample, "response": response, "status": status}
        row |= {"token_logprobs": [-1.0, -2.0], "confidence": 0.25}
        (tmp_path / f"part{sample}.jsonl").write_text(json.dumps(row))
    command = [
        "score",
        *sorted(tmp_path.glob("part*")),
        "--estimator",
        "perplexity",
        "--estimator",
        "agreement",
    ]
    assert cli(*command, "--out", tmp_path / "run").status == 0
    rows = traces(tmp_path / "run")
    assert [row["signal_agreement"] for row in rows] == [2 / 3, 2 / 3, 1 / 3, None]
    assert [(row["signal_perplexity"], row["confidence"]) for row in rows] == [(-1.5, 0.25)] * 3 + [
        (None, 0.25)
    ]
