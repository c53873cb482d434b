"""Signals of a model on this machine, against its own forward pass."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import calib
from calib.engines import reading
from calib.engines.protocol import EngineConfig, Sampling
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.estimators.generated import plan_generated
from calib.estimators.planning import plan_signals
from calib.estimators.registry import ESTIMATORS
from calib.estimators.spans import answer_tokens, field_logprobs
from calib.estimators.verdict import QUESTION
from calib.policy.conditions import Conditions
from calib.sampling.options import verbal_answerer

TOKEN_SIGNALS = ["sequence", "perplexity", "min_token", "length", "entropy", "margin", "self_certainty"]
TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
ROWS = pa.Table.from_pylist(
    [
        {"question_id": "a", "sample": 0, "question": "Why?", "messages": TURNS, "context": None},
        {"question_id": "b", "sample": 0, "question": "Who?", "messages": None, "context": "Ada did."},
    ]
)


@pytest.fixture(scope="module")
def config(tiny_model):
    return EngineConfig(tiny_model, "transformers", max_length=1500)


@pytest.fixture(scope="module")
def engine(config):
    with closing(start_engine(config)) as engine:
        yield engine


def answered(*responses):
    return ROWS.append_column("response", pa.array(responses, pa.string()))


@torch.no_grad()
def forward(engine, text):
    tokens = engine.chat.tokenizer.encode(text)
    output = engine.model(torch.tensor([tokens]), output_hidden_states=True)
    return tokens, output.logits[0].log_softmax(-1), output.hidden_states[1][0]


def test_signals_equal_their_definitions(config, engine, monkeypatch):
    monkeypatch.setattr(reading, "LOGITS_AT_ONCE", 3 * engine.text_config.vocab_size)
    signals = plan_signals(config, [*TOKEN_SIGNALS, "hidden", "p_true"])
    prompts = ["<|system|>Be brief.<|end|><|user|>Why?<|end|>", "<|user|>Ada did.\n\nWho?<|end|>"]
    for prompt, row in zip(prompts, signals.score(engine, answered("Café.", "Ada")).to_pylist(), strict=True):
        said, size = f"{prompt}<|assistant|>{row['response']}<|end|>", len(row["response"].encode())
        tokens, logprobs, states = forward(engine, said)
        logprobs, states = logprobs[-size - 2 : -2], states[-size - 1 :]
        own, top = logprobs[range(size), tokens[-size - 1 : -1]], logprobs.topk(20).values
        verdict = forward(engine, f"{said}<|user|>{QUESTION}<|end|><|assistant|>")[1][-1].exp()
        yes, no = (verdict[engine.chat.tokenizer.encode(letters)].sum() for letters in ("Yy", "Nn"))
        expected = {
            "sequence": own.sum(),
            "perplexity": own.mean(),
            "min_token": own.min(),
            "length": -size,
            "entropy": (logprobs.exp() * logprobs).sum(-1).mean(),
            "margin": (top[:, 0].exp() - top[:, 1].exp()).mean(),
            "self_certainty": -top.mean(),
            "hidden": torch.cat([states[:-1].mean(0), states[-1]]),
            "p_true": yes / (yes + no),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(row[f"signal_{name}"], value, atol=1e-4, err_msg=name)
        alone = plan_signals(config, ["hidden"]).score(engine, answered(row["response"], row["response"]))
        assert any(
            np.allclose(one, row["signal_hidden"], atol=1e-4) for one in alone["signal_hidden"].to_pylist()
        )


def test_generating_and_scoring_give_the_same_signals_and_share_one_pass(config, engine, monkeypatch):
    tokenizer = engine.chat.tokenizer
    script = tokenizer.encode(" Zoë\nConfidence: 9")

    def scripted(logits, *_):
        return torch.tensor([script[len(slot.trace.tokens)] for slot in engine.rows])

    monkeypatch.setattr("calib.engines.transformers.choose_tokens", scripted)
    names, answerer = [*TOKEN_SIGNALS, "hidden", "verbal"], verbal_answerer(config, engine.chat, Sampling(30))
    signals, collecting = plan_generated(config, answerer, names, None, Conditions(), {})
    calls, read = [], engine.read
    monkeypatch.setattr(engine, "read", lambda readings: calls.append(readings) or read(readings))
    written = signals.score(engine, collecting.sample(engine, ROWS[1:]))
    assert len(calls) == 1 and not any(one.measured for one in calls[0])
    assert written["response"].to_pylist() == ["Zoë"] and written["signal_length"].to_pylist() == [-5]

    plain = answerer.sample(engine, ROWS[1:])
    again = replace(signals, given=frozenset()).score(engine, plain)
    assert written["confidence"][0].as_py() == pytest.approx(plain["confidence"][0].as_py(), abs=1e-5)
    for name in names:
        np.testing.assert_allclose(
            *(rows[f"signal_{name}"].to_pylist() for rows in (written, again)), atol=1e-4
        )


def test_what_cannot_be_read_gets_no_number_and_an_aborted_trace_is_left_alone(config, engine):
    responses = ["x" * 2000, "<think>Hm", None, "", "half", "Fine"]
    rows = ROWS.take([1] * 6).append_column("response", pa.array(responses))
    rows = rows.append_column("status", pa.array(["ok"] * 4 + ["aborted", "ok"]))
    signals = plan_signals(config, ESTIMATORS)
    signals = replace(signals, options=replace(signals.options, sampling=Sampling(4, 1.0)))
    *unread, fine = signals.score(engine, rows).to_pylist()
    for row in unread:
        named = ESTIMATORS.keys() - ({"verbal"} if row["response"] == "" else set())
        assert {row[f"signal_{name}"] for name in named} == {None}
    assert (unread[0]["status"], unread[4]["status"], unread[4]["scorer"]) == (
        "prompt_too_long",
        "aborted",
        None,
    )
    assert None not in [fine[f"signal_{name}"] for name in ESTIMATORS] and len(fine["sample_answers"]) == 10


def test_three_lines_give_a_policy_that_scores_new_answers(tiny_model):
    right = np.arange(200) % 2 == 0
    frame = pd.DataFrame(
        {"question": [f"Q{n}?" for n in range(200)], "correct": right}, index=range(200, 0, -1)
    )
    frame["response"] = np.where(right, "yes", "no, never")
    scored = calib.score(frame, model=tiny_model, estimators=["perplexity", "hidden"])
    assert list(scored.columns) == [*frame.columns, "signal_perplexity", "signal_hidden"]
    assert scored.index.equals(frame.index)
    fitted = calib.fit(scored)
    confidence = calib.score(frame[:2], model=tiny_model, policy=fitted)["confidence"].tolist()
    assert confidence[0] > 0.8 > 0.2 > confidence[1]

    policy = replace(fitted.policy, holds_for=Conditions(scoring_model="another/model"))
    with pytest.raises(InputError, match="fitted on the signals of another/model"):
        calib.score(frame, model=tiny_model, policy=policy)
    with pytest.raises(InputError, match="reads the column 'mine'"):
        calib.score(frame, model=tiny_model, policy=calib.fit(frame.assign(mine=right + 0.0), "mine"))


def test_a_policy_of_another_model_s_log_probabilities_never_gets_the_scoring_model_s(tiny_model):
    right = np.arange(100) % 2 == 0
    fitted = calib.fit(pa.table({"signal_sequence": right - 2.0, "correct": right})).policy
    options = {"imported": ["token_logprobs"]}
    conditions = Conditions(
        "large", scoring_model=tiny_model, signal_options=options, computed=fitted.signals
    )
    rows = answered("A", "B").append_column("token_logprobs", pa.array([[-1.0], None]))
    with pytest.warns(UserWarning, match="no token_logprobs"):
        scored = calib.score(rows, policy=replace(fitted, holds_for=conditions))
    assert scored["confidence"].is_valid().to_pylist() == [True, False]
    assert calib.score(rows, tiny_model, "sequence")["signal_sequence"].null_count == 0


def test_auto_takes_an_engine_that_can_and_a_named_one_that_cannot_is_refused(config):
    auto = replace(config, engine="auto")
    assert plan_signals(auto, ["hidden"], generating=True).config.engine == "transformers"
    assert plan_signals(auto, ["entropy"]).options.entropy == "all tokens"
    assert plan_signals(auto, ["entropy"], generating=True).options.entropy == "top 20"
    with pytest.raises(InputError, match=r"hidden needs an engine that can .* vllm cannot"):
        plan_signals(replace(config, engine="vllm"), ["hidden"])


@pytest.mark.parametrize(
    ("pieces", "response", "expected"),
    [
        ([" ", "4", "\n", "Confidence", ":"], "4", " 4"),
        (["Answer", ":", " A", ".\n", "Confidence: 90%"], "A.", " A.\n"),
        (["<think>", "9?", "</think>", "9", "\nConfidence: ", "9"], "9", "<think>9?</think>9"),
        (["Hi", "<|im_end|>"], "Hi", "Hi"),
    ],
)
def test_the_answer_s_tokens_leave_out_a_prefill_a_confidence_and_an_end_token(pieces, response, expected):
    assert "".join(pieces[answer_tokens(pieces, response, "Answer:")]) == expected


def test_each_field_of_a_json_answer_has_the_log_probability_of_its_value():
    pieces = [
        '<think>{"a": 1}</think>',
        '```json\n{"name": "',
        "A",
        "",
        "é",
        '", "at": {"x":',
        " 12",
        '}, "tags": [',
        "true",
        ", ",
        "[]",
        "]}\n```",
    ]
    assert field_logprobs(pieces, -(2.0 ** np.arange(12))) == [
        ("name", -28),
        ("at.x", -64),
        ("tags[0]", -256),
        ("tags[1]", -1024),
    ]
    assert field_logprobs(["Paris {or so}"], np.zeros(1)) is None
